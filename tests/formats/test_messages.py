import json
import math
import random
import re
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from pydantic import ValidationError

from softsensor.arrays import Rows
from softsensor.formats.messages.decode import LabDecoder, ReadingDecoder
from softsensor.formats.messages.encode import estimate_messages, reading_messages
from softsensor.formats.messages.payloads import MAX_BYTES, MAX_DEPTH, Rejection
from softsensor.formats.messages.presets import PRESETS, MessageFormat
from softsensor.formats.status_codes import UndeclaredScheme, is_good
from softsensor.sensor.alignment.merger import Merger
from softsensor.sensor.alignment.state import MergerState
from softsensor.sensor.records import BAD, Estimates, LabResult
from tests.sensor.gateways import Remembered

T = 1_767_225_600
ISO = "2026-01-01T00:00:00Z"
NOW = T + 86400
TAGS = ("A", "B")


def records(*values, key=None, stamp=NOW):
    return [
        SimpleNamespace(
            key=key,
            value=value
            if value is None or isinstance(value, bytes)
            else json.dumps(value).encode(),
            offset=offset,
            timestamp=stamp * 1000,
        )
        for offset, value in enumerate(values)
    ]


def listed(readings):
    columns = readings.times.tolist(), readings.columns.tolist(), readings.values.tolist()
    return [list(reading) for reading in zip(*columns, strict=True)]


def decode(layout, *values, timezone=None, **options):
    """The readings, as (seconds after T, tag, value), and the reasons for any rejections."""
    decoder = ReadingDecoder(MessageFormat.model_validate(layout), TAGS, timezone)
    table, refusals = decoder.decode(records(*values, **options), NOW)
    readings = [(round(t - T, 6), TAGS[c], v) for t, c, v in listed(table)]
    return readings, [refusal.reason for refusal in refusals]


def telegraf(quality, **fields):
    return {"name": "opcua", "fields": {"Quality": quality, **fields}, "timestamp": T}


def opcua(header=None, **payload):
    message = {"DataSetWriterId": 1, "Timestamp": ISO, "Payload": payload} | (header or {})
    return {"MessageType": "ua-data", "Messages": [message]}


def ignition(quality, value=2.5):
    return {"tagPath": "A", "value": value, "quality": quality, "timestamp": T * 1000}


def sparkplug(**metric):
    return {"timestamp": T * 1000, "metrics": [{"name": "A", **metric}], "seq": 1}


SHAPES = {
    "row": ("rows", {"time": T, "A": 1.5, "B": 2, "C": 3}, [(0, "A", 1.5), (0, "B", 2)]),
    "row with an offset": ("rows", {"time": "2026-01-01T08:00:01+08:00", "B": 1}, [(1, "B", 1)]),
    "list of rows": (
        "rows",
        [{"time": T + 1, "A": 2}, {"time": T, "A": 1}],
        [(0, "A", 1), (1, "A", 2)],
    ),
    "kepware": (
        {"preset": "kepware", "prefix": "U1."},
        {
            "timestamp": T * 1000 + 900,
            "values": [
                {"id": "U1.A", "v": "1.5", "t": T * 1000 + 100},
                {"id": "U1.B", "v": 7, "q": False, "t": T * 1000 + 200},
                {"id": "U1.A", "v": True, "q": True},
            ],
        },
        [(0.1, "A", 1.5), (0.2, "B", BAD), (0.9, "A", 1)],
    ),
    "telegraf": ("telegraf", telegraf("OK (0x0)", A=1.5), [(0, "A", 1.5)]),
    "telegraf batch": (
        "telegraf",
        {
            "metrics": [
                telegraf("The operation succeeded. StatusGood (0x0)", A=1),
                telegraf("Good, once. StatusBadNoCommunication (0x80310000)", B=2),
            ]
        },
        [(0, "A", 1), (0, "B", BAD)],
    ),
    "opcua data value": (
        "opcua",
        opcua(
            A={"Value": 1.5, "SourceTimestamp": "2026-01-01T00:00:00.1000000Z"},
            B={"StatusCode": 2**31},
        ),
        [(0, "B", BAD), (0.1, "A", 1.5)],
    ),
    "opcua statuses as objects": (
        "opcua",
        opcua(A={"Value": 1, "Status": {}}, B={"Value": 2, "Status": {"Code": 2**30}}),
        [(0, "A", 1), (0, "B", BAD)],
    ),
    "opcua variants": (
        "opcua",
        opcua(A={"Value": {"Type": 11, "Body": 1.5}}, B={"Type": 19, "Body": 2**31}),
        [(0, "A", 1.5), (0, "B", BAD)],
    ),
    "opcua raw": ("opcua", opcua(A=1.5), [(0, "A", 1.5)]),
    "opcua bad data set": ("opcua", opcua({"Status": 2**31}, A=1.5), [(0, "A", BAD)]),
    "opcua keep-alive": ("opcua", {"Messages": [{"MessageType": "ua-keepalive"}]}, []),
    "opcua metadata": ("opcua", {"MessageType": "ua-metadata", "MetaData": {"Fields": []}}, []),
    "umh": (
        {"preset": "umh", "prefix": "umh.v1.acme._historian."},
        {"value": 1.5, "timestamp_ms": T * 1000 + 100},
        [(0.1, "A", 1.5)],
    ),
    "sparkplug": ("sparkplug", sparkplug(timestamp=T * 1000 + 100, value=1.5), [(0.1, "A", 1.5)]),
    "sparkplug from protobuf": (
        "sparkplug",
        sparkplug(timestamp=str(T * 1000 + 100), doubleValue=1.5),
        [(0.1, "A", 1.5)],
    ),
    "sparkplug null": ("sparkplug", sparkplug(isNull=True), [(0, "A", BAD)]),
    "sparkplug bad": (
        "sparkplug",
        sparkplug(value=1, properties={"Quality": {"type": "Int32", "value": 0}}),
        [(0, "A", BAD)],
    ),
    "ignition": ("ignition", ignition("Good"), [(0, "A", 2.5)]),
    "ignition stale": ("ignition", ignition("Bad_Stale"), [(0, "A", BAD)]),
    "ignition code": ("ignition", ignition(0), [(0, "A", 2.5)]),
    "home-made": (
        {"items": "d.list", "tag": "n", "value": "x.v", "time": "at", "time_unit": "ns"},
        {"at": T * 10**9, "d": {"list": [{"n": "B", "x": {"v": 4}}]}},
        [(0, "B", 4)],
    ),
}


@pytest.mark.parametrize(("layout", "message", "readings"), SHAPES.values(), ids=SHAPES)
def test_each_source_is_read(layout, message, readings):
    assert decode(layout, message, key=b"umh.v1.acme._historian.A") == (readings, [])


@pytest.mark.parametrize(
    ("scheme", "good", "bad"),
    [
        ("opcua", [0, 0x00960000, "0"], [0x40000000, 0x80000000, -(2**31)]),
        ("opcda", [192, 216, "192"], [0, 24, 64, 88]),
        ("ignition", [0, 192, 203], [257, 516, 1073742080, -2147483136]),
        ("sparkplug", [192, 192.0], [0, 500, math.nan]),
    ],
)
def test_numeric_statuses_follow_the_declared_scheme(scheme, good, bad):
    assert all(is_good(code, scheme) for code in good)
    assert not any(is_good(code, scheme) for code in bad)


def test_a_scheme_is_never_guessed():
    with pytest.raises(UndeclaredScheme):
        is_good(192, None)
    layout = {"tag": "tagPath", "time": "timestamp", "time_unit": "ms", "quality": "quality"}
    assert decode(layout, ignition(192), ignition("GOOD")) == ([(0, "A", 2.5)], ["quality_codes"])


@pytest.mark.parametrize(
    "text",
    [
        '{"Name": "Bad"}',
        '"Bad Input"',
        '"I/O Timeout"',
        "NaN",
        "-Infinity",
        '"nan"',
        "1e999",
        "null",
        "[1]",
        "9" * 400,
    ],
    ids=lambda text: text[:12],
)
def test_something_else_where_a_number_belongs_loses_only_that_tag(text):
    message = f'{{"time": {T}, "A": {text}, "B": 2}}'.encode()
    assert decode("rows", message) == ([(0, "A", BAD), (0, "B", 2)], [])


def nested(depth):
    return f'{{"time": {T}, "A": 1, "x": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'.encode()


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (None, "empty"),
        (b"\xff\xfe\x00", "not_json"),
        (b'{"time": 1, "A"', "not_json"),
        (b"null", "wrong_shape"),
        (b"[1, 2]", "wrong_shape"),
        (b" " * MAX_BYTES + b"{}", "too_large"),
        (nested(MAX_DEPTH + 1), "too_deep"),
        (b"[" * 500_000, "too_deep"),
        ({"A": 1}, "bad_time"),
        ({"time": "yesterday", "A": 1}, "bad_time"),
        ({"time": True, "A": 1}, "bad_time"),
        ({"time": 0, "A": 1}, "impossible_time"),
        ({"time": T * 1000, "A": 1}, "impossible_time"),
        ({"time": "1970-01-01T00:00:00Z", "A": 1}, "impossible_time"),
        ({"time": "2099-01-01T00:00:00Z", "A": 1}, "impossible_time"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_message_is_rejected_with_its_reason(message, reason):
    assert decode("rows", message, {"time": T, "B": 2}) == ([(0, "B", 2)], [reason])


def test_the_nesting_limit_counts_only_real_nesting():
    assert (
        decode("rows", nested(MAX_DEPTH), {"time": T, "A": 1, "note": '\\"' + "[" * 200})[1] == []
    )


def test_a_bad_item_spoils_no_other():
    items = [{"id": "A", "v": 1, "t": 0}, 7, {"id": "B", "v": 2, "t": T * 1000}]
    readings, reasons = decode("kepware", {"values": items})
    assert readings == [(0, "B", 2)] and len(reasons) == 1


def test_unused_tags_are_skipped_without_a_look():
    others = [{"id": f"X{n}", "v": {}, "t": "junk"} for n in range(5000)]
    message = {"values": [*others, {"id": "A", "v": 1, "t": T * 1000}]}
    assert decode("kepware", message) == ([(0, "A", 1)], [])


def test_the_kafka_timestamp_tells_the_two_turns_of_the_autumn_hour_apart():
    berlin, first = ZoneInfo("Europe/Berlin"), datetime(2025, 10, 26, 0, 30, tzinfo=UTC).timestamp()
    for true in (first, first + 3600):
        message = {"time": "2025-10-26T02:30:00", "A": 1}
        assert decode("rows", message, timezone=berlin, stamp=true + 2)[0][0][0] == true - T


@pytest.mark.parametrize("preset", PRESETS)
def test_mangled_messages_never_raise_or_disturb_the_good_ones(preset):
    rng, layout = random.Random(0), MessageFormat.model_validate(preset)
    rows = Rows(T + np.arange(20.0), np.arange(40.0).reshape(20, 2))
    good = list(reading_messages(rows, TAGS, layout))
    junk = [
        None,
        True,
        -1,
        1e308,
        10**400,
        "",
        "\ud800",
        "0x",
        [],
        [[]],
        {},
        {"Code": []},
        "9" * 20,
    ]

    def mangle(tree):
        if rng.random() < 0.2:
            return rng.choice(junk)
        if isinstance(tree, dict):
            extra = dict.fromkeys(layout.quality[:1], rng.choice(junk))
            return extra | {k: mangle(v) for k, v in tree.items() if rng.random() < 0.9}
        return [mangle(item) for item in tree] if isinstance(tree, list) else tree

    mixed, kept = [], []
    for _, key, value in good:
        for _ in range(100):
            cut = bytearray(value[: rng.randrange(1, 2 * len(value))])
            cut[rng.randrange(len(cut))] = rng.randrange(256)
            mixed += [(key, bytes(cut)), (key, json.dumps(mangle(json.loads(value))).encode())]
        kept.append(len(mixed))
        mixed.append((key, value))
    batch = [
        SimpleNamespace(key=k, value=v, offset=n, timestamp=0) for n, (k, v) in enumerate(mixed)
    ]
    table, refusals = ReadingDecoder(layout, TAGS).decode(batch, NOW)
    assert len(refusals) > len(mixed) / 4 and not np.isnan(table.table).any()
    assert listed(table[np.isin(table.offsets, kept)]) == [
        [T + row, column, 2 * row + column] for row in range(20) for column in range(2)
    ]
    assert LabDecoder(TAGS).decode(batch, NOW)[1]


def test_lab_messages():
    results, refusals = LabDecoder(["SI"]).decode(
        records(
            {"time": ISO, "reported": "2026-01-01T01:00:00Z", "SI": 0.48},
            {"time": T, "SI": None},
            {"time": T, "SI": "<0.05"},
            {"time": T, "S": 0.1},
            {"time": T, "SI": "pending"},
            {"time": T, "reported": "2099-01-01T00:00:00Z", "SI": 1},
        ),
        NOW,
    )
    assert [lab.result for lab in results["SI"]] == [
        LabResult(T, T + 3600, 0.48),
        LabResult(T, math.inf, None),
        LabResult(T, math.inf, 0.05, censored=True, side="<"),
    ]
    assert [refusal.reason for refusal in refusals] == ["bad_value", "impossible_time"]


def test_a_bad_estimate_has_null_numbers():
    times, numbers = np.array([T, T + 0.5]), np.array([0.47, np.nan])
    quality, reasons = np.array([0, 2], np.uint8), [(), ("collecting",)]
    estimates = Estimates(
        times, times + 180, *[numbers] * 3, quality, reasons, [(), ()], np.array([7, 0])
    )
    good, bad = map(json.loads, estimate_messages("silicon", estimates))
    assert good == {
        "sensor": "silicon",
        "kind": "estimate",
        "time": ISO,
        "valid_until": "2026-01-01T00:03:00Z",
        **dict.fromkeys(("estimate", "lower", "upper"), 0.47),
        "quality": "good",
        "reasons": [],
        "notes": [],
        "model": 7,
    }
    assert [bad[key] for key in ("estimate", "lower", "upper", "model")] == [None] * 4
    assert (bad["quality"], bad["time"]) == ("bad", "2026-01-01T00:00:00.500000Z")


@pytest.mark.parametrize("layout", ["kepwear", {"tag": "a", "fields": "b"}, {"time_unit": "h"}])
def test_a_format_that_makes_no_sense_is_refused(layout):
    with pytest.raises(ValidationError):
        MessageFormat.model_validate(layout)


def test_the_manual_lists_every_preset_and_reason_and_its_examples_are_read():
    manual = (Path(__file__).parents[2] / "docs/reference/messages.md").read_text()
    assert all(f"| `{reason}` |" in manual for reason in Rejection)
    for preset in PRESETS:
        example = re.search(rf"^\| `{preset}` \| .*?`(\{{.*?\}})` \|", manual, re.MULTILINE)[1]
        layout, batch = (
            MessageFormat.model_validate(preset),
            records(example.encode(), key=b"TI101"),
        )
        tags = [tag for tag in ReadingDecoder(layout, ()).tag_names(batch) if "TI101" in tag]
        table, refusals = ReadingDecoder(layout, tags).decode(batch, NOW)
        assert not refusals and table.values.tolist() == [81.4] and 0 <= table.times[0] - T < 1


AUTUMN = datetime(2025, 10, 26, tzinfo=UTC).timestamp()
"""Berlin's clocks show 02:00 now, and again an hour later."""
BERLIN = ZoneInfo("Europe/Berlin")


def in_berlin(time):
    return datetime.fromtimestamp(time, BERLIN).replace(tzinfo=None).isoformat()


@pytest.mark.parametrize("period", [60, 1800, 3600])
@pytest.mark.parametrize("by_tag", [False, True])
@pytest.mark.parametrize("delay", [2, 2400, 50 * 86400])
def test_the_order_of_readings_tells_the_two_turns_of_the_autumn_hour_apart(period, by_tag, delay):
    decoder = ReadingDecoder(MessageFormat.model_validate("rows"), TAGS, BERLIN)
    merger = Merger(
        MergerState.after(AUTUMN - 7200, TAGS), period if by_tag else None, None, Remembered(2)
    )
    merger.expect_rows_every(period)
    for time in AUTUMN + np.arange(period - 7200, 4 * 3600, period):
        for tags in TAGS if by_tag else ["AB"]:
            message = {"time": in_berlin(time)} | dict.fromkeys(tags, 1)
            readings, _ = decoder.decode(records(message, stamp=time + delay), NOW)
            readings = merger.unfold("a", readings)
            assert set(readings.times) == {time}
            merger.add("a", readings, NOW)


@pytest.mark.parametrize("spacing", [1200, 3600, 7200, 8 * 3600])
@pytest.mark.parametrize("sample", [1800, 5400])
@pytest.mark.parametrize("reported", [False, True])
@pytest.mark.parametrize("backfill", [False, True])
def test_the_labs_routine_tells_the_two_turns_of_the_autumn_hour_apart(
    spacing, sample, reported, backfill
):
    decoder = LabDecoder(["SI"], BERLIN)
    for time in AUTUMN + sample + spacing * np.arange(-8, 8):
        message = {"time": in_berlin(time), "SI": 1}
        message |= {"reported": in_berlin(time + 3600)} if reported else {}
        for _ in range(1 + (spacing > 3600)):  # the second is a correction
            batch = records(message, stamp=NOW if backfill else time + 3600)
            (lab,) = decoder.decode(batch, NOW)[0]["SI"]
            assert lab.result.sampled == time
            assert lab.result.known == (time + 3600 if reported else math.inf)
