"""What each tag normally does, learned from a history that may itself hold faults.

Only a tag's changes are looked at. So a stream that reports on change teaches the same as its
dense record, and a stretch that is frozen or holds a sentinel counts as one reading.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softsensor.arrays import Bools, Floats, Ints
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.words import MOST_LEVELS, is_text, without_words

MIN_CHANGES = 20
"""A tag that has changed less often says nothing about its jumps or its pauses."""
MIN_FLAT_PERIODS = 10
_RANGE_WIDTHS = 4
_JUMP_SIGMAS = 5
_MOVES, _HEADROOM = (0.98, 0.999), 1.5  # a jump and a spike exceed these quantiles by this factor
_THINNING = 0.6
_FLAT_FACTOR = 5
_RECURRING = 3  # what a tag has done this often is taken for its habit
_SAMPLE = 8192


@dataclass(frozen=True)
class TagLimits:
    """Each array has an entry for each input. An infinite limit is no check."""

    period: float
    timed: bool
    low: Floats
    high: Floats
    jump: Floats  # a sudden move beyond this is doubtful
    spike: Floats  # and one beyond this is not used until it persists
    flat: Floats  # the longest time without a change
    rests: Floats  # (inputs, 2) values at which the tag may stay, as a shut valve does; or NaN
    category: Bools  # its readings name something, such as a grade, so it has none of the above
    levels: Floats  # (MOST_LEVELS, inputs) the readings of a category that are familiar; or NaN

    def numeric(self, values: Floats) -> Floats:
        """Rows of inputs, with BAD for any word from a tag that is known to give numbers."""
        return without_words(values, np.isfinite(self.low))


def no_limits(inputs: int, period: float = 1.0, timed: bool = True) -> TagLimits:
    high, jump, spike, flat = np.full((4, inputs), np.inf)
    rests, levels = np.full((inputs, 2), np.nan), np.full((MOST_LEVELS, inputs), np.nan)
    return TagLimits(period, timed, -high, high, jump, spike, flat, rests, high < 0, levels)


def commonest(readings: Floats, least: int = 1) -> Floats:
    """A category's levels that come at `least` so often, commonest first. NaN fills them up."""
    levels, counts = np.unique(
        readings[np.isfinite(readings)].astype(np.float32), return_counts=True
    )
    order = np.argsort(-counts, kind="stable")[: min(np.sum(counts >= least), MOST_LEVELS)]
    return np.append(levels[order], np.full(MOST_LEVELS - len(order), np.nan))


def find_categories(readings: Floats, before: TagLimits, settings: SensorSettings) -> Bools:
    """The inputs that are said to be categories, or give text and are not known for numbers."""
    category = np.zeros(len(settings.inputs), bool)
    for at, tag in enumerate(settings.inputs):
        if tag in settings.tags and settings.tags[tag].kind:
            category[at] = True
        elif np.isinf(before.low[at]):
            all_so_far = np.append(readings[:, at], before.levels[:, at])
            category[at] = is_text(all_so_far, before.category[at] * MOST_LEVELS)
    return category


def spread_out(count: int, most: int) -> Ints:
    """At most `most` positions, spread evenly over `count`."""
    most = min(most, count)
    return np.arange(most) * count // max(most, 1)


def learn_limits(
    times: Floats,
    held: Floats,
    usable: Bools,
    previous: TagLimits | None,
    period: float,
    timed: bool,
    category: Bools,
) -> TagLimits:
    """Limits from the `usable` rows of `held` (n, inputs), in which a bad reading is infinite.

    The rows may be a short stretch, so what `previous` allowed is forgotten only slowly, and a
    tag that hardly changes in them keeps its limits: it may have been frozen all along.
    """
    limits = no_limits(held.shape[1], period, timed)
    before = previous or no_limits(held.shape[1])
    limits = replace(limits, rests=before.rests.copy(), category=category)
    # A row holds until the next one, unless a gap in the record follows it.
    spacing = np.diff(times, append=times[-1:] + period)
    longest = _FLAT_FACTOR * np.quantile(np.append(spacing, period), 0.9)
    ends = times + np.minimum(spacing, longest)
    for tag in range(held.shape[1]):
        column = np.where(usable, held[:, tag], np.inf)
        if category[tag]:
            limits.levels[:, tag] = commonest(np.append(column, before.levels[:, tag]))
            continue
        values, lasted = _runs(times, ends, without_words(column))
        low, high = _range(values, lasted, period)
        if np.isfinite(before.low[tag]):
            widen = len(values) >= 2 * _RECURRING
            low = min(before.low[tag], low if widen else np.inf)
            high = max(before.high[tag], high if widen else -np.inf)
        limits.low[tag], limits.high[tag] = low, high
        possible = (values >= low) & (values <= high)
        values, lasted = values[possible], lasted[possible]
        old = np.array([before.jump[tag], before.spike[tag], before.flat[tag]])
        new = old
        if timed and len(values) >= MIN_CHANGES:
            jump, spike = jump_limits(values)
            flat, rests = _flat(values, lasted, period, jump, was_checked=np.isfinite(old[2]))
            if len(rests):
                limits.rests[tag] = rests[0], rests[-1]
            new = np.array([jump, spike, flat])
            new = np.where(np.isfinite(old), np.maximum(new, np.sqrt(new * old)), new)
        limits.jump[tag], limits.spike[tag], limits.flat[tag] = new
    return limits


def _runs(times: Floats, ends: Floats, column: Floats) -> tuple[Floats, Floats]:
    """Each value that the tag took in turn, and how long it was seen to keep it."""
    starts = np.flatnonzero(column != np.append(np.nan, column[:-1]))
    lasts = np.append(starts[1:], len(column))[: len(starts)] - 1
    values, lasted = column[starts], ends[lasts] - times[starts]
    good = np.isfinite(values)
    return values[good], lasted[good]


def _windows(values: Floats, width: int) -> Floats:
    return sliding_window_view(values, width)[spread_out(len(values) - width + 1, _SAMPLE)]


def _middle(five: Floats) -> Floats:
    return np.sort(five, axis=1)[:, 2]


def _range(values: Floats, lasted: Floats, period: float) -> tuple[float, float]:
    """The tag's extent, less readings that lie far from all the others, with a wide margin."""
    if len(values) == 0:
        return -np.inf, np.inf
    if len(values) < MIN_CHANGES:
        # A setpoint or a switch: only its order of magnitude is known.
        low = high = float(np.quantile(values, 0.5, weights=lasted, method="inverted_cdf"))
        levels = np.sort(np.abs(np.unique(values)))
        least = 10 * max(abs(low), levels[(len(levels) - 1) // 2])
    else:
        low, high = np.quantile(_middle(_windows(values, 5)), [0.1, 0.9])
        least = 0.2 * max(abs(low), abs(high))
        if np.median(lasted) > MIN_FLAT_PERIODS * period:  # a setpoint that is often moved
            low, high = np.quantile(values, [0.25, 0.75])
            least = 10 * max(abs(low), abs(high))
    if low == high == 0:
        return -np.inf, np.inf
    low, high = (
        -_reach(-values, lasted, -high, -low, least, period),
        _reach(values, lasted, low, high, least, period),
    )
    margin = max(_RANGE_WIDTHS * (high - low), least)
    return low - margin, high + margin


def _reach(
    values: Floats, lasted: Floats, low: float, high: float, least: float, period: float
) -> float:
    """How far above its core, from `low` to `high`, the tag really goes."""
    above = np.sort(np.append(values[values > high], high))
    gaps = np.diff(above) > np.maximum(_RANGE_WIDTHS * (above[:-1] - low), least)
    if not gaps.any():
        return float(above[-1])
    edge = above[gaps.argmax()]
    # Beyond the gap lie faults, or the other state of a flow that is switched on and off.
    # That state is visited again and again, and is zero, alive, or too near to be a sentinel.
    far = values > edge
    starts = np.flatnonzero(far & ~np.append(False, far[:-1]))
    time = np.add.reduceat(lasted * far, starts)
    alive = np.add.reduceat(far.astype(np.int64), starts) >= MIN_FLAT_PERIODS
    near = (values[starts] == 0) | (np.abs(values[starts]) < 10 * least) & (low == high)
    visits = (time >= MIN_FLAT_PERIODS * period) & (alive | near)
    if visits.sum() >= _RECURRING and time[visits].sum() >= 0.03 * lasted.sum():
        return float(np.median(np.maximum.reduceat(values, starts)[visits]))
    return float(edge)


def jump_limits(values: Floats) -> tuple[float, float]:
    """The doubtful and the unbelievable move, from the tag's noise and its lasting moves."""
    windows = _windows(values, 8)
    # From the standard deviation of a move, were it Gaussian. One reading in twenty may be a spike.
    moves = np.abs(windows[:, 3] - windows[:, 0])
    noise = _JUMP_SIGMAS * np.quantile(moves, 0.9) / 1.645
    # Heavy-tailed noise thins out steadily beyond that, where spikes stand apart from the rest.
    while noise and (beyond := np.sum(moves > noise)) >= _RECURRING:
        if np.sum(moves > _HEADROOM * noise) > _THINNING * beyond:
            break
        noise *= _HEADROOM
    lasting = np.abs(_middle(windows[:, 3:]) - _middle(windows[:, :5]))
    jump, spike = np.maximum(_HEADROOM * np.quantile(lasting, _MOVES), noise)
    return (jump, spike) if noise > 0 else (np.inf, np.inf)


def _flat(
    values: Floats, lasted: Floats, period: float, jump: float, was_checked: bool
) -> tuple[float, Floats]:
    """The longest believable time without a change, and the values that are exempt from it."""
    if len(values) < 5 * MIN_CHANGES and np.median(lasted) > 5 * period:
        return np.inf, values[:0]  # a setpoint
    usual = np.quantile(lasted, 0.99, method="lower")
    limit = max(_FLAT_FACTOR * usual, MIN_FLAT_PERIODS * period)
    habit = np.partition(lasted, -_RECURRING)[-_RECURRING]
    if habit <= 3 * limit:  # longer pauses, even if they recur, are taken for faults
        limit = max(limit, 2 * habit)
    long = lasted > limit
    levels, visits = np.unique(values[long], return_counts=True)
    rests = levels[visits >= _RECURRING]
    ends = np.quantile(values, [0.05, 0.95])
    if ((rests > ends[0]) & (rests < ends[1])).any():
        return np.inf, values[:0]  # it rests in mid-range, so it follows a setpoint
    # A tag that keeps running into exactly the same extreme is saturating there.
    gradual = values[1:][np.abs(np.diff(values)) <= jump]
    stops = [end for end in (values.min(), values.max()) if (gradual == end).sum() >= _RECURRING]
    rests = np.union1d(rests, stops)
    long &= ~np.isin(values, rests)
    share = lasted[long].sum() / lasted.sum()
    if (long.sum() >= _RECURRING and share > 0.25) or (share > 0.5 and not was_checked):
        return np.inf, rests  # a setpoint that is ramped
    return limit, rests
