"""`softsensor explain`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from softsensor.cli.live import Live
from softsensor.cli.options import config_argument, sensor_option
from softsensor.terminal import print_table, say

if TYPE_CHECKING:
    from softsensor.sensor.records import Estimates, LabEntry
    from softsensor.sensor.status import Explanation

MEANINGS = {
    "collecting": "There are too few lab results for a first model.",
    "plant_down": "The running condition says that the plant is down, or still settling.",
    "inputs_lost": "Too many of the inputs that matter are unusable. See `softsensor tags`.",
    "stream_silent": "No readings are arriving. Try `softsensor check`.",
    "unfamiliar": "{} is unlike anything in the training data, given the other inputs.",
    "recovering": "{} is back, but values that were filled in for it still weigh on the estimate.",
    "lab_overdue": "Lab results have stopped coming, so nothing checks the estimate.",
    "lab_suspect": "The latest lab result is mistyped, or a real excursion. See `softsensor labs`.",
    "lab_disagrees": "Recent lab results are further from the estimates than they used to be.",
    "losing_to_last_lab": "Lately, holding the last lab value has been more accurate.",
    "restarted": "The plant is back from a long stop, and lab results have yet to agree.",
    "limited": "The model's answer was outside the target's range, and was limited to it.",
    "missing": "{} had no reading, or a bad one, and was filled in.",
    "range": "{} was out of its range, and was filled in.",
    "spike": "{} jumped, and was filled in. A step that lasts is accepted.",
    "frozen": "{} has stopped moving, and was filled in.",
    "stale": "{} has stopped arriving, and was filled in.",
    "off": "{} was switched off with `softsensor tags`, and was filled in.",
}


@click.command()
@config_argument
@click.option("--at", metavar="TIME", help="By default, the latest estimate.")
@sensor_option
def explain(config_file: Path, at: str | None, sensor: str | None) -> None:
    """Take one estimate apart: what was published, and why."""
    from math import inf
    from time import time as now

    from softsensor.sensor import status
    from softsensor.sensor.records import LabState

    live = Live.choose(config_file, sensor)
    copy = live.engine
    asked = live.time(at) if at else inf
    found = status.explain(copy.snapshot(), copy.champion, asked)
    sent = live.store.published(found.time, asked)
    if len(sent):
        time, reasons = float(sent.times[-1]), sent.reasons[-1]
        _say_published(live, sent)
        if (asked if at else now()) > sent.valid_until[-1]:
            lapsed, when = (
                live.moment(sent.valid_until[-1]),
                f"at {live.moment(asked)}" if at else "now",
            )
            say(f"It lapsed at {lapsed}, so no estimate stands {when}.")
    else:
        time, reasons = found.time, ()
        say(f"There is no record of an estimate published for {live.moment(time)}.")
    since = found.last_lab.sampled if found.last_lab else -inf
    say("" if found.last_lab else "\nNo lab result was known then.")
    for lab in copy.lab_entries:
        doubted = lab.state is LabState.SUSPECT and lab.sampled > since and lab.used_from <= time
        if doubted or lab == found.last_lab:
            _say_lab(live, "Suspect" if doubted else "Last", lab, time)
    _say_inputs(found, reasons)
    if found.averaged or found.time != time:
        say(f"Old rows are merged, so these inputs are means, up to {live.moment(found.time)}.")


def _say_published(live: Live, sent: Estimates) -> None:
    from softsensor.offline.assessment import number
    from softsensor.offline.findings import interval
    from softsensor.sensor.records import Quality

    quality = Quality(int(sent.quality[-1]))
    what = "no number"
    if quality is not Quality.BAD:
        bounds = interval(sent.lower[-1], sent.upper[-1])
        what = f"{number(sent.estimate[-1])} (90% interval {bounds}), from model {sent.model[-1]}"
    say(f"{live.name} at {live.moment(sent.times[-1])}: {quality.name}, {what}")
    for reason in sent.reasons[-1]:
        word, _, tag = reason.partition(":")
        say(f"  {word}: {MEANINGS[word].format(tag)}")


def _say_lab(live: Live, kind: str, lab: LabEntry, time: float) -> None:
    from softsensor.durations import format_duration
    from softsensor.offline.assessment import number
    from softsensor.offline.findings import interval

    value, age = number(lab.value), format_duration(time - lab.sampled)
    say(f"{kind} lab result: {value}, sampled {age} earlier, at {live.moment(lab.sampled)}.")
    if lab.estimate is not None:
        side, bounds = "inside" if lab.covered else "OUTSIDE", interval(lab.lower, lab.upper)
        say(f"  The estimate then was {number(lab.estimate)}, and the result lay {side} {bounds}.")


def _say_inputs(found: Explanation, reasons: tuple[str, ...]) -> None:
    from softsensor.offline.assessment import number
    from softsensor.offline.findings import input_state

    say()
    print_table(
        ["Tag", "State", "Value used", "Typical", "Contribution"],
        (
            [
                each.tag,
                input_state(each.tag, each.fault, reasons),
                number(each.used, ".6g"),
                number(each.typical, ".6g"),
                number(each.contribution if found.model else None, "+.3g"),
            ]
            for each in sorted(found.inputs, key=lambda each: -abs(each.contribution))
        ),
    )
    if found.model:
        say(
            "\nA contribution is what the tag's recent values add to the estimate, against its "
            f"typical value,\nby model {found.model} as it is now."
        )
