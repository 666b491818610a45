"""Decodes each record once, and hands every sensor its part."""

from collections import defaultdict
from collections.abc import Sequence
from zoneinfo import ZoneInfo

import numpy as np

from softsensor.formats.messages.decode import LabDecoder, ReadingDecoder, Refusal
from softsensor.formats.messages.payloads import Record
from softsensor.formats.messages.presets import MessageFormat
from softsensor.sensor.alignment.merger import COLUMN, OFFSET
from softsensor.service.kafka.consumer import partition_of
from softsensor.service.pipeline import Pipeline


class _ReadingFeed:
    """The sensors that read one topic in one way."""

    def __init__(self, topic: str, lanes: list[Pipeline]) -> None:
        self.lanes, config = lanes, lanes[0].config
        own = [
            lane.sensor.settings.columns
            + (lane.config.target,) * (topic in lane.config.topics.labs)
            for lane in lanes
        ]
        tags = {tag: at for at, tag in enumerate(dict.fromkeys(tag for o in own for tag in o))}
        self._decoder = ReadingDecoder(config.format, list(tags), config.timezone)
        self._own_column = np.full((len(lanes), len(tags)), -1, np.int16)
        for columns, wanted in zip(self._own_column, own, strict=True):
            columns[[tags[tag] for tag in wanted]] = np.arange(len(wanted))

    def take(self, source: str, records: list[Record], now: float) -> dict[Pipeline, list[Refusal]]:
        table, refusals = self._decoder.decode(records, now)
        refused = {lane: list(refusals) for lane in self.lanes} if refusals else {}
        concerned, columns = [0], table[:, COLUMN].astype(np.intp)
        if len(self.lanes) > 1:
            present = np.flatnonzero(np.bincount(columns))
            concerned = np.flatnonzero((self._own_column[:, present] >= 0).any(axis=1)).tolist()
        for at in concerned:
            lane, part = self.lanes[at], table
            if len(self.lanes) > 1:
                own = self._own_column[at][columns]
                part = table[own >= 0]
                part[:, COLUMN] = own[own >= 0]
            if (first := lane.stream.offsets.get(source, 0)) > records[0].offset:
                part = part[part[:, OFFSET] >= first]
            if len(part) and not lane.broken and (more := lane.add_readings(source, part, now)):
                refused[lane] = refused.get(lane, []) + more
        return refused


class _LabFeed:
    def __init__(self, lanes: list[Pipeline]) -> None:
        self.lanes = lanes
        self._decoder = LabDecoder([lane.config.target for lane in lanes], lanes[0].config.timezone)

    def take(self, source: str, records: list[Record], now: float) -> dict[Pipeline, list[Refusal]]:
        results, refusals = self._decoder.decode(records, now)
        refused = {}
        for lane in self.lanes:
            target, first = lane.config.target, lane.stream.offsets.get(source, 0)
            own = [refusal for refusal in refusals if refusal.target in (None, target)]
            labs = [
                (lab, record.timestamp / 1e3, record.offset)
                for lab, record in results.get(target, ())
                if record.offset >= first
            ]
            refused[lane] = own + (lane.add_labs(labs) if labs and not lane.broken else [])
        return refused


class Router:
    def __init__(self, lanes: Sequence[Pipeline]) -> None:
        readings = defaultdict[tuple[str, MessageFormat, ZoneInfo | None], list[Pipeline]](list)
        labs = defaultdict[tuple[str, ZoneInfo | None], list[Pipeline]](list)
        for lane in lanes:
            config = lane.config
            for topic in set(config.topics.readings):
                readings[topic, config.format, config.timezone].append(lane)
            for topic in set(config.topics.labs) - set(config.topics.readings):
                labs[topic, config.timezone].append(lane)
        self._feeds: dict[str, list[_ReadingFeed | _LabFeed]] = defaultdict(list)
        for (topic, _, _), group in readings.items():
            self._feeds[topic].append(_ReadingFeed(topic, group))
        for (topic, _), group in labs.items():
            self._feeds[topic].append(_LabFeed(group))

    @property
    def topics(self) -> list[str]:
        return list(self._feeds)

    def lanes(self, source: str) -> list[Pipeline]:
        return [lane for feed in self._feeds[partition_of(source).topic] for lane in feed.lanes]

    def connect(self, source: str, end: int | None) -> int | None:
        """Tell the sensors of a partition. Returns the first offset that any of them needs."""
        topic, offsets = partition_of(source).topic, []
        for lane in self.lanes(source):
            (lane.readings if topic in lane.config.topics.readings else lane.labs).append(source)
            if end is not None and (offset := lane.stream.offsets.get(source, 0)) > end:
                lane.moved(source, offset, 0)  # the topic was made anew
            offsets.append(lane.stream.offsets.get(source, 0))
        return min(offsets) or None

    def moved(self, source: str, expected: int | None, found: int) -> None:
        for lane in self.lanes(source):
            lane.moved(source, expected, found)

    def take(self, source: str, records: list[Record], now: float) -> None:
        for feed in self._feeds[source.rpartition(":")[0]]:
            values = None
            for lane, refusals in feed.take(source, records, now).items():
                first = lane.stream.offsets.get(source, 0)
                if new := {
                    refusal.offset: refusal for refusal in refusals if refusal.offset >= first
                }:
                    values = values or {record.offset: record.value for record in records}
                    lane.reject(source, new.values(), values)
