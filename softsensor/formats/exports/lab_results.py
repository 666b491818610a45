"""The target's series in a file, read as lab results."""

import re
from collections import Counter
from contextlib import suppress
from enum import IntEnum
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from softsensor.arrays import Bools, Floats, Ints
from softsensor.durations import format_duration
from softsensor.formats.exports.series import Export, Series
from softsensor.formats.status_codes import lab_value
from softsensor.formats.tables.columns import folded
from softsensor.formats.tables.dates import DAY, latest_in_utc
from softsensor.formats.tables.numbers import AmbiguousNumber, distinct, read_number, readings_of
from softsensor.formats.times import SET_TIMEZONE
from softsensor.formats.wording import count, nearest, some
from softsensor.sensor.records import LabResult
from softsensor.sensor.settings import SensorSettings

# "Failed" is not here: a lab says it of a true result that is off specification.
_WITHDRAWS = re.compile(
    "bad|reject|cancel|void|invalid|withdr|delet|retract|uncertain|questionable|error|false"
    "|作废|取消|无效"
)
_NOT_FINAL = re.compile("pending|supersed|replaced|progress|incomplete|待")


class Word(IntEnum):
    RESULT = 0
    WITHDRAWAL = 1
    NOTHING = 2


def lab_results(
    export: Export, tag: Series, settings: SensorSettings, timed: bool
) -> tuple[list[LabResult], bool]:
    """The results in the order they became known, and whether the file says when that was."""
    here = ~np.isnan(tag.values)
    word = lab_statuses(export, tag, here)
    here = (here | (word == Word.WITHDRAWAL)) & (word != Word.NOTHING)
    here &= at_the_sample_point(export, tag.rows, here)
    rows, sampled, values = tag.rows[here], tag.times[here], tag.values[here]
    withdrawn = word[here] == Word.WITHDRAWAL
    sides = np.where(withdrawn, "", _read_limits(export, tag.column, rows, values))
    censored = sides != ""
    known, reported = _known(export, rows, sampled, settings) if timed else (sampled, False)

    usable = np.flatnonzero(np.isfinite(values) | withdrawn)
    # Of the words on one sample that became known together, the file's last counts.
    order = usable[np.lexsort((sampled[usable], known[usable]))]
    last = np.append((np.diff(sampled[order]) != 0) | (np.diff(known[order]) != 0), True)
    order = order[last[: len(order)]]
    for number, what in (
        (len(values) - len(usable), "found no number for {}"),
        (len(usable) - len(order), "left out {} that a later line repeats or corrects"),
        (censored[order].sum(), "read {} such as <0.05 as detection limits"),
        (withdrawn[order].sum(), "read {} as withdrawn"),
    ):
        if number:
            export.source.note(what.format(count(number, "lab result")))
    if (values[order] == 0).sum() > len(order) / 2:
        export.source.note(
            "most lab results are 0; where that means no sample, leave the cell blank"
        )
    results = np.where(withdrawn, None, values)
    fields = (field[order].tolist() for field in (sampled, known, results, censored, sides))
    return list(map(LabResult, *fields)), reported


def lab_statuses(export: Export, tag: Series, filled: Bools) -> Ints:
    """What each row's status makes of it."""
    column = export.roles.qualities.get(tag.column, export.roles.status)
    in_rows = export.roles.tag is None and not export.only_labs
    if in_rows and column is not None and column == export.roles.status != export.row_status:
        # Filled where there is no result, it is about something else.
        column = (
            None if len(export.columns.cells[column].drop_null()) > 2 * filled.sum() else column
        )
    if column is None:
        return np.zeros(len(tag.rows), np.int64)
    statuses, which = distinct(export.columns.cells[column].take(tag.rows))
    from_historian = "good" in map(folded, statuses)

    def word(status: str) -> Word:
        plain, file = folded(status), export.source.file
        if plain in map(folded, file.good):
            return Word.RESULT
        if plain in map(folded, file.withdrawn) or _WITHDRAWS.search(plain):
            return Word.WITHDRAWAL
        if from_historian or readings_of(status) or "0x" in plain:
            return Word.RESULT if export.is_good(status, column) else Word.NOTHING
        return Word.NOTHING if _NOT_FINAL.search(plain) else Word.RESULT

    words = np.array([word(status) for status in statuses], dtype=np.int64)
    for kind, verb in ((Word.RESULT, "used"), (Word.NOTHING, "left out")):
        seen = Counter(statuses[i] for i in which[filled & (words[which] == kind)])
        if listed := [f"{status} ({number:,})" for status, number in seen.items() if status]:
            export.source.note(f"{verb} the lab results whose status is {some(listed)}")
    # Beside a blank, a historian's bad quality is about the row's other cells.
    blank = ~filled & (from_historian or in_rows)
    return np.where(blank, Word.NOTHING, words[which])


def at_the_sample_point(export: Export, rows: Ints, filled: Bools) -> Bools:
    columns, chosen = export.columns, export.source.file.sample_point
    texts = [i for i, cells in enumerate(columns.cells) if pa.types.is_string(cells.type)]
    seen = []
    for column in dict.fromkeys(export.roles.places + (texts if chosen else [])):
        places, which = distinct(columns.cells[column].take(rows))
        present = [places[i] for i in np.unique(which[filled]) if places[i]]
        if chosen and folded(chosen) in map(folded, present):
            return np.array([folded(place) == folded(chosen) for place in places])[which]
        if not chosen and len(set(map(folded, present))) > 1:
            raise export.source.error(
                f"its lab results differ in {columns.names[column]!r}: {some(present)}; "
                f"{export.source.advice('sample_point', 'NAME')}"
            )
        seen += present if column in export.roles.places else []
    if chosen and seen:
        raise export.source.error(f"has no lab results from {chosen!r}; {nearest(chosen, seen)}")
    return filled


def _read_limits(export: Export, column: int, rows: Ints, values: Floats) -> NDArray[np.str_]:
    """Puts the limits of cells such as `<0.05` into `values`, and gives their sides."""
    sides = np.full(len(rows), "")
    odd = np.flatnonzero(np.isinf(values))
    cells, which = distinct(export.columns.cells[column].take(rows[odd]))
    limits, signs = np.full(len(cells), np.inf), np.full(len(cells), "")
    for i, cell in enumerate(cells):
        sign, digits = re.split(r"(?=[-\w.,])|$", folded(cell), maxsplit=1)
        try:
            number = read_number(digits, export.columns.mark(column))
        except AmbiguousNumber:
            raise export.columns.ambiguous(column, digits) from None
        with suppress(ValueError):
            limit, is_limit, signs[i] = lab_value(f"{sign}{number}")
            limits[i] = limit if is_limit else np.inf
    values[odd], sides[odd] = limits[which], signs[which]
    return sides


def _known(
    export: Export, rows: Ints, sampled: Floats, settings: SensorSettings
) -> tuple[Floats, bool]:
    """When each result was reported, or else its sampling time plus the lab's delay."""
    source, told = export.source, np.zeros(len(rows), bool)
    reported = sampled
    if export.roles.reported and export.timed:
        reported = reported_times(export, rows, settings.timezone)
        told = reported >= sampled
        if told.any():
            source.note(
                f"took reported times from {export.columns.names[export.roles.reported[0]]!r}"
            )
        elif len(rows):
            source.note("its reported times are all blank, or before the sampling times")
    if told.any() and source.conventions.lab_delay is None:
        source.conventions.lab_delay = float(np.median((reported - sampled)[told]))
    delay = (
        (source.conventions.lab_delay or 0.0) if settings.lab_delay is None else settings.lab_delay
    )
    if told.any() and not told.all():
        source.note(
            f"took {count((~told).sum(), 'lab result')} with no reported time, or one before the "
            f"sample, as {format_duration(delay)} late"
        )
    return np.where(told, reported, sampled + delay), bool(told.any())


def reported_times(export: Export, rows: Ints, zone: ZoneInfo | None) -> Floats:
    stamps = export.stamps(export.roles.reported)
    seconds, zoned = stamps.seconds[rows], stamps.zoned[rows]
    dated = ~np.isnan(seconds)
    if zone is None and (zoned[dated] != export.zoned).any():
        raise export.source.error(f"only some of its times have a zone; {SET_TIMEZONE}")
    conventions = export.source.conventions
    if conventions.reported_by_day is None and dated.any():
        has_clock = (export.stamps(export.roles.time).seconds % DAY > 0).any()
        conventions.reported_by_day = bool(has_clock and not (seconds[dated] % DAY).any())
    if conventions.reported_by_day:
        seconds = seconds + DAY  # only the day is given, so the result is certain only after it
    if zone is not None:
        seconds[dated & ~zoned] = latest_in_utc(seconds[dated & ~zoned], zone)
    return seconds
