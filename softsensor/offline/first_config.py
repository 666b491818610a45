"""A commented configuration, written from what an export shows."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from softsensor.durations import format_duration
from softsensor.formats.config.schema import Address, SensorName
from softsensor.formats.exports.plant_data import PlantData
from softsensor.formats.tables.settings import FileSettings
from softsensor.offline.survey import fallen_silent, likely_stop, suspects
from softsensor.sensor.settings import MIN_LAB_RESULTS, Settings


class Names(Settings):
    sensor: SensorName
    broker: Address


@dataclass(frozen=True)
class Question:
    """Something that only the user can decide, and the line that settles it."""

    text: str
    example: str


def default_name(target: str) -> str:
    """A sensor's name made from its target's, which may be in any script."""
    return re.sub("[^a-z0-9]+", "_", target.lower())[:64].strip("_") or "quality"


def first_config(
    data: PlantData,
    names: Names,
    folder: Path,
    history: Path,
    labs: Path | None,
    file: FileSettings,
) -> tuple[str, list[str]]:
    """The configuration of one sensor, for a file in `folder`, and what the user must decide."""
    settings, name = data.settings, names.sensor
    doubtful = fallen_silent(data) | suspects(data)
    kept = [tag for tag in settings.inputs if tag not in doubtful] or settings.inputs
    if data.conventions.sentinels:
        file = file.model_copy(update={"missing": data.conventions.sentinels})
    given = {
        "history": data.timed and _beside(history, folder),
        "labs": labs and _beside(labs, folder),
        "file": file.model_dump(mode="json", exclude_defaults=True),
        "timezone": settings.timezone and settings.timezone.key,
        "lab_delay": None if settings.lab_delay is None else _exactly(settings.lab_delay),
        "period": settings.period and _exactly(settings.period),
    }
    questions = list(_questions(data, _scalar(_beside(history, folder))))
    sensor = [f"target: {_scalar(settings.target)}", "inputs:"]
    for tag in settings.inputs:
        if tag in doubtful:
            sensor += _comment(f"Suspect: {doubtful[tag]}.", "  ")
        sensor.append(f"  {'' if tag in kept else '# '}- {_scalar(tag)}")
    sensor += [f"{key}: {_scalar(value)}" for key, value in given.items() if value]
    sensor += [
        "topics:",
        "  readings: plant.readings",
        "  labs: plant.labs",
        f"  estimates: plant.{name if name not in ('readings', 'labs') else name + '.estimates'}",
    ]
    for question in questions:
        sensor += ["", *_comment(question.text), f"# {question.example}"]
    lines = [
        *(line for note in data.notes for line in _comment(note)),
        "#",
        "# Every setting is in docs/reference/configuration.md. `softsensor check` tries them out.",
        "",
        "kafka:",
        f"  brokers: {_scalar([names.broker])}",
        "  # client: {security_protocol: SASL_SSL, sasl_mechanism: PLAIN, sasl_plain_username: me,",
        '  #          sasl_plain_password: "${KAFKA_PASSWORD}"}',
        "state: state  # models, lab results and checkpoints",
        "metrics: 127.0.0.1:9464",
        "ray: local",
        "sensors:",
        f"  {_scalar(name)}:",
        *(f"    {line}".rstrip() for line in sensor),
    ]
    asked = [
        f"{tag} is suspect{'' if tag in kept else ', and was left out'}: {reason}."
        for tag, reason in doubtful.items()
    ]
    asked += [f"{question.text} ({question.example})" for question in questions]
    return "\n".join(lines) + "\n", asked


def _questions(data: PlantData, history: str) -> Iterator[Question]:
    settings = data.settings
    if not data.timed:
        yield Question(
            "The table has no times, so the service cannot learn from it, and will collect lab "
            "results until it can train. If its rows are evenly spaced, set `period` and use it.",
            f"history: {history}",
        )
    elif not data.zoned:
        yield Question(
            "The file's times carry no time zone. Say which one they are in, before they meet "
            "messages whose times do.",
            "timezone: Europe/Berlin",
        )
    if (results := len({lab.sampled for lab in data.labs})) < MIN_LAB_RESULTS:
        yield Question(
            f"A first model needs {MIN_LAB_RESULTS} lab results, and there are {results}. Export a "
            "longer time, or leave `history` and `labs` out, and the service will collect its own.",
            "history: longer.csv",
        )
    if not data.reported and settings.lab_delay is None:
        yield Question(
            "The file doesn't say when lab results were reported. Set the lab delay, from sampling "
            "to result; without it, the history counts as known at once, which flatters.",
            "lab_delay: 2h",
        )
    if stop := likely_stop(data):
        yield Question(
            f"{stop.tag} is near zero in {stop.share:.1%} of the rows. If the plant was down then, "
            "set the running condition, so that stops are neither learned from nor estimated.",
            f"running: {{tag: {_scalar(stop.tag)}, above: {stop.above:g}, settle: 30min}}",
        )
    else:
        yield Question(
            "No stop shows in the file. If the plant does stop, set the running condition.",
            "running: {tag: FEED_FLOW, above: 10, settle: 30min}",
        )
    yield Question(
        "Set `topics` and the brokers to the plant's. Readings are expected as whole rows of JSON; "
        "for kepware, telegraf, opcua, umh, sparkplug or ignition, name the format.",
        "format: kepware",
    )
    if settings.period is None:
        spacing = np.diff(data.rows.times) if data.timed and len(data.rows) > 1 else [60.0]
        yield Question(
            "Readings that come tag by tag need a period to be gathered on.",
            f"period: {format_duration(float(np.median(spacing)))}",
        )


def _exactly(seconds: float) -> str:
    units = (("d", 86400), ("h", 3600), ("min", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds % size == 0), ("s", 1))
    return np.format_float_positional(seconds / size, trim="-") + unit


def _beside(path: Path, folder: Path) -> str:
    """A path that goes along with the configuration if it lies under its folder."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _scalar(value: object) -> str:
    """A value as YAML on one line, safe inside brackets too, and safe from the environment."""
    style = None if not isinstance(value, str) or value.isprintable() else '"'
    text = yaml.safe_dump(
        [value], default_flow_style=True, default_style=style, allow_unicode=True, width=1 << 30
    )
    return re.sub(r"\$\{\w+\}", r"$\g<0>", text.strip()[1:-1])


def _comment(text: str, indent: str = "") -> list[str]:
    plain = "".join(letter if letter.isprintable() else " " for letter in text)
    return [f"{indent}# {line}" for line in textwrap.wrap(plain, 90, break_on_hyphens=False)]
