"""Which of a table's columns become inputs, where the user has named none."""

from collections import Counter, defaultdict

import numpy as np

from softsensor.arrays import Floats
from softsensor.formats.exports.series import Export, Series
from softsensor.formats.tables.columns import matching
from softsensor.formats.tables.source import Source
from softsensor.formats.wording import some
from softsensor.sensor.settings import MAX_TAGS, SensorSettings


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
    """The settings, with every tag as an input that can be one."""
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
    counts = len(values) > 2 and abs(values[-1] - values[0]) == len(values) - 1
    return (
        "an index" if counts and (np.abs(np.diff(values)) == 1).all() and values[0] % 1 == 0 else ""
    )
