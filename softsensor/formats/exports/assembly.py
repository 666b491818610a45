"""Tags' series, put together as rows."""

import numpy as np

from softsensor.arrays import Floats, Rows, typical_gap
from softsensor.durations import format_duration
from softsensor.formats.exports.series import Export, Series
from softsensor.formats.tables.cells import check_size
from softsensor.formats.tables.source import Source
from softsensor.formats.times import format_time
from softsensor.formats.wording import count
from softsensor.sensor.alignment.readings import assemble, grid_times
from softsensor.sensor.records import SILENT

_ROUND_PERIODS = np.array(
    [0.01, 0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 21600, 86400]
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
