"""Decodes each record once, and hands every sensor its part."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from zoneinfo import ZoneInfo

import numpy as np

from softsensor.formats.messages.decode import LabDecoder, ReadingDecoder, Refusal
from softsensor.formats.messages.payloads import Record
from softsensor.formats.messages.presets import MessageFormat
from softsensor.service.kafka.consumer import partition_of
from softsensor.service.pipeline import Pipeline

Refused = Iterator[tuple[Pipeline, list[Refusal]]]
"""The messages that each sensor cannot use."""


class _ReadingFeed:
    """The sensors that read one topic in one way."""

    def __init__(
        self, topic: str, pipelines: list[Pipeline], decoder: type[ReadingDecoder]
    ) -> None:
        self.pipelines, config = pipelines, pipelines[0].config
        own = [
            each.engine.settings.columns
            + (each.config.target,) * (topic in each.config.topics.labs)
            for each in pipelines
        ]
        tags = {tag: at for at, tag in enumerate(dict.fromkeys(tag for o in own for tag in o))}
        self._decoder = decoder(config.format, list(tags), config.timezone)
        self._own_column = np.full((len(pipelines), len(tags)), -1, np.int16)
        for columns, wanted in zip(self._own_column, own, strict=True):
            columns[[tags[tag] for tag in wanted]] = np.arange(len(wanted))

    def take(self, source: str, records: list[Record], now: float) -> Refused:
        readings, refusals = self._decoder.decode(records, now)
        concerned, columns, shared = {0}, readings.columns, len(self.pipelines) > 1
        if shared:
            present = self._own_column[:, np.flatnonzero(np.bincount(columns))] >= 0
            concerned = set(np.flatnonzero(present.any(axis=1)).tolist())
        for at in range(len(self.pipelines)) if refusals else sorted(concerned):
            pipeline, more = self.pipelines[at], None
            if at in concerned:
                own = readings.in_columns(self._own_column[at][columns]) if shared else readings
                if (first := pipeline.offset(source)) > records[0].offset:
                    own = own[own.offsets >= first]
                more = pipeline.take_readings(source, own, now) if len(own) else None
            yield pipeline, refusals + (more or [])


class _LabFeed:
    def __init__(self, pipelines: list[Pipeline]) -> None:
        self.pipelines, targets = pipelines, [each.config.target for each in pipelines]
        self._decoder = LabDecoder(targets, pipelines[0].config.timezone)
        for target, pipeline in zip(targets, pipelines, strict=True):
            for entry in pipeline.engine.lab_entries[-2:]:
                self._decoder.routines[target].choose([entry.sampled], [entry.known])

    def take(self, source: str, records: list[Record], now: float) -> Refused:
        results, refusals = self._decoder.decode(records, now)
        for pipeline in self.pipelines:
            target, first = pipeline.config.target, pipeline.offset(source)
            own = [refusal for refusal in refusals if refusal.target in (None, target)]
            labs = [lab for lab in results.get(target, ()) if lab.offset >= first]
            yield pipeline, own + ((pipeline.take_labs(labs) or []) if labs else [])


class Router:
    def __init__(self, pipelines: Sequence[Pipeline], decoder: type[ReadingDecoder]) -> None:
        readings = defaultdict[tuple[str, MessageFormat, ZoneInfo | None], list[Pipeline]](list)
        labs = defaultdict[tuple[str, ZoneInfo | None], list[Pipeline]](list)
        for pipeline in pipelines:
            config = pipeline.config
            for topic in set(config.topics.readings):
                readings[topic, config.format, config.timezone].append(pipeline)
            for topic in set(config.topics.labs) - set(config.topics.readings):
                labs[topic, config.timezone].append(pipeline)
        self._feeds: dict[str, list[_ReadingFeed | _LabFeed]] = defaultdict(list)
        for (topic, _, _), group in readings.items():
            self._feeds[topic].append(_ReadingFeed(topic, group, decoder))
        for (topic, _), group in labs.items():
            self._feeds[topic].append(_LabFeed(group))

    @property
    def topics(self) -> list[str]:
        return list(self._feeds)

    def connect(self, source: str, end: int | None) -> int | None:
        """Tell the sensors of a partition. Returns the first offset that any of them needs."""
        for pipeline in (readers := self._readers(source)):
            pipeline.connect(source, end)
        return min(pipeline.offset(source) for pipeline in readers) or None

    def moved(self, source: str, expected: int | None, found: int) -> None:
        for pipeline in self._readers(source):
            pipeline.moved(source, expected, found)

    def take(self, source: str, records: list[Record], now: float) -> None:
        for feed in self._feeds[source.rpartition(":")[0]]:
            for pipeline, refusals in feed.take(source, records, now):
                if new := {r.offset: r for r in refusals if r.offset >= pipeline.offset(source)}:
                    pipeline.reject(source, new.values(), records)

    def _readers(self, source: str) -> list[Pipeline]:
        return [each for feed in self._feeds[partition_of(source).topic] for each in feed.pipelines]
