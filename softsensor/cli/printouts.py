"""What `models`, `labs`, `tags`, `explain`, `report` and `audit` print about a sensor."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import inf
from pathlib import Path
from time import time as now

import numpy as np

from softsensor.cli.files import present
from softsensor.cli.live_sensor import Live
from softsensor.cli.options import check_outputs
from softsensor.durations import format_duration
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import load_config
from softsensor.formats.times import RESOLUTION, format_time
from softsensor.offline.assessment import number
from softsensor.offline.findings import decision_table, describe_run, ranked_tags, tag_table
from softsensor.offline.report import Report
from softsensor.offline.result import Result, assess, champion_of
from softsensor.sensor.inputs.rescaling import in_force
from softsensor.sensor.records import Estimates, Fault, LabEntry, LabState, Quality, Reason
from softsensor.sensor.status import Explanation, explain
from softsensor.sensor.words import is_word
from softsensor.service.state.audit import lab_text, lab_value
from softsensor.terminal import print_table, say

RECENT_DECISIONS = 20
DOUBTED = (LabState.SUSPECT, LabState.PROVISIONAL)
ADVICE = {
    LabState.SUSPECT: "Check each suspect result, then `accept` or `withdraw` its time.",
    LabState.PROVISIONAL: "The provisional results are a real change or a fault in the lab, and "
    "later results will tell which. If you know, `withdraw` each wrong one, or `accept` one, which "
    "accepts the whole run.",
}
MEANINGS = {
    "collecting": "There are too few lab results for a first model.",
    "plant_down": "The running condition says that the plant is down, or still settling.",
    "inputs_lost": "Too many of the inputs that matter are unusable. See `softsensor tags`.",
    "stream_silent": "No readings are arriving. Try `softsensor check`.",
    "unfamiliar": "{} has a value that the model has not learned, or not beside the other inputs.",
    "recovering": "{} is back, but values that were filled in for it still weigh on the estimate.",
    "lab_overdue": "Lab results have stopped coming, so nothing checks the estimate.",
    "lab_suspect": "The latest lab result is mistyped, or a real excursion. See `softsensor labs`.",
    "lab_provisional": "Several lab results are far off, and not settled. See `softsensor labs`.",
    "lab_disagrees": "Recent lab results are further from the estimates than they used to be.",
    "losing_to_last_lab": "Lately, holding the last lab value has been more accurate.",
    "restarted": "The plant is back from a long stop, and lab results have yet to agree.",
    "no_past": "The model looks further back than the rows go.",
    "beyond_lab_range": "The estimate is outside the range of the lab results that were learned.",
    "wide_interval": "The interval is far wider than usual.",
    "limited": "The model's answer was outside the target's range, and was limited to it.",
    "clearing": "The estimate was uncertain a few rows ago, and stays so until that has passed.",
    "missing": "{} had no reading, or a bad one, and was filled in.",
    "range": "{} was out of its range, and was filled in.",
    "spike": "{} jumped, and was filled in. A step that lasts is accepted.",
    "frozen": "{} has stopped moving, and was filled in.",
    "stale": "{} has stopped arriving, and was filled in.",
    "off": "{} was switched off with `softsensor tags`, and was filled in.",
}


def show_each(config_file: Path, name: str | None, show: Callable[[Live], None]) -> None:
    """Shows the sensor that is named, or else all. One that cannot be shown hides no other."""
    config = load_config(config_file)
    if name is not None or len(config.sensors) == 1:
        show(Live(config, config.choose(name)))
        return
    failed = []
    for each in config.sensors:
        say(f"== {each}")
        try:
            show(Live(config, each))
        except SoftSensorError as error:
            failed.append(each)
            say(str(error))
        say()
    if failed:
        raise SoftSensorError(f"could not show {', '.join(failed)}")


def list_models(live: Live) -> None:
    sensor = live.engine
    status = sensor.status()
    frozen = " It is frozen, so it learns from no lab result." if status.frozen else ""
    if status.model:
        since = live.moment(status.model_time)
        say(f"Model {status.model} is the champion, since {since}.{frozen}\n")
    else:
        say(f"There is no model yet. Lab results so far: {status.lab_results:,}.\n")
    roles = {status.waiting: "waits for approval", status.model: "champion"}
    print_table(
        ["Model", "Role", "Lab results", "Sampled from", "To"],
        (
            [
                str(version),
                roles.get(version, ""),
                f"{model.lab_results:,}",
                *map(live.moment, model.window),
            ]
            for version, model in sorted(sensor.models.items())
        ),
    )
    latest = live.store.decisions()[-RECENT_DECISIONS:]
    say("\nThe latest decisions:\n")
    header, rows = decision_table(latest)
    timed = ([live.moment(d.time), *row[1:]] for d, row in zip(latest, rows, strict=True))
    print_table(header, timed, unbroken=True)


def show_model(live: Live, version: int | None) -> None:
    sensor = live.engine
    version = version or champion_of(sensor).model.version
    model = sensor.models.get(version)
    log = [decision for decision in live.store.decisions() if decision.model == version]
    if not log and model is None:
        kept = ", ".join(map(str, sorted(sensor.models))) or "none"
        raise SoftSensorError(f"there is no model {version}; the kept versions are: {kept}")
    say(f"Model {version} of {live.name}{'' if model else ', no longer kept'}")
    for made in log[:1]:
        window = " to ".join(map(live.moment, made.window or ()))
        say(f"Trained with seed {made.seed} on {made.lab_results:,} lab results, sampled {window}.")
        for name, value in (made.settings or {}).items():
            say(f"  {name}: {value}")
    for decision in log:
        outcome = decision.outcome.replace("_", " ")
        say(f"{live.moment(decision.time)} {outcome} ({decision.trigger}): {decision.reason}.")
        if decision.compared:
            say(
                f"  RMSE {number(decision.challenger_rmse)} against the champion's "
                f"{number(decision.champion_rmse)}, on {decision.compared:,} unseen lab results."
            )
    if model:
        say()
        print_table(*tag_table(model))


def list_labs(live: Live, last: int) -> None:
    entries = live.engine.lab_entries
    counts = Counter(entry.state for entry in entries)
    waiting = live.checkpoint.snapshot.state.waiting_labs
    if not (entries or waiting):
        say(f"{live.name} has no lab results yet.")
        return
    shown = [entry for entry in entries[:-last] if entry.state in DOUBTED]
    print_table(
        ["Sampled", "Known", "Value", "State", "Estimate", "90% interval"],
        (
            [
                live.moment(entry.sampled),
                live.moment(round(entry.known)),
                lab_value(entry),
                entry.state,
                number(entry.estimate),
                _interval(entry.lower, entry.upper),
            ]
            for entry in shown + entries[-last:]
        ),
        unbroken=True,
    )
    for lab in waiting[-last:]:
        say(f"Not yet reached by the readings: {live.moment(lab.sampled)}, {lab_text(lab)}")
    say("\nIn the ledger: " + ", ".join(f"{n:,} {state}" for state, n in counts.items()) + ".")
    for state, advice in ADVICE.items():
        if state in counts:
            say(advice)


def list_audit(live: Live) -> None:
    """One line for each change, whatever a user wrote in it."""
    changes, zone = live.store.audit(), live.checkpoint.stream.zone
    for each in changes:
        what = f"{each.subject}: {each.before} -> {each.after}"
        cells = format_time(int(each.time), True, zone), each.user, each.action, what
        say(
            ("  ".join(cells) + f"  Reason: {each.reason}" * bool(each.reason)).replace("\n", "\\n")
        )
    if not changes:
        say(f"No change to {live.name} is on record.")


def list_tags(live: Live) -> None:
    sensor = live.engine
    status, champion, state = sensor.status(), sensor.champion, live.checkpoint.snapshot.state
    if status.time is None:
        raise SoftSensorError(f"{live.name} has had no readings yet; try `softsensor check`")
    found = dict(ranked_tags(champion.model)) if champion else {}
    values = dict(zip(sensor.settings.inputs, sensor.history_rows.values[-1], strict=True))
    rows, notes = [], []
    for tag, fault in status.faults.items():
        drift, moved = status.drift.get(tag), in_force(state.inputs.rescalings, tag, inf)
        rows.append(
            [
                tag,
                _input_state(tag, fault, status.reasons + status.notes),
                _reading(values[tag] * moved.scale + moved.offset),
                number(drift, ".2f") + (" alarm" if drift is not None and drift >= 1 else ""),
                f"{found[tag].importance:.1%}" if tag in found else "-",
            ]
        )
        if tag not in state.wanted:
            still = "but the champion still uses it" if tag in found else "and is no longer used"
            notes.append(f"{tag} has left the settings, {still}.")
        elif champion and tag not in found:
            notes.append(f"{tag} is in the settings, but the champion does not use it yet.")
        if (moved.scale, moved.offset) != (1, 0):
            notes.append(
                f"{tag} is rescaled: since {live.moment(moved.since)}, it is taken to read "
                f"{moved.scale:.4g} times its old value {moved.offset:+.4g}."
            )
    if (stop := state.inputs.running.false_stop) and stop[1] == inf:
        notes.append(
            f"Since {live.moment(stop[0])}, `running` says that the plant is down, but the lab "
            "shows it at work. Stops will be missed until you correct that condition."
        )
    if unused := [tag for tag in values if tag not in status.faults]:
        notes.append(f"No longer used, but still recorded: {', '.join(unused)}.")
    say(f"As of {live.moment(status.time)}. Drift alarms at 1.\n")
    print_table(["Tag", "State", "Value used", "Drift", "Importance"], rows)
    if notes:
        say("\n" + "\n".join(notes))


def explain_estimate(live: Live, at: str | None) -> None:
    copy = live.engine
    asked = live.time(at) + RESOLUTION if at else inf
    found = explain(copy.snapshot(), copy.champion, asked)
    sent = live.store.published(found.time, asked)
    if len(sent):
        time, reasons = float(sent.times[-1]), sent.reasons[-1] + sent.notes[-1]
        _say_published(live, sent)
        if (live.time(at) if at else now()) > sent.valid_until[-1]:
            when = f"at {live.moment(live.time(at))}" if at else "now"
            say(f"It lapsed at {live.moment(sent.valid_until[-1])}, so no estimate stands {when}.")
    else:
        time, reasons = found.time, ()
        say(f"There is no record of an estimate published for {live.moment(time)}.")
    since = found.last_lab.sampled if found.last_lab else -inf
    say("" if found.last_lab else "\nNo lab result was known then.")
    for lab in copy.lab_entries:
        doubted = lab.state in DOUBTED and lab.sampled > since and lab.used_from <= time
        if doubted or lab == found.last_lab:
            _say_lab(live, lab.state.capitalize() if doubted else "Last", lab, time)
    _say_inputs(found, reasons)
    if found.averaged or found.time != time:
        say(f"Old rows are merged, so these inputs are means, up to {live.moment(found.time)}.")


def _say_published(live: Live, sent: Estimates) -> None:
    quality = Quality(int(sent.quality[-1]))
    what = "no number"
    if quality is not Quality.BAD:
        bounds = _interval(sent.lower[-1], sent.upper[-1])
        what = f"{number(sent.estimate[-1])} (90% interval {bounds}), from model {sent.model[-1]}"
    say(f"{live.name} at {live.moment(sent.times[-1])}: {quality.name}, {what}")
    for reason in sent.reasons[-1]:
        word, _, tag = reason.partition(":")
        say(f"  {word}: {MEANINGS[word].format(tag)}")
    for note in sent.notes[-1]:
        word, _, tag = note.partition(":")
        say(f"  {word}, of little effect: {MEANINGS[word].format(tag)}")


def _say_lab(live: Live, kind: str, lab: LabEntry, time: float) -> None:
    value, age = lab.side + number(lab.value), format_duration(time - lab.sampled)
    say(f"{kind} lab result: {value}, sampled {age} earlier, at {live.moment(lab.sampled)}.")
    if lab.estimate is not None:
        side, bounds = "inside" if lab.covered else "OUTSIDE", _interval(lab.lower, lab.upper)
        say(f"  The estimate then was {number(lab.estimate)}, and the result lay {side} {bounds}.")


def _say_inputs(found: Explanation, reasons: tuple[str, ...]) -> None:
    say()
    print_table(
        ["Tag", "State", "Value used", "Typical", "Contribution"],
        (
            [
                each.tag,
                _input_state(each.tag, each.fault, reasons),
                _reading(each.used),
                _reading(each.typical),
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


def report_published(
    live: Live, config_file: Path, since: float, out: Path | None, tolerances: tuple[float, ...]
) -> None:
    out = out or Path(f"{live.name}-report.html")
    check_outputs([out], [config_file, live.configured.history, live.configured.labs])
    if out.resolve().parent == live.config.state.resolve() and out.suffix != ".html":
        raise SoftSensorError(f"{out} could harm the service's state; give another --out")
    copy = live.engine
    model, latest = champion_of(copy).model, copy.time or 0.0
    estimates = live.store.published(latest - since, latest)
    if not len(estimates):
        raise SoftSensorError(f"{live.name} has published no estimates yet")
    made = [d for d in live.store.decisions() if d.time >= estimates.times[0]]
    # The baselines get a result no sooner than the sensor did, as when it was imported late.
    entries = [replace(entry, known=entry.used_from) for entry in copy.lab_entries]
    summary = describe_run("Published", estimates, made, live.zoned)
    if entries and entries[0].sampled > estimates.times[0]:
        summary += f"\nThe ledger's lab results go back only to {live.moment(entries[0].sampled)}."
    found = Report(
        f"{live.name}, as published",
        summary,
        estimates,
        assess(copy, estimates, copy.history_rows, entries, tolerances),
        model,
        ["PLS is replayed on the rows that the sensor remembers, which are coarser with age."],
        decisions=made,
        zoned=live.zoned,
    )
    present(Result(live.name, found), out)


def _input_state(tag: str, fault: Fault, reasons: tuple[str, ...]) -> str:
    if fault:
        return f"{fault.name.lower()}, filled in"
    return Reason.UNFAMILIAR if f"{Reason.UNFAMILIAR}:{tag}" in reasons else "ok"


def _reading(value: float) -> str:
    """Of a word, only its code is stored."""
    return "(text)" if is_word(np.array(value)) else number(value, ".6g")


def _interval(lower: float | None, upper: float | None) -> str:
    return "-" if lower is None else f"{number(lower)} to {number(upper)}"
