"""What a model found, and what became of its challengers, as text for a terminal or a page."""

from collections import Counter
from collections.abc import Sequence
from math import isnan

import pandas as pd

from softsensor.durations import format_duration
from softsensor.formats.exports.plant_data import PlantData
from softsensor.formats.times import format_time
from softsensor.models.dynamic.importance import TagEffect
from softsensor.offline.assessment import Table, number
from softsensor.offline.survey import suspects
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.records import Decision, Estimates

NEGLIGIBLE = 0.01
"""Below this share of the importance, a tag's sign and dead time are only noise."""


def ranked_tags(model: Model) -> list[tuple[str, TagEffect]]:
    """The inputs, most important first."""
    tags = zip(model.settings.inputs, model.tuned.effects, strict=True)
    return sorted(tags, key=lambda pair: -pair[1].importance)


def tag_frame(model: Model) -> pd.DataFrame:
    """What the model found about each input, most important first."""
    tags, effects = zip(*ranked_tags(model), strict=True)
    frame = pd.DataFrame(effects, pd.Index(tags, name="tag"))
    times = {name: pd.to_timedelta(frame[name], unit="s") for name in ("dead_time", "span")}
    return frame.assign(**times) if model.timed else frame.drop(columns=list(times))


def tag_table(model: Model) -> Table:
    header = ["Tag", "Importance", "Sign", "Gain", "Dead time", "Span"][: 6 if model.timed else 4]
    floor = min(NEGLIGIBLE, 0.25 / len(model.settings.inputs))
    rows = []
    for tag, found in ranked_tags(model):
        sign = "raises" if found.gain > 0 else "lowers" if found.gain < 0 else "-"
        times = format_duration(found.dead_time), format_duration(found.span)
        gain = "-" if isnan(found.gain) else f"{found.gain:+.3g}"
        details = [sign, gain, *times] if found.importance >= floor else ["-"] * 4
        rows.append([tag, f"{found.importance:.1%}", *details][: len(header)])
    return Table(header, rows)


def decision_table(decisions: Sequence[Decision], zoned: bool = True) -> Table:
    return Table(
        ["Time", "Model", "Trigger", "Outcome", "RMSE", "Champion's", "Why"],
        [
            [
                format_time(decision.time, zoned),
                number(decision.model, "d"),
                decision.trigger,
                decision.outcome.replace("_", " "),
                number(decision.challenger_rmse),
                number(decision.champion_rmse),
                decision.reason,
            ]
            for decision in decisions
        ],
    )


def describe_run(
    verb: str, estimates: Estimates, decisions: Sequence[Decision], zoned: bool = True
) -> str:
    first, last = (format_time(time, zoned) for time in estimates.times[[0, -1]])
    counts = Counter(d.outcome.replace("_", " ") for d in decisions if d.trigger != "first")
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
    return f"{verb} {len(estimates):,} rows, {first} to {last}.\nRetrainings: {outcomes or 'none'}."


def flattering_inputs(data: PlantData) -> list[str]:
    """A warning for each input that a live sensor would probably not have."""
    return [
        f"Warning: {tag} may flatter these figures: {why}. Leave it out of `inputs` in a --config."
        for tag, why in suspects(data).items()
    ]
