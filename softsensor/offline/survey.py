"""What a history suggests about its tags, for a user to confirm."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softsensor.arrays import Floats
from softsensor.formats.exports.plant_data import PlantData
from softsensor.sensor.words import is_number

_REACH = 12  # lab results on each side of a sample


@dataclass(frozen=True)
class Stop:
    """A tag that seems to show when the plant is down."""

    tag: str
    above: float
    share: float  # of the rows


def suspects(data: PlantData) -> dict[str, str]:
    """The inputs that a live sensor should probably not be given, and why."""
    latest = {lab.sampled: lab.value for lab in data.labs}
    results = np.array(sorted(pair for pair in latest.items() if pair[1] is not None), dtype=float)
    sampled, values = results[-5000:].T
    found = {}
    for tag, column in zip(data.settings.inputs, data.rows.values.T, strict=False):
        times, readings = data.rows.times[is_number(column)], column[is_number(column)]
        if not len(readings):
            continue
        at_samples = readings[np.maximum(np.searchsorted(times, sampled, side="right") - 1, 0)]
        if reason := (
            _follows_the_lab(at_samples, values, data.settings.target)
            or _steps_with_the_lab(times, readings, sampled)
            or _counts(readings)
        ):
            found[tag] = reason
    return found


def _follows_the_lab(readings: Floats, results: Floats, target: str) -> str | None:
    """A cause is explained by the lab results after it, and a copy by the ones before it."""
    reach = min(_REACH, len(results) // 10)
    if reach < 2 or np.ptp(readings[reach:-reach]) == 0:
        return None
    # One mistyped result should not hide the link.
    readings, results = (np.clip(x, *np.quantile(x, [0.01, 0.99])) for x in (readings, results))
    around, readings = sliding_window_view(results, 2 * reach + 1), readings[reach:-reach]

    def unexplained(by: Floats) -> float:
        fitted = np.arange(len(readings))
        for _ in range(2):  # the second time without the worst few
            centred, wanted = (x[fitted] - x[fitted].mean(axis=0) for x in (by, readings))
            left = wanted - centred @ np.linalg.lstsq(centred, wanted)[0]
            fitted = np.argsort(np.abs(left))[: int(0.97 * len(left))]
        return float(left @ left / (wanted @ wanted)) if np.ptp(wanted) else 1.0

    if unexplained(around[:, reach : reach + 1]) < 1e-4:
        return f"it is a copy of {target}, so it won't be there in time"
    before, after = unexplained(around[:, : reach + 1]), unexplained(around[:, reach:])
    if before < min(0.2, after / 4):
        return (
            f"{1 - before:.0%} of it follows from earlier results for {target}, so it seems to be "
            "made from them, and won't be there in time"
        )
    return None


def _steps_with_the_lab(times: Floats, readings: Floats, sampled: Floats) -> str | None:
    """Another lab result, held in the historian, changes once between one sample and the next."""
    changes = np.diff(np.searchsorted(times[1:][np.diff(readings) != 0], sampled))
    rows = np.diff(np.searchsorted(times, sampled))
    if len(changes) >= 20 and np.median(rows) >= 4 and np.mean(changes == 1) > 0.85:
        return "it changes once for each sample, so it seems to be a lab result itself"
    return None


def _counts(readings: Floats) -> str | None:
    steps = np.diff(readings)
    if (steps > 0).sum() >= 3 and (steps < 0).sum() <= (steps > 0).sum() / 200:
        return "it only rises, like a counter or a date, so live values will be outside its history"
    return None


def fallen_silent(data: PlantData) -> dict[str, str]:
    """The inputs whose readings end well before the history does, and a word on each."""
    found = {}
    for tag, column in zip(data.settings.inputs, data.rows.values.T, strict=False):
        rows = np.flatnonzero(np.isfinite(column))
        since = len(column) - 1 - rows.max(initial=0)
        if since > max(len(column) / 20, 3 * np.diff(rows).max(initial=1)):
            found[tag] = (
                f"it has no reading in the last {since / len(column):.0%} of the file, so "
                "it would only be filled in"
            )
    return found


def likely_stop(data: PlantData) -> Stop | None:
    """The tag that most clearly stays near zero for whole stretches, as a feed does in a stop."""
    found = []
    for tag, column in zip(data.settings.inputs, data.rows.values.T, strict=False):
        readings = column[is_number(column)]
        if not len(readings) or (usual := np.quantile(readings, 0.75)) <= 0:
            continue
        down = np.abs(readings) < 0.1 * usual
        between = np.mean(~down & (readings < 0.5 * usual))
        stops = np.diff(down, prepend=False).sum() / 2
        if 0 < down.mean() < 0.5 and between < down.mean() / 2 and down.sum() >= 5 * stops:
            found.append((between, Stop(tag, float(f"{0.3 * usual:.2g}"), float(down.mean()))))
    return min(found, key=lambda pair: pair[0])[1] if found else None
