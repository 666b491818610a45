"""A wide or long table, taken apart into one series for each tag."""

import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from softsensor.arrays import Bools, Floats, Ints
from softsensor.formats.exports.roles import When, find_roles
from softsensor.formats.status_codes import UndeclaredScheme, is_good
from softsensor.formats.tables.columns import Columns, folded, matching
from softsensor.formats.tables.dates import (
    MIDNIGHT,
    Stamps,
    in_utc,
    read_stamps,
    stamps_from_numbers,
    without_strays,
)
from softsensor.formats.tables.numbers import distinct, find_sentinels, readings_of
from softsensor.formats.tables.source import Source
from softsensor.formats.wording import count, nearest, some
from softsensor.sensor.records import BAD
from softsensor.sensor.words import is_text, word_code

_SUMMARY = (
    r"(?i)^\W*(grand |sub)?(totals?|sum|average|avg|mean|median|min|max|count|std)(imum|dev)?\W*$"
)


@dataclass(frozen=True)
class Series:
    """One tag's cells, oldest first as far as the file is in order."""

    column: int
    rows: Ints  # in the table
    times: Floats
    values: Floats  # a number, a word's code, SILENT or BAD


class Export:
    """The tags in one file."""

    def __init__(self, source: Source, zone: ZoneInfo | None, only_labs: bool = False) -> None:
        self.source, self._zone, self.only_labs = source, zone, only_labs
        self.sentinels: tuple[float, ...] = ()
        self.words: dict[float, str] = {}  # by code, in the tags that have been read
        self.columns = Columns(source)
        self.roles = find_roles(self.columns, only_labs)
        self.timed = bool(self.roles.time)
        self.time_name = " and ".join(repr(self.columns.names[i]) for i in self.roles.time)
        self.zoned = self.timed and zone is not None
        self._whens: dict[When, tuple[Ints, Floats]] = {}
        if self.roles.tag is None:
            self._tags = np.zeros(len(self.columns.lines), np.int64)
            self.names = [self.columns.names[column] for column in self.roles.values]
        else:
            self.names, self._tags = self._spellings_joined(self.roles.tag)
        self.rows, self.times = self.when(self.roles.time)

    def _spellings_joined(self, column: int) -> tuple[list[str], Ints]:
        """The tags, and each row's. A rare spelling, such as `Si.` among `SI`, is a slip."""
        names, which = distinct(self.columns.cells[column])
        counts, meant = np.bincount(which), np.arange(len(names))
        usual: dict[str, int] = {}
        for tag in np.argsort(-counts, stable=True):
            commonest = usual.setdefault(folded(names[tag]).rstrip("."), tag)
            if counts[tag] < counts[commonest] / 5:
                meant[tag] = commonest
                self.source.note(f"read the tag {names[tag]!r} as {names[commonest]!r}")
        kept, position = np.unique(meant, return_inverse=True)
        return [names[tag] for tag in kept], position[which]

    def read(
        self, names: Sequence[str], target: str | None = None, coded: Collection[str] = ()
    ) -> dict[str, Series]:
        """Some tags' series, with sentinels as BAD. Qualities are left to `screened`.

        Tags that hold text, and the `coded` ones, are categories.
        """
        series = (
            self._read_wide(names, target) if self.roles.tag is None else self._read_long(names)
        )
        cells = {(tag.column, *tag.rows[:1]) for tag in series.values()}
        if len(cells) < len(names) and all(len(tag.rows) for tag in series.values()):
            raise self.source.error(f"one tag stands twice among {some(list(names), 30)}")
        numeric = {
            name: tag
            for name, tag in series.items()
            if name == target or not self._read_as_category(name, tag, name in coded)
        }
        sentinels = self.source.file.missing
        if sentinels is None:
            sentinels = self._sentinels(numeric)
            if sentinels:
                self.source.note(
                    f"read {some([f'{value:.10g}' for value in sentinels])} as a bad reading; if "
                    f"it is a real one, {self.source.advice('missing', '[]')}"
                )
        self.sentinels = sentinels
        for tag in series.values() if self.source.file.missing else numeric.values():
            for sentinel in sentinels:  # also once it has been through float32
                tag.values[np.isclose(tag.values, sentinel, rtol=1e-7, atol=0)] = BAD
        return series

    def _read_as_category(self, name: str, tag: Series, coded: bool) -> bool:
        """If the tag is one, put its words' codes in the place of BAD."""
        unread = np.flatnonzero(tag.values == BAD)
        if not len(unread) or tag.column in self.roles.places:
            return coded
        words, which = distinct(self.columns.cells[tag.column].take(tag.rows[unread]))
        codes, earlier = np.array(list(map(word_code, words))), self.source.earlier
        past = earlier.values.get(name, codes[:0]) if earlier else codes[:0]
        if not (coded or is_text(np.concatenate([codes[which], tag.values, past]))):
            return False
        tag.values[unread] = codes[which]
        self.words |= {
            code: word for code, word in zip(codes.tolist(), words, strict=True) if code != BAD
        }
        return True

    def _sentinels(self, series: dict[str, Series]) -> tuple[float, ...]:
        earlier = self.source.earlier.values if self.source.earlier else {}
        found = find_sentinels(
            np.append(earlier[name], tag.values) if name in earlier else tag.values
            for name, tag in series.items()
        )
        return tuple(sorted({*found, *self.source.conventions.sentinels}))

    def _read_wide(self, names: Sequence[str], target: str | None) -> dict[str, Series]:
        found = [self.columns.find(name) for name in names]
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            numbers = list(threads.map(self.columns.numbers, found))
        series = {}
        for name, column, values in zip(names, found, numbers, strict=True):
            when = self.roles.values.get(column, self.roles.time)
            if name == target and self.roles.sampled:
                when = self.roles.sampled
            rows, times = self.when(when)
            as_written = len(rows) == len(values) and not rows[:1].any()
            series[name] = Series(column, rows, times, values if as_written else values[rows])
        return series

    def _read_long(self, names: Sequence[str]) -> dict[str, Series]:
        (column,) = self.roles.values
        values = self.columns.numbers(column)
        order = np.argsort(self._tags[self.rows], stable=True)
        edges = np.searchsorted(self._tags[self.rows][order], np.arange(len(self.names) + 1))
        positions, series = {name: i for i, name in enumerate(self.names)}, {}
        for name in names:
            found = [positions[name]] if name in positions else matching(name, self.names)
            # A table that continues others may well hold no reading of some tag.
            if len(found) > 1 or not (found or self.source.earlier):
                problem = f"has no tag {name!r}; {nearest(name, self.names)}"
                raise self.source.error_with_notes(problem)
            own = order[edges[found[0]] : edges[found[0] + 1]] if found else order[:0]
            series[name] = Series(column, self.rows[own], self.times[own], values[self.rows[own]])
        return series

    def screened(self, series: dict[str, Series]) -> dict[str, Series]:
        """The series with BAD where their own quality, or else their row's, isn't good."""
        verdicts: dict[int, Bools] = {}
        screened = dict(series)
        for name, tag in series.items():
            if (column := self.roles.qualities.get(tag.column, self.row_status)) is None:
                continue
            if column not in verdicts:
                words, which = distinct(self.columns.cells[column])
                good = np.ones(len(words), bool)
                sharing = [tag] if self.roles.tag is None else series.values()
                # The target's statuses may be a lab's, which mean nothing here.
                for word in np.unique(which[np.concatenate([t.rows for t in sharing])]):
                    good[word] = self.is_good(words[word], column)
                if not good.all():
                    bad = some([words[word] for word in np.flatnonzero(~good)])
                    self.source.note(f"read values whose quality is {bad} as bad")
                verdicts[column] = good[which]
            screened[name] = replace(
                tag, values=np.where(verdicts[column][tag.rows], tag.values, BAD)
            )
        return screened

    @cached_property
    def row_status(self) -> int | None:
        """The column of readings' qualities. A wide table's may be the lab's, or the plant's."""
        column, file = self.roles.status, self.source.file
        if column is None or self.roles.tag is not None or file.quality_codes:
            return column
        words = [folded(word) for word in distinct(self.columns.cells[column])[0]]
        telling = ("good", "bad", *map(folded, file.good), *(() if "" in words else ("ok", "true")))
        return column if any(word.startswith(telling) for word in words) else None

    def is_good(self, word: str, column: int) -> bool:
        file, word = self.source.file, folded(word)
        try:
            return word in map(folded, file.good) or is_good(word, file.quality_codes)
        except UndeclaredScheme:
            raise self.source.error(
                f"the column {self.columns.names[column]!r} holds quality codes such as {word}, "
                "which mean opposite things in different systems; "
                f"{self.source.advice('quality_codes', 'opcua|opcda|ignition|sparkplug')}"
            ) from None

    def stamps(self, when: When) -> Stamps:
        """Each row's time as it is written."""
        columns, source = self.columns, self.source
        cells = columns.cells[when[0]]
        if len(when) == 2:
            date, clock = (columns.cells[column].cast(pa.string()) for column in when)
            date = pc.replace_substring_regex(date, MIDNIGHT, "")
            cells = pc.binary_join_element_wise(date, clock, " ")
        stamps = None
        if len(when) == 1 and columns.share(when[0], readings_of) > 0.5:
            stamps = stamps_from_numbers(columns.numbers(when[0]), source)
        stamps = stamps or read_stamps(cells, source, columns.lines)
        utc = any(re.search(r"(?<![a-z])utc(?! ?[a-z+-])", folded(columns.names[i])) for i in when)
        writable = (stamps.seconds > -2.3e9) & (stamps.seconds < 9e9)  # the years 1897 to 2255
        return Stamps(np.where(writable, stamps.seconds, np.nan), stamps.zoned | utc)

    def when(self, when: When) -> tuple[Ints, Floats]:
        """The rows that have this time, and the times."""
        if when not in self._whens:
            self._whens[when] = self._timed_rows(when) if when else self._numbered_rows()
        return self._whens[when]

    def _timed_rows(self, when: When) -> tuple[Ints, Floats]:
        stamps, lines = self.stamps(when), self.columns.lines
        undated = np.isnan(stamps.seconds)
        self._account_for(undated, when)
        rows = np.flatnonzero(~undated)
        if np.sign(np.diff(stamps.seconds[rows])).sum() < 0:
            rows = rows[::-1]
        self.zoned |= bool(stamps.zoned[rows].any())
        seconds = without_strays(stamps.seconds[rows], self.source, lines[rows])
        stamps = Stamps(seconds, stamps.zoned[rows])
        times = in_utc(stamps, self._zone, self._tags[rows], self.source, lines[rows])
        return rows[~np.isnan(times)], times[~np.isnan(times)]

    def _account_for(self, undated: Bools, when: When) -> None:
        """Rows without a time are footers or slips. Many of them mean that times were misread."""
        if not undated.any():
            return
        # A time that serves only some columns is blank wherever they are.
        sole = set(self.roles.values.values()) == {when} and when == self.roles.time
        filled = (
            self.columns.filled_rows if sole else np.asarray(self.columns.cells[when[0]].is_valid())
        )
        lost, dated = np.flatnonzero(undated & filled), np.flatnonzero(~undated)
        if not len(lost) and len(dated):
            return
        first = lost[0] if len(lost) else 0
        text = " ".join(str(self.columns.cells[column][first].as_py() or "") for column in when)
        if not len(dated) or len(lost) > max(20, len(dated) / 20) or len(lost) > len(dated):
            raise self.source.error(
                f"{text[:80]!r} is not a time, like {count(len(lost) - 1, 'other cell')} in "
                f"{self.columns.names[when[0]]!r}; write them as 2026-03-01 08:00 or, if that is "
                f"the wrong column, {self.source.advice('time', 'COLUMN')}",
                self.columns.lines[first],
            )
        self.source.note(
            f"left out {count(len(lost), 'row')} with no time, the first on line "
            f"{self.columns.lines[first]} ({text[:80]!r})"
        )

    def _numbered_rows(self) -> tuple[Ints, Floats]:
        """With no times to tell data from footers, their words have to."""
        keep = self.columns.filled_rows.copy()
        tail = np.flatnonzero(keep)[-20:]
        cells = [column.take(tail).cast(pa.string()).to_pylist() for column in self.columns.cells]
        for row, *words in reversed(list(zip(tail, *cells, strict=True))):
            words = list(filter(None, words))
            if any(map(readings_of, words)) and not any(re.match(_SUMMARY, w) for w in words):
                break
            keep[row] = False
            self.source.note(f"left out line {self.columns.lines[row]}, a footer")
        return np.flatnonzero(keep), np.arange(keep.sum(), dtype=float)
