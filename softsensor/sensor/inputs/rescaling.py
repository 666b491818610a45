"""Tags that have moved to a new level for good, as after a revamp or a change of units.

Their readings are converted to the scale that the sensor knows, so all that it has learned stays
of use. Whatever the conversion gets wrong is then learned from the lab, like any other change.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.sensor.inputs.limits import MIN_CHANGES
from softsensor.sensor.inputs.profile import InputProfile
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.words import without_words

_LIKE = 1.6  # two scales within this factor are alike
_ROOM = 4.0  # the familiar range, over that of the readings of a tag that has begun to move
_FAMILIAR = 0.9  # the share of the readings that a conversion must bring into the familiar range


@dataclass(frozen=True)
class Rescaling:
    """From a time on, a tag reads `scale` times what the sensor knows it as, plus `offset`."""

    tag: str
    since: float
    scale: float = 1.0
    offset: float = 0.0

    def known(self, readings: Floats) -> Floats:
        return (readings - self.offset) / self.scale


def in_force(rescalings: Sequence[Rescaling], tag: str, time: float) -> Rescaling:
    own = [one for one in rescalings if one.tag == tag and one.since <= time]
    return own[-1] if own else Rescaling(tag, -np.inf)


def converted(rows: Rows, rescalings: Sequence[Rescaling], tags: Sequence[str]) -> Rows:
    """The rows, with each tag on the scale that the sensor knows."""
    values = rows.values.copy() if rescalings else rows.values
    for one in rescalings:
        cells = slice(rows.times.searchsorted(one.since), None), tags.index(one.tag)
        values[cells] = one.known(without_words(rows.values[cells]))
    return Rows(rows.times, values)


def with_known_ranges(settings: SensorSettings, rescalings: Sequence[Rescaling]) -> SensorSettings:
    """A range that the user has set is in the tag's present units, so it is converted too."""
    tags = dict(settings.tags)
    for one in rescalings:
        if (own := settings.tags.get(one.tag)) and own.range:
            tags[one.tag] = own.model_copy(update={"range": tuple(one.known(np.array(own.range)))})
    return settings.model_copy(update={"tags": tags}) if rescalings else settings


def familiar_range(profile: InputProfile, column: int) -> tuple[float, float]:
    novelty, limits = profile.novelty, profile.limits
    low, high = max(novelty.low[column], limits.low[column]), novelty.high[column]
    return float(low), float(min(high, limits.high[column]))


def find_rescaling(
    readings: Floats,
    past: Floats,
    column: int,
    profile: InputProfile,
    new: Rescaling,
    earlier: Sequence[Rescaling],
) -> Rescaling | None:
    """What brings a tag's readings since it moved into line with its `past`, if anything.

    A scale that it has had already is tried first. Otherwise the size of its moves tells whether
    it was multiplied or shifted, and it is taken to have gone on without a step.
    """
    novelty, moves, (low, high) = profile.novelty, None, familiar_range(profile, column)
    before = past[past != 0][-1] if past.any() else 0.0
    changes, old = _changes(readings), _changes(past)
    settled = changes[len(changes) // 5 :]
    if len(settled) >= MIN_CHANGES / 2:
        if len(old) >= MIN_CHANGES:
            moves = _usual_move(settled) / _usual_move(old)
        else:
            moves = float(settled.std() / novelty.scale[column])
    options = [(one.scale, one.offset) for one in earlier]
    first = readings[np.argmax(readings != 0)]
    for known, read in (before, first), (novelty.mean[column], np.median(settled)):
        scales = [read / known, 1.0] if known * read > 0 else [1.0]
        if moves:
            scales = [min(scales, key=lambda scale: abs(np.log(scale / moves))), moves]
        options += [(scale, read - scale * known) for scale in scales]
    for scale, offset in options:
        found = Rescaling(new.tag, new.since, float(scale), float(offset))
        values = found.known(settled)
        familiar = (values >= low) & (values <= high)
        if familiar.mean() >= _FAMILIAR and 1 / _LIKE <= scale / (moves or scale) <= _LIKE:
            return found
    if moves is None:
        return None
    # It moves in a new way, as a tag does that used to stand still. Leave it room to go further.
    scale = float(_ROOM * np.ptp(settled) / (high - low))
    offset = float(np.median(settled) - scale * novelty.mean[column])
    return Rescaling(new.tag, new.since, scale, offset)


def _changes(values: Floats) -> Floats:
    """Without repeats, so that a sentinel or a shut valve counts only once."""
    return np.extract(np.diff(values, prepend=np.nan) != 0, values)


def _usual_move(values: Floats) -> float:
    """The mean size of a move, with the largest fifth cut down."""
    moves = np.abs(np.diff(values))
    return float(np.minimum(moves, np.quantile(moves, 0.8)).mean())
