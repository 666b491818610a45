"""Tags' series, put together as rows: which tags are inputs, and which times the rows have."""

from collections import Counter, defaultdict

import numpy as np

from softsensor.arrays import Floats, Rows, typical_gap
from softsensor.durations import format_duration
from softsensor.formats.exports.series import Export, Series
from softsensor.formats.tables.columns import matching
from softsensor.formats.tables.readers import check_size
from softsensor.formats.tables.source import Source
from softsensor.formats.times import format_time
from softsensor.formats.wording import count, some
from softsensor.sensor.alignment.readings import assemble, grid_times
from softsensor.sensor.records import SILENT
from softsensor.sensor.settings import MAX_TAGS, SensorSettings
from softsensor.sensor.words import is_word

_FEW_WORDS = 20
_ROUND_PERIODS = np.array(
    [0.01, 0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 21600, 86400]
)


def candidates(export: Export) -> list[str]:
    """The tags that may be inputs, besides those that the sensor names."""
    taken = {export.names[i] for name in export.source.wanted for i in matching(name, export.names)}
    seen = Counter(export.names)
    columns = export.columns
    left_out = {
        "an index": [columns.names[column] or "(no name)" for column in export.roles.indexes],
        "the name is used twice": [name for name in seen if name and seen[name] > 1],
        "no name": [
            f"column {column + 1}"
            for column in export.roles.values
            if not columns.names[column]
            and columns.share(column, bool)
            and export.roles.tag is None
        ],
        "a second time": [columns.names[column] for column in export.roles.unused_times],
    }
    _note_left_out(left_out, export.source)
    return [name for name in seen if name and seen[name] == 1 and name not in taken]


def _note_left_out(left_out: dict[str, list[str]], source: Source) -> None:
    for reason, names in left_out.items():
        if names:
            source.note(f"left out {some(names, 50)}: {reason}")


def with_inputs(
    settings: SensorSettings, series: dict[str, Series], sampled: Floats, source: Source
) -> SensorSettings:
    """For a user who has named no inputs: the settings, with every tag that can be one."""
    # Other lab results show only if there are rows without any.
    fullest = max(series.values(), key=lambda tag: np.count_nonzero(np.isfinite(tag.values)))
    times = fullest.times[np.isfinite(fullest.values)]
    sparse = sampled if len(sampled) < 0.9 * len(times) else sampled[:0]
    halfway = float(np.median(times)) if len(times) else 0.0
    tags: dict[str, list[str]] = defaultdict(list)
    for name, tag in series.items():
        tags[_unfit(tag, sparse, halfway, settings.target)].append(name)
    inputs = tags.pop("", [])
    _note_left_out(tags, source)
    if text := [name for name in inputs if is_word(series[name].values).any()]:
        source.note(f"took {some(text, 50)} for text that names something, such as a grade")
    if not inputs:
        raise source.error_with_notes("has no column to use as an input")
    if len(inputs) > MAX_TAGS:
        raise source.error(f"has {len(inputs):,} tags; list at most {MAX_TAGS} as `inputs`")
    if unknown := settings.tags.keys() - inputs:
        raise source.error(f"`tags` names {min(unknown)!r}, which is not among its inputs")
    return settings.model_copy(update={"inputs": tuple(inputs)})


def _unfit(tag: Series, sampled: Floats, halfway: float, target: str) -> str:
    """Why a tag is no input, or nothing."""
    finite = np.isfinite(tag.values)
    values = tag.values if finite.all() else tag.values[finite]
    if not len(values):
        return "no numbers"
    if len(values) <= len(sampled) and np.isin(tag.times[finite], sampled).all():
        return f"filled only when {target} is, so a lab result too"
    if values.min() == values.max():
        return "constant"
    if not (finite & (tag.times >= halfway)).any():
        return "no reading in the later half"
    if np.count_nonzero(np.isinf(tag.values)) > 20 * len(values):
        return "nearly all text or bad readings"
    if is_word(values).any():
        levels, runs = len(np.unique(values)), 1 + np.count_nonzero(np.diff(values))
        once = levels > max(_FEW_WORDS, 0.8 * runs)
        return (
            "its words seldom come back, like a remark's; to use it, list the `inputs`"
            if once
            else ""
        )
    counts = len(values) > 2 and abs(values[-1] - values[0]) == len(values) - 1
    return (
        "an index" if counts and (np.abs(np.diff(values)) == 1).all() and values[0] % 1 == 0 else ""
    )


def tabulate(
    export: Export, series: dict[str, Series], period: float | None
) -> tuple[Rows, float | None, Floats]:
    """The rows, their grid if they need one, and the time of the row that each line went into."""
    source, lines = export.source, np.full(len(export.columns.lines), np.nan)
    shared = len({id(tag.times) for tag in series.values()}) == 1 and export.roles.tag is None
    grid = None if shared else period or _period(series, source)
    times = export.times if export.timed else next(iter(series.values())).times
    lines[export.rows] = grid_times(times, grid) if grid else times
    return _as_rows(series, grid or period, shared, source), grid, lines


def _period(series: dict[str, Series], source: Source) -> float | None:
    """A grid for tags that are stamped one by one. Tags that share their times need none."""
    times = [np.unique(tag.times) for tag in series.values()]
    gaps = np.diff(np.unique(np.concatenate(times)))
    spacings = list(filter(None, map(typical_gap, times))) or [1.0]
    # Tags that are stored only on change share a grid, though none of them fills it.
    if len(gaps) <= 1.1 * max(map(len, times)) or np.quantile(gaps, 0.1) >= min(spacings) / 5:
        return None
    period = float(_ROUND_PERIODS[np.abs(np.log(_ROUND_PERIODS / np.median(spacings))).argmin()])
    source.note(f"put the readings on a grid of {format_duration(period)}; `period` sets another")
    return period


def _as_rows(series: dict[str, Series], period: float | None, shared: bool, source: Source) -> Rows:
    """Rows in order of time. Whole rows keep their times, and single readings get the grid's."""
    tags = list(series.values())
    if not any(len(tag.times) for tag in tags):
        raise source.error("has no readings of the inputs")
    if shared and (np.diff(tags[0].times) > 0).all():
        values = np.empty((len(tags[0].times), len(tags)))
        for start in range(0, len(values), 4096):  # a block at a time stays in the cache
            block = slice(start, start + 4096)
            np.stack([tag.values[block] for tag in tags], axis=1, out=values[block])
        return Rows(tags[0].times, values)
    parts = [(tag.times[~np.isnan(tag.values)], tag.values[~np.isnan(tag.values)]) for tag in tags]
    _account_for_repeats(parts, period, source)
    blank = tags[0].times[: None if shared else 0]  # a row with nothing in it is still a row
    times = np.concatenate([blank, *(times for times, _ in parts)])
    check_size(source, len(np.unique(grid_times(times, period) if period else times)), len(tags))
    columns = np.repeat([0, *range(len(tags))], [len(blank), *(len(times) for times, _ in parts)])
    cells = np.concatenate([np.full(len(blank), SILENT), *(values for _, values in parts)])
    return assemble(times, columns, cells, len(tags), None if shared else period)


def _account_for_repeats(
    parts: list[tuple[Floats, Floats]], period: float | None, source: Source
) -> None:
    clashes = []
    for times, values in parts:
        order = np.argsort(times, stable=True)
        times, values = times[order], values[order]
        clashes.append(times[1:][(times[1:] == times[:-1]) & (values[1:] != values[:-1])])
    if not len(clashing := np.concatenate(clashes)):
        return
    first = format_time(clashing[0])
    found = f"a time comes again with another value in {count(len(clashing), 'cell')} ({first})"
    if period is None and len(clashing) > max(10, sum(len(times) for times, _ in parts) / 5):
        raise source.error(
            f"{found}; the times may have lost their seconds or their AM and PM, or the file may "
            "hold several units. Export it again, or set `period` to use the last of each"
        )
    source.note(f"{found}; the last counts")
