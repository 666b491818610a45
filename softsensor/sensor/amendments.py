"""Changes to a sensor's past. Each touches several owners, so it makes a new snapshot."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from math import inf, nextafter

import numpy as np

from softsensor.arrays import Bools, Rows, typical_gap
from softsensor.sensor.history.buffer import join_rows
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.outliers import OutlierTest
from softsensor.sensor.history.rows import RowHistory, cleaned_rows
from softsensor.sensor.inputs.layout import overlaid, positions
from softsensor.sensor.inputs.profile import InputProfile, learn_profile
from softsensor.sensor.inputs.validation import InputState, screen, start_inputs
from softsensor.sensor.monitoring.restart import RestartTracker
from softsensor.sensor.records import BAD, Fault, LabState, lab_columns, usable_at
from softsensor.sensor.state import SensorState, Snapshot


def history_of(snapshot: Snapshot) -> RowHistory:
    return RowHistory(snapshot.state.settings, snapshot.state.history, snapshot.raw, snapshot.rows)


def inputs_after(raw: Rows, profile: InputProfile | None, state: SensorState) -> InputState:
    """The checks' state, had they seen only these rows."""
    inputs = start_inputs(state.settings, state.inputs)
    if raw:
        screen(raw, profile, inputs, state.settings)
    return inputs


def rejoined(snapshot: Snapshot, since: float, until: float = inf) -> Snapshot:
    """With the lab results of a period judged again by the rows and the excluded periods."""
    ledger, possible = Ledger(snapshot.labs), snapshot.state.settings.range or (-inf, inf)
    values = lab_columns(ledger.accepted(-inf))[2]
    test = OutlierTest.of(inf, values, possible) if len(values) > 1 else OutlierTest()
    ledger.rejoin(history_of(snapshot), test, since, until)
    return replace(snapshot, labs=tuple(ledger.entries))


def cleaned_again(snapshot: Snapshot, which: Bools, *, only_if_other: bool = False) -> Snapshot:
    """With some of the raw rows checked again. What was published for them stays."""
    state, old, raw = snapshot.state, snapshot.rows, snapshot.raw
    if not which.any():
        return snapshot
    at = old.times.searchsorted(raw.times).clip(max=len(old) - 1)
    off, values = old.faults[at] == Fault.OFF, raw.values.copy()
    values[:, : off.shape[1]][off] = BAD
    inputs = replace(start_inputs(state.settings, state.inputs), off=[])
    screened = screen(Rows(raw.times, values), snapshot.profile, inputs, state.settings)
    new = cleaned_rows(raw.times, screened)
    new.faults[off] = Fault.OFF
    published = old.times[at] == raw.times
    new.published[published] = old.published[at[published]]
    # A row whose faults come out as they did can keep the values that were filled in at the time.
    same = published & (old.faults[at] == new.faults).all(axis=1) & (old.usable[at] == new.usable)
    if not (which := which & ~(same & only_if_other)).any():
        return snapshot
    rows = join_rows([old[~np.isin(old.times, raw.times[which])], new[which]])
    since, examples = float(raw.times[which][0]), snapshot.examples
    examples = examples[examples.sampled < since] if examples else None
    return rejoined(replace(snapshot, rows=rows[rows.times.argsort()], examples=examples), since)


def filled_in(snapshot: Snapshot, late: Rows) -> Snapshot | None:
    """With readings that came after their time: new rows or lacking cells. None if none is new."""
    raw, history = snapshot.raw, history_of(snapshot)
    if history.time is None:
        return None
    # Beyond the raw rows, only a gap can be filled.
    taken = (late.times <= history.time) & (late.times >= history.cleaned.times[0])
    for at in np.flatnonzero(taken & (late.times < raw.times[:1].min(initial=inf))):
        taken[at] = history.row_at(late.times[at]) is None
    times = np.union1d(raw.times, late.times[taken])
    values = np.full((len(times), raw.values.shape[1]), np.nan)
    values[times.searchsorted(raw.times)] = raw.values
    rows = times.searchsorted(late.times[taken])
    lacking = ~np.isfinite(values[rows]) & np.isfinite(late.values[taken])
    values[rows] = np.where(lacking, late.values[taken], values[rows])
    changed = np.zeros(len(times), bool)
    changed[rows] = lacking.any(axis=1) | ~np.isin(times[rows], raw.times)
    if not changed.any():
        return None
    return cleaned_again(replace(snapshot, raw=Rows(times, values)), changed)


def rewound(snapshot: Snapshot, time: float) -> Snapshot:
    """As if no row after a time had come. Lab results that were sampled after it wait again."""
    state, now = snapshot.state.copy(), nextafter(time, inf)
    rows = snapshot.rows[: snapshot.rows.times.searchsorted(time, side="right")]
    raw = snapshot.raw[: snapshot.raw.times.searchsorted(time, side="right")]
    false = set(snapshot.raw.times[len(raw) :].tolist())
    labs = [replace(e, used_from=now) if e.used_from > now else e for e in snapshot.labs]
    waiting = [*state.waiting_labs]
    waiting += [e.result for e in labs if e.sampled > time and e.state is not LabState.WITHDRAWN]
    labs = [e for e in labs if e.sampled <= time or e.state is LabState.WITHDRAWN]
    # A result that does not say when it was reported was given the time of a row.
    waiting = [replace(lab, known=time) if lab.known in false else lab for lab in waiting]
    state.inputs.rescalings = [one for one in state.inputs.rescalings if one.since <= time]
    inputs = inputs_after(raw, snapshot.profile, state)
    restart = state.monitor.restart
    if (restart.restarted or -inf) > time:
        restart = RestartTracker()
    state.monitor.restart = replace(restart, last_up=time, resumed=None, gaps=[], unbroken=now)
    state.monitor.review, state.registry.step = None, 0.0
    for owner, clock in (
        (state.registry, "took_over"),
        (state.monitor.calibration, "since"),
        *((state.schedule, name) for name in ("last", "not_before", "changed_at")),
    ):
        if (getattr(owner, clock) or -inf) > time:
            setattr(owner, clock, time)
    waiting.sort(key=usable_at)
    state = replace(
        state,
        inputs=inputs,
        waiting_labs=tuple(waiting),
        window_start=min(state.window_start, time),
    )
    return replace(snapshot, state=state, rows=rows, raw=raw, labs=tuple(labs))


def with_past(snapshot: Snapshot, tags: Sequence[str], past: Rows) -> Snapshot:
    """With the limits and past of tags that the champion does not use, from rows of just those.

    Where a tag's past is still unknown, its typical value stands in. Values filled in from the
    other inputs would seem to act on the target as those do.
    """
    state, rows, base = snapshot.state, snapshot.rows, snapshot.profile
    if base is None or not past:
        return snapshot
    settings = state.settings.with_inputs(tags).model_copy(update={"running": None})
    period = typical_gap(past.times) or base.limits.period
    profile = learn_profile(past, None, None, settings, period, state.timed)
    found = screen(past, profile, start_inputs(settings), settings)
    columns, times = positions(tags, state.settings.inputs), rows.times
    values, faults = rows.values[:, columns], rows.faults[:, columns]
    unknown = (faults == Fault.MISSING) | np.isnan(values)
    unknown |= (values < profile.limits.low) | (values > profile.limits.high)
    values = np.where(unknown, profile.typical, values)
    # Each row gets the mean of the readings since the row before, or else the last of them.
    covered = (times >= past.times[0]) & (times <= past.times[-1] + period)
    ends = past.times.searchsorted(times, side="right").clip(1)
    starts = np.minimum(np.append(ends[0], ends[:-1]), ends - 1)
    sums = np.cumsum(np.vstack([0 * profile.typical, found.values]), axis=0)
    means = (sums[ends] - sums[starts]) / (ends - starts)[:, None]
    means = np.where(profile.limits.category, found.values[ends - 1], means)
    taken = covered[:, None] & (found.faults[ends - 1] != Fault.MISSING) & (faults != Fault.OFF)
    rows = replace(rows, values=rows.values.copy(), faults=rows.faults.copy())
    rows.values[:, columns] = np.where(taken, means, values)
    rows.faults[:, columns] = np.where(taken, found.faults[ends - 1], faults)
    typical = base.typical.copy()
    typical[columns] = profile.typical
    limits = overlaid(base.limits, state.settings.inputs, profile.limits, tags)
    limits = replace(limits, period=base.limits.period)
    base = replace(base, limits=limits, novelty=replace(base.novelty, mean=typical))
    return replace(snapshot, rows=rows, profile=base)


def with_live_past(snapshot: Snapshot, inputs: Sequence[str]) -> Snapshot | None:
    """For those of these inputs that are known only from live rows. None if there are none."""
    settings, raw, profile = snapshot.state.settings, snapshot.raw, snapshot.profile
    assert profile is not None
    unchecked = ~profile.novelty.known & np.isinf(profile.limits.low) & (profile.typical == 0)
    unchecked &= ~profile.limits.category
    unchecked &= np.isfinite(raw.values[:, : len(unchecked)]).any(axis=0)
    tags = [tag for tag in compress(settings.inputs, unchecked) if tag in inputs]
    past = Rows(raw.times, raw.values[:, positions(tags, settings.inputs)])
    return with_past(snapshot, tags, past) if tags else None
