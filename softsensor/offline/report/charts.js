// Fills the plots of charts.py. A canvas draws a million points slowly, so after every zoom each
// plot gets only as many of the rows in view as it has room to show.
"use strict";
(async () => {
  const COLUMNS = 1000, MOST_DOTS = 1500, QUALITIES = ["good", "uncertain", "bad"];
  const charts = JSON.parse(document.getElementById("charts").textContent);
  const [rows, labs] = await Promise.all([charts.rows, charts.labs].map(unpack));
  labs.error = labs.estimate.map((estimate, i) => estimate - labs.actual[i]);
  labs.above = labs.estimate.map((estimate, i) => estimate - labs.lower[i]);
  labs.below = labs.estimate.map((estimate, i) => estimate - labs.upper[i]);

  const doc = Bokeh.require("document").Document.from_json(charts.document);
  const plots = Object.fromEntries(charts.plots.map((name, at) => [name, doc.roots()[at]]));
  const { trend, residuals, parity } = plots, everywhere = [parity.x_range.start, parity.x_range.end];
  const layer = (plot, name) => plot.renderers.find(renderer => renderer.name == name);
  const fill = (plot, name, data) => { layer(plot, name).data_source.data = data; };
  const pick = (column, indices) => indices.map(i => column[i]);
  const clip = (values, [low, high]) => values.map(value => Math.min(Math.max(value, low), high));
  const best = (indices, score) => indices.reduce((a, b) => score(b) > score(a) ? b : a);

  follow(drawAlongTime, trend.x_range);
  follow(drawParity, parity.x_range, parity.y_range);
  paint();
  matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", paint);
  for (const [name, plot] of Object.entries(plots)) document.getElementById(name).ondblclick = () => plot.reset.emit();
  await Bokeh.require("embed/standalone").add_document_standalone(doc, document.body, charts.plots.map(name => document.getElementById(name)));

  // The reverse of `_pack` and `whole` in charts.py.
  async function unpack({ data, names, kept }) {
    const text = atob(data), packed = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    const planes = new Uint8Array(await new Response(stream).arrayBuffer());
    const bytes = new Uint8Array(planes.length), count = planes.length / 8;
    for (let byte = 0; byte < 8; byte++) for (let i = 0; i < count; i++) bytes[8 * i + byte] = planes[byte * count + i];
    const table = Object.fromEntries(names.map((name, at) => [name, new Float64Array(bytes.buffer, 8 * at * kept, kept)]));
    for (const column of [table.time, table.run]) if (column) for (let i = 1; i < kept; i++) column[i] += column[i - 1];
    const { scale } = charts, { estimate } = table;
    for (const column of [table.lower, table.upper, table.actual]) if (column) for (let i = 0; i < kept; i++) column[i] = (column[i] + estimate[i]) / scale;
    for (let i = 0; i < kept; i++) estimate[i] /= scale;
    return table;
  }

  // Draws now, and once after each change of the ranges.
  function follow(draw, ...ranges) {
    let due = false;
    const soon = () => { if (!due) { due = true; queueMicrotask(() => { due = false; draw(); }); } };
    for (const range of ranges) range.change.connect(soon);
    draw();
  }

  // A canvas knows no CSS, so each part is tagged with the name of its colour.
  function paint() {
    const style = getComputedStyle(document.body);
    for (const model of doc.all_models) for (const tag of model.tags) for (const { attr } of model) {
      const used = attr.endsWith("_color") && model[attr] !== null && model[attr].value !== null;
      if (used) model[attr] = style.getPropertyValue(`--${tag}`).trim();
    }
  }

  function drawAlongTime() {
    const { start, end } = trend.x_range, pixel = (end - start) / COLUMNS;
    const inView = columns(rows, start, end, pixel), sampled = columns(labs, start, end, pixel);
    const dots = sample(sampled.flat().filter(i => start <= labs.time[i] && labs.time[i] <= end));
    const known = inView.map(column => column.filter(i => !isNaN(rows.estimate[i]))).filter(column => column.length);
    const runs = [];
    known.forEach((column, at) => {
      const before = known[at - 1]?.at(-1), [next] = column;
      // A gap too narrow to see is not drawn: a flickering flag would leave no line at all.
      if (!at || (rows.run[next] != rows.run[before] && rows.time[next] - rows.time[before] > pixel)) runs.push([]);
      runs.at(-1).push(column);
    });
    const extremes = column => [...new Set([1, -1].map(sign => best(column, i => sign * rows.estimate[i])))].sort((a, b) => a - b);
    const lines = runs.map(run => run.flatMap(extremes)), lone = lines.filter(line => line.length == 1).flat();
    const [uncertain, bad] = [1, 2].map(quality => inView.flatMap(column => column.find(i => rows.quality[i] == quality) ?? []));
    fill(trend, "estimate", { xs: lines.map(line => pick(rows.time, line)), ys: lines.map(line => pick(rows.estimate, line)) });
    fill(trend, "lone", { x: pick(rows.time, lone), y: pick(rows.estimate, lone) });
    fill(trend, "uncertain", { x: pick(rows.time, uncertain) });
    fill(trend, "bad", { x: pick(rows.time, bad) });
    drawBandAndDots(trend, runs, rows.time, rows.lower, rows.upper, dots, labs.actual);
    drawBandAndDots(residuals, [sampled], labs.time, labs.below, labs.above, dots, labs.error);

    // Unseen strips, so that the pointer reads the nearest row wherever it is.
    const shown = [...new Set([...lines.flat(), ...uncertain, ...bad])].sort((a, b) => a - b), times = pick(rows.time, shown);
    const halfway = step => times.map((time, at) => (time + (times[at + step] ?? time + step * pixel)) / 2);
    fill(trend, "rows", { x0: halfway(-1), x1: halfway(1), ...texts(rows, shown), quality: shown.map(i => QUALITIES[rows.quality[i]]) });
  }

  // Also fits the vertical axis to them, by the rule of `_limits` in charts.py.
  function drawBandAndDots(plot, runs, time, lower, upper, dots, values) {
    const edge = (run, side, sign) => run.map(column => side[best(column, i => sign * side[i])]);
    const xs = runs.map(run => [...run, ...run.toReversed()].map(([first]) => time[first]));
    const ys = runs.map(run => [...edge(run, upper, 1), ...edge(run, lower, -1).reverse()]);
    const all = Float64Array.from([...ys.flat(), ...pick(values, dots)]).sort();
    if (all.length) {
      const wild = Math.floor(all.length / 100 + 0.9), room = 2 * (all.at(-1 - wild) - all[wild]) || Infinity;
      const low = Math.max(all[0], all[wild] - room), high = Math.min(all.at(-1), all.at(-1 - wild) + room);
      const margin = Math.max(0.04 * (high - low), 1e-6 * Math.abs(high)) || 1, start = low - margin, end = high + margin;
      plot.y_range.setv({ start, end, reset_start: start, reset_end: end });
    }
    fill(plot, "band", { xs, ys });
    drawDots(plot, dots, pick(labs.time, dots), clip(pick(values, dots), [plot.y_range.start, plot.y_range.end]));
  }

  function drawParity() {
    const [x, y] = [labs.actual, labs.estimate].map(values => clip(values, everywhere));
    const within = (value, { start, end }) => start <= value && value <= end;
    const dots = sample([...x.keys()].filter(i => within(x[i], parity.x_range) && within(y[i], parity.y_range)));
    drawDots(parity, dots, pick(x, dots), pick(y, dots));
  }

  function drawDots(plot, dots, x, y) {
    layer(plot, "lab").glyph.size = dots.length > 300 ? 3.5 : 6;
    fill(plot, "lab", { x, y, ...texts(labs, dots), actual: dots.map(i => `${labs.actual[i]}`) });
  }

  // The rows in view and one beyond each end, grouped by their column of pixels.
  function columns({ time }, start, end, pixel) {
    const groups = [];
    for (let i = 0, last = null; i < time.length && !(time[i - 1] > end); i++) {
      if (time[i + 1] < start) continue;
      const column = Math.floor(time[i] / pixel);
      if (column !== last) groups.push([]);
      groups.at(-1).push(i);
      last = column;
    }
    return groups;
  }

  // An even sample of lab results, and the worst of each fiftieth part.
  function sample(indices) {
    const every = Math.ceil(indices.length / MOST_DOTS), part = Math.ceil(indices.length / 50);
    const chosen = new Set(indices.filter((_, at) => at % every == 0));
    for (let at = 0; at < indices.length; at += part) chosen.add(best(indices.slice(at, at + part), i => Math.abs(labs.error[i])));
    return [...chosen];
  }

  // What a tooltip says. An ISO time is never shifted to the viewer's zone.
  function texts({ time, estimate, lower, upper }, indices) {
    const clock = at => new Date(at).toISOString().replace("T", " ").replace(/(\.000)?Z/, charts.zone);
    return {
      time: indices.map(i => charts.zone === null ? `${time[i]}` : clock(time[i])),
      estimate: indices.map(i => isNaN(estimate[i]) ? "-" : `${estimate[i]}`),
      interval: indices.map(i => isNaN(lower[i]) ? "-" : `${lower[i]} to ${upper[i]}`),
    };
  }
})();
