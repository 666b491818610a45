"""Whether a challenger should take over, and whether one that did should be rolled back."""

from typing import NamedTuple

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.comparison import FEWEST, beats, rms
from softsensor.models.dynamic.blend import Blend
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.lifecycle.schedule import VOID
from softsensor.sensor.records import LEARNED, LabEntry, Outcome, errors_of, lab_columns

WATCH_AT = (5, 10, 20, 40)
"""After a promotion, the counts of new lab results at which it is reconsidered."""
SUSPICIOUS = 1.2
"""A new champion is compared with the old one once its RMSE is this many times the old one's."""
TIED = "it is no worse, and knows the inputs as they now are"
DISOWNED = "it was trained on lab results that have been taken back"


class Verdict(NamedTuple):
    """An outcome, and the comparison that it rests on if there was one.

    In a rollback, the challenger is the model that is demoted, and the champion the one restored.
    """

    outcome: Outcome
    reason: str
    compared: int = 0
    champion_rmse: float | None = None
    challenger_rmse: float | None = None


def judge(
    challenger: Model,
    champion: Champion | None,
    took_over: float,
    ledger: Ledger,
    trigger: str,
    *,
    frozen: bool,
    needs_approval: bool,
    outgrown: bool,
) -> Verdict:
    """A challenger wins if it beat the champion on lab results that it was not tuned on.

    A tie is enough if the inputs have `outgrown` the champion's checks, and not the challenger's.
    """
    if champion is None:
        return Verdict(Outcome.PROMOTED, "there was no champion")
    ours, theirs = _paired_errors(challenger, champion, took_over, ledger)
    wins = Outcome.WAITING if needs_approval else Outcome.PROMOTED
    fewer = set(champion.inputs) - set(challenger.settings.inputs)
    if frozen:
        outcome, reason = Outcome.REJECTED, "the sensor is frozen"
    elif trigger == VOID:
        outcome, reason = Outcome.REJECTED, DISOWNED
    elif trigger == "settings" and fewer and beats(theirs, ours, margin=0.2, standard_errors=1):
        outcome, reason = (
            Outcome.WAITING,
            "it is clearly worse without the inputs that were removed",
        )
    elif trigger == "settings":
        outcome, reason = wins, "the champion was trained with other settings"
    elif trigger == "lab":
        outcome, reason = wins, "the champion was trained on lab results that no longer hold"
    elif len(ours) < FEWEST:
        outcome, reason = Outcome.REJECTED, "too few lab results to compare it on"
    elif beats(ours, theirs, margin=0.01, standard_errors=1):
        outcome, reason = wins, "it beat the champion"
    elif outgrown and not beats(theirs, ours, margin=0.1, standard_errors=1):
        outcome, reason = wins, TIED
    else:
        outcome, reason = Outcome.REJECTED, "it was not clearly better than the champion"
    if not len(ours):
        return Verdict(outcome, reason)
    return Verdict(outcome, reason, len(ours), rms(theirs), rms(ours))


def _paired_errors(
    challenger: Model, champion: Champion, took_over: float, ledger: Ledger
) -> tuple[Floats, Floats]:
    """The challenger's errors in its trial, and the champion's on the same lab results."""
    # What was published before the champion took over was another model's doing. There its own
    # trial stands in, or a replay of the results that it was not tuned on.
    own, trial = champion.model.trial, challenger.trial
    latest = champion.examples.sampled[-len(trial.sampled) :]
    latest = latest[np.logical_or.accumulate(latest > champion.model.tuned.until)]
    earlier = dict(zip(latest.tolist(), champion.blend.unseen(len(latest)).tolist(), strict=True))
    earlier |= dict(zip(own.sampled.tolist(), own.estimates.tolist(), strict=True))
    pairs = []
    for sampled, estimate in zip(trial.sampled, trial.estimates, strict=True):
        entry = ledger.find(sampled)
        if entry and entry.state in LEARNED:
            published = sampled > took_over and entry.estimate is not None
            rival = entry.estimate if published else earlier.get(sampled)
            if rival is not None:
                pairs.append((estimate, rival, entry.value))
    table = np.array(pairs, float).reshape(-1, 3)
    return table[:, 0] - table[:, 2], table[:, 1] - table[:, 2]


def reconsider(entries: list[LabEntry], previous: Blend) -> Verdict | None:
    """A rollback, if the previous champion would have done clearly better on these results."""
    sampled, _, values = lab_columns(entries)
    errors, learned = errors_of(entries), previous.examples.sampled
    replayed = previous.unseen(len(learned) - int(np.isin(learned, sampled).argmax()))
    by_time = dict(zip(learned[::-1], replayed[::-1], strict=False))
    rival = np.array([by_time.get(time, np.nan) for time in sampled]) - values
    if not beats(rival, errors, margin=0.2, standard_errors=2):
        return None
    reason = "it did clearly worse than the model before it would have"
    return Verdict(Outcome.ROLLED_BACK, reason, len(errors), rms(rival), rms(errors))
