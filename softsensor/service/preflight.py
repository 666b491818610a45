"""`softsensor check`: a configuration, tried against its files, topics and Ray before it is served.

It writes to none of them. A sample of live messages is decoded, and compared with the history.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from softsensor.arrays import Floats, Rows, typical_gap
from softsensor.cluster.evaluators import open_workers
from softsensor.durations import format_duration
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Config, Kafka, SensorConfig
from softsensor.formats.exports.plant_data import PlantData
from softsensor.formats.messages.decode import LabDecoder, ReadingDecoder, Refusal
from softsensor.formats.messages.payloads import Record, Rejected, Rejection, load
from softsensor.formats.messages.presets import PRESETS, MessageFormat
from softsensor.formats.times import format_time, zone_clash
from softsensor.formats.wording import nearest
from softsensor.sensor.alignment.readings import Readings
from softsensor.sensor.records import LabState
from softsensor.sensor.settings import MIN_LAB_RESULTS, SensorSettings
from softsensor.sensor.starting import with_history
from softsensor.sensor.words import is_number, is_text
from softsensor.service.kafka.clients import list_topics, reach
from softsensor.service.kafka.consumer import Consumer, partition_of
from softsensor.service.limits import Limits
from softsensor.service.state.startup import choose_grid, is_outdated, read_history, resumed
from softsensor.service.state.store import open_store

SAMPLE = 10_000
"""Messages taken from each end of a partition."""
SAMPLE_BYTES = 128 * 2**20
PATIENCE = 20.0
Samples = dict[str, list[Record]]
"""By topic:partition."""

HOUR = 3600.0
SHIFTS = np.arange(-26 * 4, 26 * 4 + 1) * 900.0
"""Every difference that two time zones can have."""


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    level: Level
    text: str


def check(
    config: Config,
    names: Sequence[str],
    listen: float,
    workers: Callable[[str], AbstractContextManager[object]] = open_workers,
) -> Iterator[tuple[str, Finding]]:
    """Each finding, with what it is about. New messages are waited for `listen` seconds."""
    histories: dict[str, PlantData | None] = {}
    for name in names:
        try:
            histories[name], text = _files(config, name)
            yield name, Finding(Level.OK, text)
        except SoftSensorError as error:
            yield name, Finding(Level.PROBLEM, str(error))
    try:
        yield from _topics(config, names, histories, listen)
    except SoftSensorError as error:
        yield "Kafka", Finding(Level.PROBLEM, str(error))
    try:
        with workers(config.ray):
            pass
        yield "Ray", Finding(Level.OK, f"{config.ray} can be used for retraining")
    except SoftSensorError as error:
        yield "Ray", Finding(Level.PROBLEM, str(error))


def _files(config: Config, name: str) -> tuple[PlantData | None, str]:
    folder = next(path for path in (config.state, *config.state.parents) if path.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise SoftSensorError(f"cannot keep state in {config.state}; make it a writable folder")
    own, stored = config.sensors[name], open_store(config, name).load()
    if stored and not is_outdated(own, stored):
        resumed(own, stored, name)
        if stored.snapshot.models and not (own.history and own.history.exists()):
            return None, "it will resume from its checkpoint"
    history = read_history(own)
    if history is None:
        choose_grid(own, stored.stream.grid if stored else None)
        return None, "with no history, it collects lab results until it can train"
    sensor = with_history(history.settings, history.rows, history.labs)
    results = sum(entry.state is LabState.ACCEPTED for entry in sensor.lab_entries)
    text = f"its history has {len(history.rows):,} rows and {results:,} usable lab results"
    if results < MIN_LAB_RESULTS:
        raise SoftSensorError(f"{text}, and {MIN_LAB_RESULTS} are needed; give it a longer one")
    return history, text


def _topics(
    config: Config, names: Sequence[str], histories: dict[str, PlantData | None], listen: float
) -> Iterator[tuple[str, Finding]]:
    kafka, _ = reach(config.kafka)
    known = list_topics(kafka)
    yield "Kafka", Finding(Level.OK, f"{', '.join(kafka.brokers)} answers")
    sensors = {name: config.sensors[name] for name in names}
    read = {topic for s in sensors.values() for topic in s.topics.readings + s.topics.labs} & known
    samples: Samples = defaultdict(list)
    if read:
        _sample(kafka, read, samples, listen=None)
        _sample(kafka, read, samples, listen)
    for name, sensor in sensors.items():
        found = list(_missing(sensor, known))
        history = histories.get(name)
        settings = history.settings if history else sensor.settings
        if set(sensor.topics.readings) & known:
            found += _diagnose_readings(sensor, settings, history, samples, time.time())
        if (set(sensor.topics.labs) - set(sensor.topics.readings)) & known:
            found += _diagnose_labs(sensor, history, samples, time.time())
        yield from ((name, finding) for finding in found)


def _missing(sensor: SensorConfig, known: set[str]) -> Iterator[Finding]:
    topics = sensor.topics
    for topic in dict.fromkeys(topics.readings + topics.labs):
        if topic not in known:
            advice = nearest(topic, sorted(known)) if known else "the broker shows no topics"
            yield Finding(Level.PROBLEM, f"there is no topic {topic}; {advice}")
    for topic in (topics.estimates, topics.dead_letters):
        if topic not in known:
            text = f"there is no topic {topic} yet; create it, unless the broker does on first use"
            yield Finding(Level.WARNING, text)
    if not topics.labs:
        text = "it has no lab topic, so it learns only from `softsensor labs CONFIG import`"
        yield Finding(Level.WARNING, text)


def _sample(kafka: Kafka, topics: Collection[str], samples: Samples, listen: float | None) -> None:
    """Add each partition's first messages, or with `listen` its last and those that come."""

    def start(source: str, end: int | None) -> int | None:
        if not (first := samples.get(source)):
            return None
        return max((end or 0) - len(first), first[-1].offset + 1)

    sizes, began = defaultdict[str, int](int), time.monotonic()
    with closing(Consumer(kafka, topics, start, lambda *_: None, Limits())) as consumer:
        while (waited := time.monotonic() - began) < PATIENCE + (listen or 0):
            for source, records in consumer.read(0.1).items():
                samples[source] += records
                sizes[source] += sum(len(record.value or b"") for record in records)
            share = SAMPLE_BYTES / (3 if listen is None else 1.5) / max(len(consumer.sources), 1)
            enough = {
                source
                for source, size in sizes.items()
                if size > share or (listen is None and len(samples[source]) >= SAMPLE)
            }
            consumer.pause(enough)
            if waited >= (listen or 0) and consumer.sources <= enough | consumer.ended.keys():
                return
    if unread := consumer.sources - sizes.keys() - consumer.ended.keys():
        topic = partition_of(min(unread)).topic
        raise SoftSensorError(f"nothing could be fetched from {topic}; check that it may be read")


def _of(samples: Samples, topics: Collection[str]) -> list[Record]:
    own = (records for source, records in samples.items() if source.rpartition(":")[0] in topics)
    return [record for records in own for record in records]


def _diagnose_readings(
    sensor: SensorConfig,
    settings: SensorSettings,
    history: PlantData | None,
    samples: Samples,
    now: float,
) -> Iterator[Finding]:
    """`settings` are the sensor's, with its inputs filled in."""
    topics, tags = " or ".join(sensor.topics.readings), settings.columns
    records = _of(samples, sensor.topics.readings)
    if not records:
        yield Finding(Level.PROBLEM, f"no message has come on {topics}")
        return
    decoder = ReadingDecoder(sensor.format, tags, sensor.timezone)
    readings, refusals = decoder.decode(records, now)
    seen = decoder.tag_names(records)
    if seen.isdisjoint(tags) and (other := _fitting_preset(sensor, tags, records, now)):
        text = f"the messages on {topics} have another shape; they read with `format: {other}`"
        yield Finding(Level.PROBLEM, text)
        return
    yield from _refused(refusals, len(records), topics, nothing_read=not len(readings))
    if seen or not refusals:
        for tag in tags:
            if tag not in seen:
                advice = _advice(tag, seen - set(tags))
                text = f"the tag {tag!r} is in none of {len(records):,} messages; {advice}"
                yield Finding(Level.PROBLEM, text)
    if not len(readings):
        return
    count = len(np.unique(readings.columns))
    yield Finding(Level.OK, f"{count} of its {len(tags)} tags arrive on {topics}")
    yield from _values(readings, tags, history)
    yield from _times(readings, history, now)


def _fitting_preset(
    sensor: SensorConfig, tags: tuple[str, ...], records: list[Record], now: float
) -> str | None:
    """The preset that reads the most of these messages, if it does better than the format set."""
    some = records[-200:]

    def merit(shape: MessageFormat) -> tuple[int, int]:
        wanted = ReadingDecoder(shape, tags).decode(some, now)[0]
        names = sorted(ReadingDecoder(shape, ()).tag_names(some))
        return len(wanted), len(ReadingDecoder(shape, names).decode(some, now)[0])

    merits = {name: merit(MessageFormat.model_validate(name)) for name in PRESETS}
    best = max(merits, key=merits.__getitem__)
    return best if merits[best] > merit(sensor.format) else None


def _refused(
    refusals: list[Refusal], total: int, topics: str, *, nothing_read: bool
) -> Iterator[Finding]:
    details = {refusal.reason: refusal.detail for refusal in refusals}
    for reason, count in Counter(refusal.reason for refusal in refusals).most_common():
        grave = nothing_read or count > total / 10 or reason is Rejection.QUALITY_CODES
        yield Finding(
            Level.PROBLEM if grave else Level.WARNING,
            f"{count:,} of {total:,} messages on {topics} are rejected as {reason}: "
            f"{details[reason]}",
        )


def _advice(name: str, others: Iterable[str]) -> str:
    others = sorted(others)
    if longer := [other for other in others if other.endswith(name)]:
        prefix = min(longer, key=len).removesuffix(name)
        return f"did you mean {prefix + name!r}? The format's `prefix` can take off {prefix!r}"
    return nearest(name, others) if others else "no other name is in them either"


def _values(
    readings: Readings, tags: tuple[str, ...], history: PlantData | None
) -> Iterator[Finding]:
    for column in np.unique(readings.columns):
        values = _finite(readings.values[readings.columns == column])
        past = _finite(history.rows.values[:, column]) if history else np.empty(0)
        if is_text(past if len(past) else values):
            if len(values) and not len(past):
                yield Finding(Level.OK, f"{tags[column]!r} is text, so it is taken for a category")
            past = past[:0]
        else:
            values = values[is_number(values)]
        if not len(values):
            text = "a bad status or no number; check the format's `value` and `quality_codes`"
            yield Finding(Level.PROBLEM, f"every reading of {tags[column]!r} has {text}")
        elif len(past):
            (low, high), live = np.quantile(past, [0.001, 0.999]), np.median(values)
            if not 2 * low - high <= live <= 2 * high - low:
                yield Finding(
                    Level.WARNING,
                    f"{tags[column]!r} reads about {live:.4g}, but {low:.4g} to {high:.4g} in the "
                    "history; is it in other units?",
                )


def _finite(values: Floats) -> Floats:
    finite: Floats = values[np.isfinite(values)]
    return finite


def _times(readings: Readings, history: PlantData | None, now: float) -> Iterator[Finding]:
    shift = _shift(readings, history.rows) if history else None
    naive = bool(readings.zoned.mean() < 0.5)
    if history and (text := zone_clash("the history", history.zoned, "the readings", not naive)):
        if shift is not None:
            hours = (0 - shift if naive else shift) / HOUR
            text += f". Where the two overlap, the local times are UTC{hours:+g}"
        yield Finding(Level.PROBLEM, text)
    elif shift:
        way = "later" if shift > 0 else "earlier"
        yield Finding(
            Level.PROBLEM,
            f"the history has the same values as the topic, but {abs(shift) / HOUR:g} h {way}; "
            "check `timezone`",
        )
    elif shift is not None:
        yield Finding(Level.OK, "the history and the topic agree where they overlap")
    elif naive:
        text = "the readings' times have no zone, so neither will the estimates'; set `timezone`"
        yield Finding(Level.WARNING, text)
    latest, period = readings.times.argmax(), typical_gap(np.unique(readings.times)) or 0.0
    if not naive and now - readings.times[latest] > max(HOUR / 2, 3 * period):
        stamped = format_time(round(readings.times[latest]))
        sent = format_duration(now - readings.stamps[latest])
        text = f"the latest reading is of {stamped}, and reached Kafka {sent} ago"
        yield Finding(Level.WARNING, text)


def _shift(readings: Readings, history: Rows) -> float | None:
    """How much later the history has the topic's values, if they clearly match at some shift."""
    times = readings.times
    near = (times > history.times[0] + SHIFTS[0]) & (times < history.times[-1] + SHIFTS[-1])
    readings, misfits = readings[near & np.isfinite(readings.values)], []
    for column in np.unique(readings.columns)[:50]:
        own, past = readings[readings.columns == column], history.values[:, column]
        own, good = own[:: len(own) // 500 + 1], is_number(past)
        if good.any() and (spread := past[good].std()) > 0:
            shifted = own.times + SHIFTS[:, None]
            then = np.interp(shifted, history.times[good], past[good], left=np.nan, right=np.nan)
            misfits.append(np.minimum(np.abs(then - own.values) / spread, 1))
    misfit = np.hstack(misfits) if misfits else np.empty((len(SHIFTS), 0))
    matched = (~np.isnan(misfit)).sum(axis=1)
    if not (enough := matched >= 50).any():
        return None
    means = np.nansum(misfit[enough], axis=1) / matched[enough]
    clear = means.min() < min(0.1, np.median(means) / 3)
    return float(SHIFTS[enough][means.argmin()]) if clear else None


def _diagnose_labs(
    sensor: SensorConfig, history: PlantData | None, samples: Samples, now: float
) -> Iterator[Finding]:
    own = [topic for topic in sensor.topics.labs if topic not in sensor.topics.readings]
    topics, records, target = " or ".join(own), _of(samples, own), sensor.target
    if not records:
        yield Finding(Level.WARNING, f"no lab result has come on {topics} yet")
        return
    results, refusals = LabDecoder([target], sensor.timezone).decode(records, now)
    yield from _refused(refusals, len(records), topics, nothing_read=not results)
    if labs := results.get(target):
        yield Finding(Level.OK, f"{len(labs):,} lab results of {target!r} were read from {topics}")
        if history and (text := zone_clash("the history", history.zoned, topics, labs[-1].zoned)):
            yield Finding(Level.PROBLEM, text)
    elif len(refusals) < len(records):
        names: set[str] = set()
        for record in records:
            with suppress(Rejected):
                names.update(message if type(message := load(record.value)) is dict else ())
        others = sorted(names - {"time", "reported"})
        advice = nearest(target, others) if others else "they hold nothing but times"
        yield Finding(Level.PROBLEM, f"no message on {topics} has {target!r}; {advice}")
