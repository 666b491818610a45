"""The faults that the trial mixes.

Each is a function of a plant, a generator and a slice of rows. It changes the plant, and returns
what it did and the row at which it ended, which for a change that lasts for good is its first.
"""

from dataclasses import dataclass

import numpy as np

from tests.faults.mixed.plant import BAD_STATUS, log_uniform, smoothed, wander

UNITS = ((1000, 0), (0.001, 0), (10, 0), (0.1, 0), (3.6, 0), (1 / 3.6, 0), (14.5, 0), (1.8, 32))
"""Changes of units, each as a factor and an offset."""


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: str
    start: int
    end: int


def _one_of(rng, choices):
    return choices[rng.integers(len(choices))]


def _either_way(rng, low, high):
    return rng.choice([-1, 1]) * log_uniform(rng, low, high)


def _some(plant, rng, *kinds):
    """One, several or all of the tags of these kinds. Half of the time, one of them matters."""
    columns = rng.permutation(plant.columns(*kinds)).tolist()
    if rng.random() < 0.5:
        columns.sort(key=lambda at: at not in plant.acting)
    count = _one_of(rng, [1, 1, int(rng.integers(1, len(columns) + 1)), len(columns)])
    return sorted(columns[:count])


def _gateway(plant, rng):
    """The tags that travel together, which in whole rows is all of them."""
    if plant.by_tag:
        return _some(plant, rng, "measured", "setpoint", "switch", "quiet")
    return list(range(len(plant.tags)))


def _names(plant, columns):
    if len(columns) == len(plant.tags):
        return "all tags"
    return ", ".join(plant.tags[at].name + "*" * (at in plant.acting) for at in columns)


def _row_at(plant, time):
    return int(plant.times.searchsorted(time))


# The plant itself


def stop(plant, rng, rows):
    """The process stands still, its flows fall to nothing, and no samples are taken."""
    length, now = rows.stop - rows.start, np.arange(len(plant.times))
    stalled = now - np.clip(now - rows.start, 0, length)
    for name in ("values", "truth", "causes", "running"):
        setattr(plant, name, getattr(plant, name)[stalled])
    measured = plant.columns("measured")
    flows = [at for at in measured if at == 0 or rng.random() < 0.6]
    for at in measured:
        tag = plant.tags[at]
        idle = min(0, tag.level - 8 * tag.spread) if at in flows else plant.values[rows, at]
        plant.values[rows, at] = idle + tag.noise * rng.standard_normal(length)
    plant.running[rows] = False
    return f"{_names(plant, flows)} idle", rows.stop


def plant_offset(plant, rng, rows):
    size = _either_way(rng, 0.5, 4)
    if plant.kind == "skewed":
        size = abs(size)
    plant.truth[rows.start :] += size * plant.sd
    plant.hidden_changes.append(rows.start)
    return f"{size:+.1f} sd for good", rows.start


def plant_gain(plant, rng, rows):
    at, size = rng.integers(len(plant.acting)), _either_way(rng, 0.15, 0.5)
    plant.truth[rows.start :] += size * plant.sd * plant.causes[rows.start :, at]
    plant.hidden_changes.append(rows.start)
    return f"{size:+.2f} sd per sd of {_names(plant, [plant.acting[at]])} for good", rows.start


# Its instruments


def tag_wakes(plant, rng, rows):
    """A nearly constant tag starts to move. It may act on the target, once it moves enough."""
    at, for_good = _one_of(rng, plant.columns("quiet")), rng.random() < 0.6
    awake = slice(rows.start, len(plant.times)) if for_good else rows
    count, size = awake.stop - awake.start, log_uniform(rng, 0.003, 30)
    movement = _one_of(rng, [0, 3, 20]) + wander(rng, count + 50, plant.rows_per_result)[:count]
    growth = np.geomspace(1e-4, 1, _one_of(rng, [2, 3 * plant.rows_per_result]))
    growth = np.append(growth, np.ones(count))[:count]
    plant.values[awake, at] += size * plant.tags[at].spread * movement * growth
    detail = f"{_names(plant, [at])} by {size * 1e4:.0f} last digits{' for good' * for_good}"
    if rng.random() < 0.3:
        effect = _either_way(rng, 0.1, 0.5) * min(size, 1)
        plant.truth[awake] += effect * plant.sd * smoothed(movement * growth, 3).clip(-5, 5)
        detail += f", with a gain of {effect:+.2f}"
    return detail, rows.start if for_good else rows.stop


def revamp(plant, rng, rows):
    """Tags read differently for good, and the process is as it was."""
    columns, changes = _some(plant, rng, "measured", "setpoint", "quiet"), []
    for at in columns:
        shift = _either_way(rng, 4, 100)
        if rng.random() < 0.6:
            factor, offset = _one_of(rng, UNITS)
            changes.append(f"x{factor:.3g}" + f"{offset:+}" * bool(offset))
        else:
            factor, offset = 1, shift * plant.tags[at].spread
            changes.append(f"{shift:+.0f} sd")
        plant.values[rows.start :, at] = plant.values[rows.start :, at] * factor + offset
    return f"{_names(plant, columns)}: {', '.join(changes)} for good", rows.start


def spikes(plant, rng, rows):
    columns = _some(plant, rng, "measured")
    for row in rng.integers(rows.start, rows.stop, rng.integers(1, 12)):
        at = _one_of(rng, columns)
        size = _either_way(rng, 4, 1000) * plant.tags[at].spread
        plant.values[row : row + rng.integers(1, 4), at] += size
    return _names(plant, columns), rows.stop


def frozen(plant, rng, rows):
    columns = _some(plant, rng, "measured")
    plant.values[rows, columns] = plant.values[rows.start, columns]
    return _names(plant, columns), rows.stop


def dead_transmitter(plant, rng, rows):
    """The reading drops to the bottom of its scale, or rises to the top, and stays there."""
    at = _some(plant, rng, "measured")[0]
    tag = plant.tags[at]
    value = _one_of(rng, [0.0, tag.level + _either_way(rng, 4, 20) * tag.spread])
    plant.values[rows, at] = value
    return f"{_names(plant, [at])} at {(value - tag.level) / tag.spread:+.0f} sd", rows.stop


def sentinel(plant, rng, rows):
    columns = _some(plant, rng, "measured", "setpoint")
    plant.values[rows, columns] = value = _one_of(rng, [-9999, -999.25, 32767, 99999, 3.4e38])
    return f"{_names(plant, columns)} at {value:g}", rows.stop


def bad_status(plant, rng, rows):
    columns = _some(plant, rng, "measured", "setpoint", "switch")
    plant.values[rows, columns] = BAD_STATUS
    return _names(plant, columns), rows.stop


def silent(plant, rng, rows):
    columns = _some(plant, rng, "measured")
    plant.values[rows, columns] = np.nan
    return _names(plant, columns), rows.stop


def setpoint_silent(plant, rng, rows):
    columns = _some(plant, rng, "setpoint")
    plant.values[rows, columns] = np.nan
    return _names(plant, columns), rows.stop


# The way to Kafka


def gap(plant, rng, rows):
    plant.values[rows] = np.nan
    return "no rows", rows.stop


def gateway_behind(plant, rng, rows):
    """Readings come in order and rightly stamped, but late."""
    columns, lag = _gateway(plant, rng), round(log_uniform(rng, 3, 3 * plant.rows_per_result))
    plant.arrivals[rows, columns] += lag * plant.step
    caught_up, after = plant.arrivals[rows.stop - 1, columns], slice(rows.stop, None)
    plant.arrivals[after, columns] = np.maximum(plant.arrivals[after, columns], caught_up)
    return f"{_names(plant, columns)} by {lag} rows", rows.stop + lag


def store_and_forward(plant, rng, rows):
    """A link is down. Once it is back, a few live rows come before those that were kept."""
    columns, end = _gateway(plant, rng), rows.stop + int(rng.integers(0, 12))
    plant.arrivals[rows, columns] = plant.times[end] + 0.5
    return _names(plant, columns), end


def clock_ahead(plant, rng, rows):
    columns, count = _gateway(plant, rng), _one_of(rng, [1, 2, 3, 3, 5, 12, 30])
    hours = _one_of(rng, [1, 2, 12, 24, 30 * 24, 365 * 24])
    plant.stamps[rows.start : rows.start + count, columns] += hours * 3600
    return f"{_names(plant, columns)} by {hours} h for {count} rows", rows.start + count


# The lab


def lab_units(plant, rng, rows):
    factor, offset = _one_of(rng, UNITS)
    plant.unit_factor[rows.start :], plant.unit_offset[rows.start :] = factor, offset
    plant.hidden_changes.append(rows.start)
    return f"x{factor:.3g}{f'{offset:+}' * bool(offset)} for good", rows.start


def lab_slips(plant, rng, rows):
    """A run of wrong results, which may be put right later."""
    count = _one_of(rng, [1, 2, 2, 3, int(rng.integers(4, 13)), int(rng.integers(4, 13))])
    results = plant.samples.searchsorted(rows.start) + np.arange(count)
    size = _either_way(rng, 1.5, 10)
    factor, offset = _one_of(rng, [(10, 0), (0.1, 0), (1, size)])
    plant.lab_factor[results], plant.lab_offset[results] = factor, offset * plant.sd
    last = plant.lab_known[results[-1]]
    later = last + rng.uniform(1, 20) * plant.rows_per_result * plant.step
    word = _one_of(rng, ["left", "left", "left", "correct", "withdraw", "withdraw by command"])
    for result in results:
        if word == "withdraw by command":
            plant.actions.append((later, "withdraw", float(plant.times[plant.samples[result]])))
        elif word != "left":
            plant.later_words.append((later, result, word))
    slip = f"{offset:+.1f} sd" if offset else f"x{factor:g}"
    return f"{count} results {slip}, {word}", _row_at(plant, last)


def lab_stuck(plant, rng, rows):
    """An analyser's sample line is blocked, so it goes on measuring the same sample."""
    results = plant.results_in(slice(rows.start, rows.stop + 2 * plant.rows_per_result))
    plant.lab_offset[results] = plant.truth[rows.start] - plant.truth[plant.samples[results]]
    return f"{len(results)} results", _row_at(plant, plant.lab_known[results[-1]])


def lab_silent(plant, rng, rows):
    plant.lab_sent[results := plant.results_in(rows)] = False
    return f"{len(results)} results", rows.stop


def lab_late(plant, rng, rows):
    """Results are held back, and then come in any order."""
    results, end = plant.results_in(rows), plant.times[rows.stop] + plant.lab_delay
    plant.lab_known[results] = end + plant.step * rng.permutation(len(results))
    return f"{len(results)} results", _row_at(plant, end) + len(results)


def lab_repeated(plant, rng, rows):
    """The lab's system sends its latest results again."""
    results, end = plant.results_in(rows), plant.times[rows.stop] + plant.lab_delay
    plant.later_words += [(end, result, "repeat") for result in results]
    return f"{len(results)} results", _row_at(plant, end)


# The scorer


def settings(plant, rng, rows):
    """The scorer is started with other `inputs`, and later with the right ones again."""
    right = [tag.name for tag in plant.tags]
    at = _some(plant, rng, "measured", "setpoint")[0]
    inputs = {
        "mistyped": [name + "x" * (name == right[at]) for name in right],
        "removed": right[:at] + right[at + 1 :],
        "reordered": right[at + 1 :] + right[at::-1] if at < len(right) - 1 else right[::-1],
    }
    change = _one_of(rng, list(inputs))
    plant.actions.append((plant.times[rows.start], "reconfigure", inputs[change]))
    plant.actions.append((plant.times[rows.stop], "reconfigure", right))
    return f"{_names(plant, [at])} {change}", rows.stop


def _outages(plant, rng, rows, how):
    count = int(rng.integers(1, 4))
    edges = np.sort(rng.integers(rows.start, rows.stop + 1, 2 * count))
    for down, up in plant.times[edges].reshape(-1, 2):
        plant.actions += [(down, how, None), (_one_of(rng, [down, up]), "start", None)]
    return f"{count} times", int(edges[-1])


def restart(plant, rng, rows):
    return _outages(plant, rng, rows, "stop")


def kill(plant, rng, rows):
    return _outages(plant, rng, rows, "kill")


FAULTS = {
    fault.__name__: fault
    for fault in (
        *(stop, plant_offset, plant_gain),
        *(tag_wakes, revamp, spikes, frozen, dead_transmitter, sentinel, bad_status),
        *(silent, setpoint_silent, gap, gateway_behind, store_and_forward, clock_ahead),
        *(lab_units, lab_slips, lab_stuck, lab_silent, lab_late, lab_repeated),
        *(settings, restart, kill),
    )
}
"""In the order in which they are applied, which is the order in which a reading meets them."""
NEEDS = {"tag_wakes": "quiet", "setpoint_silent": "setpoint"}
OFTEN = ("tag_wakes", "revamp", "setpoint_silent", "gateway_behind", "lab_slips")
"""These have the most forms, or fit only some plants, so they are drawn twice as often."""


def add_faults(plant, seed, only=None):
    """Give a plant 2 to 4 faults of different kinds, or as many as `only` leaves it."""
    rng = np.random.default_rng([seed, 1])
    kinds = [kind for kind in FAULTS if only is None or kind in only]
    kinds = [kind for kind in kinds if kind not in NEEDS or plant.columns(NEEDS[kind])]
    if not kinds:
        return []
    odds = np.array([1.0 + (kind in OFTEN) for kind in kinds])
    count = min(rng.integers(2, 5), len(kinds))
    chosen, faults = rng.choice(kinds, count, replace=False, p=odds / odds.sum()), []
    for kind in (kind for kind in kinds if kind in chosen):
        first, length = rng.uniform(4, 30), log_uniform(rng, 0.5, 16)
        rows = slice(plant.row_of(first), plant.row_of(first + length) + 1)
        detail, end = FAULTS[kind](plant, rng, rows)
        faults.append(Fault(kind, detail, rows.start, end))
    plant.lab_sent &= plant.running[plant.samples]
    return sorted(faults, key=lambda fault: fault.start)
