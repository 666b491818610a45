"""What a sensor remembers of its plant: rows, lab results, and how its inputs behave."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from math import inf, isnan, nextafter

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.sensor.history.ledger import LEARNABLE, Ledger
from softsensor.sensor.history.outliers import OutlierTest
from softsensor.sensor.history.rows import History, Tape, join_rows, thin
from softsensor.sensor.inputs.downtime import excluded
from softsensor.sensor.inputs.faults import carry
from softsensor.sensor.inputs.recovery import Influence
from softsensor.sensor.inputs.validation import (
    InputProfile,
    InputState,
    Screened,
    learn_profile,
    screen,
    start_inputs,
)
from softsensor.sensor.records import OVERFLOW, LabEntry, LabResult, LabState, usable_at
from softsensor.sensor.settings import DEFAULT_WINDOW, MAX_WINDOW, SensorSettings

MIN_LAB_RESULTS = 30
BLOCK = 4096
"""Memory is tidied after each so many rows, wherever the batches happen to end."""
HISTORY_CELLS = 600_000
LEDGER_ENTRIES = 10_000
GAP = 10
"""A sample taken over this many row spacings after the last row has no inputs to go with it."""


@dataclass
class MemoryState:
    inputs: InputState
    period: float | None = None
    off: list[str] = field(default_factory=list)
    waiting: list[LabResult] = field(default_factory=list)  # not yet known, by the sensor's clock
    window_from: float | None = None  # the first sampling time that models learn from
    rows_seen: int = 0
    thinned_to: int = 0
    profile_void: bool = False  # the stored one is for other tags


class Memory:
    def __init__(self, settings: SensorSettings, timed: bool) -> None:
        self.settings, self.timed = settings, timed
        self.state = MemoryState(start_inputs(settings), settings.period)
        self.profile: InputProfile | None = None
        self.ledger = Ledger()
        none, width = np.empty(0), len(settings.inputs)
        self.raw = Tape(Rows(none, np.empty((0, len(settings.columns)))))
        self.tape = Tape(
            History.unscored(none, np.empty((0, width)), np.empty((0, width), np.uint8), none > 0)
        )

    @property
    def history(self) -> History:
        return self.tape.rows

    @property
    def time(self) -> float | None:
        return float(self.history.times[-1]) if len(self.history) else None

    @property
    def now(self) -> float:
        """Just after the latest row."""
        return -inf if self.time is None else nextafter(self.time, inf)

    @property
    def period(self) -> float:
        return self.state.period or self.measure_period()

    @property
    def window_from(self) -> float:
        return -inf if self.state.window_from is None else self.state.window_from

    @property
    def possible(self) -> tuple[float, float]:
        return self.settings.range or (-inf, inf)

    @property
    def room(self) -> int:
        """How many rows can be taken before `tidy` must run."""
        return BLOCK - self.state.rows_seen % BLOCK

    def take(self, rows: Rows, influence: Influence | None) -> Screened:
        """Check and clean rows, and remember them."""
        screened, cleaned = self._clean(rows, influence)
        self.raw.append(rows)
        self.tape.append(cleaned)
        return screened

    def count_rows(self, count: int, *, collecting: bool) -> None:
        """Note that rows have been scored, and tidy up if it is time."""
        self.state.rows_seen += count
        if self.room < BLOCK:
            return
        if self.profile is None:
            self.learn_inputs()
        elif collecting:
            # No retraining updates the checks yet, and the first rows may span only an hour.
            self.profile = learn_profile(
                self.raw.rows, None, self.profile, self.settings, self.period, self.timed
            )
        self.tidy()

    def load(self, rows: Rows) -> None:
        """Remember a plant's past all at once."""
        self.raw = Tape(rows)
        self.learn_inputs()
        self.file_labs(self.now, OutlierTest(usual=self.possible))
        self.move_window()
        self.tidy()

    def learn_inputs(self) -> None:
        """Learn the checks' first limits from the raw rows, and clean those rows again by them."""
        raw, state = self.raw.rows, self.state
        state.period = self.measure_period()
        self.profile = learn_profile(raw, None, None, self.settings, state.period, self.timed)
        state.inputs, state.profile_void = start_inputs(self.settings), False
        old = self.history
        parts = [self._clean(raw[at : at + BLOCK], None)[1] for at in range(0, len(raw), BLOCK)]
        new = join_rows([old[: old.times.searchsorted(raw.times[0])], *parts])
        # An input that was added to the configuration has no past. One filled in from the other
        # inputs would seem to act on the target as they do.
        for tag in np.flatnonzero(np.isnan(old.values[:1]).any(axis=0)):
            added = old.times[np.isnan(old.values[:, tag])][-1]
            new.values[new.times <= added, tag] = self.profile.typical[tag]
        self.tape = Tape(new)

    def measure_period(self) -> float:
        gaps = np.diff(self.raw.rows.times)
        return self.settings.period or (float(np.median(gaps)) if len(gaps) else 1.0)

    def _clean(self, rows: Rows, influence: Influence | None) -> tuple[Screened, History]:
        state = self.state
        checked = screen(
            rows, self.profile, state.inputs, self.settings, state.off, influence=influence
        )
        usable = ~(checked.down | checked.lost)
        return checked, History.unscored(rows.times, checked.values, checked.faults, usable)

    def expect(self, labs: Sequence[LabResult]) -> None:
        self.state.waiting = sorted([*self.state.waiting, *labs], key=usable_at)

    @property
    def next_lab(self) -> float:
        """When the next waiting lab result may be used."""
        return usable_at(self.state.waiting[0]) if self.state.waiting else inf

    def file_labs(self, time: float, doubt: OutlierTest) -> None:
        """Enter the lab results that are known by a time, each joined to the row of its sample."""
        waiting = self.state.waiting
        count, period = bisect_right(waiting, time, key=usable_at), self.period
        for entry in map(self._entry, waiting[:count]):
            if not (self.timed and self.ledger.note_repeat(entry, period)):
                self.ledger.file(entry, doubt)
        del waiting[:count]

    def _entry(self, lab: LabResult) -> LabEntry:
        history, times = self.history, self.history.times
        value = lab.value if lab.value is not None and abs(lab.value) < OVERFLOW else None
        if value is None:
            state = LabState.WITHDRAWN
        elif lab.censored:
            state = LabState.CENSORED
        elif not self.is_usable(lab.sampled):
            state = LabState.UNUSABLE
        else:
            state = LabState.ACCEPTED
        # Rows that were scored while it was on its way did without it, whatever its stamp says.
        missed = len(times) if self.state.rows_seen else times.searchsorted(usable_at(lab))
        used_from = nextafter(max(lab.sampled, times[missed - 1] if missed else -inf), inf)
        known = max(lab.known, lab.sampled)
        entry = LabEntry(lab.sampled, known, value, state, used_from=used_from)
        row = self._row_of(lab.sampled)
        if row is None or isnan(history.published[row, 0]):
            return entry
        estimate, lower, upper = history.published[row].tolist()
        last = self.ledger.last_known(float(times[row]))
        held = last.value if last else None
        return replace(entry, estimate=estimate, lower=lower, upper=upper, last_lab=held)

    def overrule(self, sampled: float, state: LabState) -> None:
        """Accept or withdraw a lab result, on the user's word."""
        entry = self.ledger.find(sampled)
        if entry is None:
            raise SoftSensorError("no lab result was sampled at that time; see `labs list`")
        if state is LabState.ACCEPTED and entry.value is None:
            raise SoftSensorError("the lab withdrew that result, so it has no value to accept")
        if state is LabState.ACCEPTED and not self.is_usable(sampled):
            raise SoftSensorError(
                "that sample was taken in a stop, an excluded period or a gap in the readings"
            )
        if entry.state is not state:
            self.ledger.put(replace(entry, state=state, used_from=self.now))

    def is_usable(self, sampled: float) -> bool:
        """Whether a sample taken at this time can be learned from."""
        row = self._row_of(sampled)
        if row is None or excluded(np.array([sampled]), self.settings)[0]:
            return False
        return bool(self.history.usable[row])

    def _row_of(self, time: float) -> int | None:
        times, merged = self.history.times, self.history.merged
        row = int(times.searchsorted(time, side="right")) - 1
        if row < 0:
            return None
        age, spanned = time - times[row], merged[row + 1] if row + 1 < len(times) else 1
        if age == 0 or age <= GAP * self.period * spanned:
            return row
        # A history may be much coarser than the live rows, or the other way round.
        gaps = np.diff(times[max(row - 9, 0) : row + 1])
        return row if len(gaps) and age <= GAP * np.median(gaps) else None

    def window_start(self, sampled: Floats) -> float:
        """The first of these sampling times that belongs in the window."""
        span, size = self.settings.retrain.window, DEFAULT_WINDOW if self.timed else MAX_WINDOW
        if span and self.timed:
            # Counted back from the latest result, so that a shutdown does not empty the window.
            size = int(
                np.clip((sampled >= sampled.max() - span).sum(), MIN_LAB_RESULTS, MAX_WINDOW)
            )
        first = max(len(sampled) - size, 0)
        return float(np.partition(sampled, first)[first])

    def move_window(self) -> None:
        latest = islice(self.ledger.before(inf, LabState.ACCEPTED), MAX_WINDOW + 1)
        sampled = np.array([entry.sampled for entry in latest])
        sampled = sampled[sampled >= self.history.times[0]]
        if len(sampled):
            start = self.window_start(sampled)
            # With room to spare, results from further back are welcome if they turn up.
            full = start > sampled.min()
            self.state.window_from = start if full else float(self.history.times[0])

    def tidy(self) -> None:
        """Keep memory bounded."""
        state = self.state
        if len(self.raw.rows) > BLOCK:
            self._trim_raw()
        self.ledger.prune(LEDGER_ENTRIES, self.window_from if self.has_enough() else inf)
        budget = HISTORY_CELLS // len(self.settings.inputs)
        if len(self.history) > max(budget, 1.25 * state.thinned_to):
            period = self.period
            samples = [entry.sampled for entry in self.ledger.before(inf, *LEARNABLE)]
            samples += [lab.sampled for lab in state.waiting]
            sampled = np.unique([time for time in samples if time >= self.window_from])
            start = self.history.times.searchsorted(self.window_from - BLOCK * period)
            kept = self.history[max(start - 1, 0) :]
            self.tape = Tape(thin(kept, sampled, period, int(0.8 * budget)))
            state.thinned_to = len(self.history)

    def _trim_raw(self) -> None:
        """Keep the latest block. Its first row gets the last word of each tag that is silent."""
        raw = self.raw.rows
        kept = join_rows([raw[-BLOCK:]])
        silent = np.isnan(kept.values[0]) & self.timed
        earlier = raw.values[:-BLOCK, silent]
        kept.values[0, silent] = carry(earlier, ~np.isnan(earlier), kept.values[0, silent])[-1]
        self.raw = Tape(kept)

    def has_enough(self) -> bool:
        """Whether a model can be trained."""
        latest = islice(self.ledger.before(inf, LabState.ACCEPTED), MIN_LAB_RESULTS - 1, None)
        return any(entry.sampled >= self.window_from for entry in islice(latest, 1))
