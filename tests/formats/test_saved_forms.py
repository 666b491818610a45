"""The same table, saved in every way, gives the same rows and lab results."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from tests.exports import TAGS, as_long, assert_reads_as, noted, plant, read, save, seconds

TABLE = plant()
CLEAN = TABLE.to_csv(index=False)
NAMES, BODY = CLEAN.split("\n", 1)


def dated(form, **options):
    return TABLE.to_csv(index=False, date_format=form, **options)


def timed(times, name="time"):
    return TABLE.assign(time=times).rename(columns={"time": name})


def in_two_columns(date, clock):
    parts = {"Date": TABLE.time.dt.strftime(date), "Time": TABLE.time.dt.strftime(clock)}
    return pd.concat([pd.DataFrame(parts), TABLE.iloc[:, 1:]], axis=1)


def grouped(marks, delimiter):
    text = TABLE.iloc[:, 1:].map(lambda x: f"{x:,}".translate(marks), na_action="ignore")
    return TABLE.assign(**text).to_csv(index=False, sep=delimiter)


def binary(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(**sheets):
    def write(buffer):
        with pd.ExcelWriter(buffer) as writer:
            for name, table in sheets.items():
                table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)

    return binary(write)


def paired():
    """A time and a value for each tag, side by side, as a historian's Excel add-in gives them."""
    pairs = [TABLE[["time", tag]].dropna().reset_index(drop=True) for tag in [*TAGS, "SI"]]
    return pd.concat(pairs, axis=1)


LONG = as_long(TABLE)
FORMS = {
    "clean": lambda: CLEAN,
    "tabs": lambda: TABLE.to_csv(index=False, sep="\t"),
    "bars": lambda: TABLE.to_csv(index=False, sep="|"),
    "decimal commas": lambda: TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda: TABLE.to_csv(index=False, decimal=","),
    "thousands commas": lambda: grouped({}, ","),
    "thousands points": lambda: grouped(str.maketrans(",.", ".,"), ";"),
    "thousands spaces, true minus": lambda: grouped(str.maketrans(",.-", "\u202f,−"), ";"),
    "all quoted": lambda: TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces after commas": lambda: CLEAN.replace(",", ", "),
    "CRLF": lambda: CLEAN.replace("\n", "\r\n"),
    "CR": lambda: CLEAN.replace("\n", "\r"),
    "no last line end": lambda: CLEAN.rstrip(),
    "UTF-8 with a BOM": lambda: CLEAN.encode("utf-8-sig"),
    "UTF-16": lambda: TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "UTF-16 without a BOM": lambda: CLEAN.encode("utf-16-le"),
    "titles": lambda: f"Furnace 2\nExported,2026-03-01 10:00\nRows,96\n\n{CLEAN}",
    "a separator line": lambda: "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "units": lambda: f"{NAMES}\n,°C,bar,t/h,%\n{BODY}",
    "groups and units": lambda: f",Blast,Blast,Feed,Lab\n{NAMES}\nyyyy-mm-dd,°C,bar,t/h,%\n{BODY}",
    "descriptions above the names": lambda: f",Blast,Top,Wind,Silicon\n{CLEAN[4:]}",
    "the plant's status": lambda: TABLE.assign(Status=["Error", "Running"] * 48),
    "footers": lambda: f"{CLEAN}\nAverage,1087,2,9000,0.4\n96 rows exported\n,,,,\n",
    "two exports joined": lambda: TABLE[:50].to_csv(index=False) + TABLE[40:].to_csv(index=False),
    "short rows": lambda: CLEAN.replace(",\n", "\n"),
    "an empty last column": lambda: CLEAN.replace("\n", ",\n"),
    "remarks": lambda: TABLE.assign(remark=['valve, "stuck";\nfixed'] + [""] * 95),
    "newest first": lambda: TABLE[::-1],
    "shuffled": lambda: TABLE.sample(frac=1, random_state=0),
    "every row twice": lambda: pd.concat([TABLE, TABLE]).sort_values("time"),
    "an unnamed index": lambda: TABLE.set_axis(TABLE.index * 3).to_csv(),
    "a counter": lambda: TABLE.assign(record=TABLE.index + 1000),
    "dead and constant tags": lambda: TABLE.assign(dead=np.nan, shut="Bad Input", fixed=5.0),
    "another lab result": lambda: TABLE.assign(S=TABLE.SI / 10),
    "time last": lambda: TABLE.iloc[:, ::-1],
    "the time as an unnamed index": lambda: TABLE.set_index("time").rename_axis(None).to_csv(),
    "day first": lambda: dated("%d/%m/%Y %H:%M"),
    "month first, AM and PM": lambda: dated("%m/%d/%y %I:%M:%S %p"),
    "points in dates": lambda: dated("%d.%m.%Y %H:%M:%S,000", sep=";", decimal=","),
    "month names": lambda: dated("%d-%b-%y %H:%M:%S.000"),
    "long month names": lambda: dated("%A, %B %d, %Y %I:%M %p"),
    "Chinese dates": lambda: dated("%Y年%m月%d日 %H:%M").encode("gbk"),
    "slashes after the year": lambda: dated("%Y/%m/%d %H:%M"),
    "bare digits": lambda: dated("%Y%m%d%H%M%S"),
    "no clock at midnight": lambda: dated("%d/%m/%Y %H:%M").replace(" 00:00", ""),
    "seven decimals": lambda: dated("%Y-%m-%dT%H:%M:%S.0000000Z"),
    "an offset": lambda: timed(TABLE.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")),
    "date and time apart": lambda: in_two_columns("%d/%m/%Y", "%H.%M.%S"),
    "date and time apart, with midnight": lambda: in_two_columns("%Y-%m-%d 00:00:00", "%H:%M"),
    "seconds since 1970": lambda: timed(seconds(TABLE.time), "t"),
    "milliseconds since 1970": lambda: timed(seconds(TABLE.time).astype(int) * 1000, "timestamp"),
    "Excel's days": lambda: timed((seconds(TABLE.time) / 86400 + 25569).round(6)),
    "a time for each tag": paired,
    "long": lambda: LONG,
    "long, by tag, newest first": lambda: LONG.sort_values(["tag", "time"], ascending=False),
    "long with qualities": lambda: LONG[["tag", "time", "value"]].assign(quality="Good"),
    "long with other names": lambda: LONG.set_axis(["Wann", "Messstelle", "Messung"], axis=1),
    "long with no names": lambda: LONG.assign(quality="Good").to_csv(index=False, header=False),
    "Excel": lambda: workbook(Cover=pd.DataFrame({"Furnace": ["No. 2"]}), Data=TABLE),
    "Excel, long": lambda: workbook(Data=LONG),
    "Excel, date and time apart": lambda: workbook(
        Data=in_two_columns("", "").assign(Date=TABLE.time.dt.date, Time=TABLE.time.dt.time)
    ),
    "Parquet": lambda: binary(TABLE.to_parquet),
    "Parquet, indexed": lambda: binary(TABLE.set_index("time").tz_localize("UTC").to_parquet),
    "Parquet, long": lambda: binary(LONG.astype({"tag": "category"}).to_parquet),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, form):
    assert_reads_as(read(save(tmp_path, FORMS[form]())), TABLE)


@pytest.mark.parametrize("form", ["titles", "long", "Excel", "a time for each tag"])
def test_named_inputs_come_in_the_order_asked_for(tmp_path, form):
    data = read(save(tmp_path, FORMS[form]()), inputs=["flow", "temp"])
    np.testing.assert_array_equal(data.rows.values, TABLE[["flow", "temp"]])


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("gbk", ["化验时间", "风温", "顶压", "流量", "硅"]),
        ("utf-16", ["化验时间", "风温", "顶压", "流量", "硅"]),
        ("utf-8", ["time", "temp °C", "Öl", "µS", "Si"]),
        ("latin-1", ["time", "temp °C", "p", "flow", "Si"]),
        ("latin-1", ["Zeit", "Größe", "p", "flow", "Si"]),
        ("latin-1", ["Zeit", "Kühlwasser", "Füllstand", "Débit m³/h", "Si"]),
    ],
)
def test_names_survive_their_encoding(tmp_path, encoding, names):
    table = TABLE.set_axis(names, axis=1)
    path = save(tmp_path, table.to_csv(index=False).encode(encoding))
    assert_reads_as(read(path, target=names[-1]), table)


@pytest.mark.parametrize("name", ["风温", "硅", "t℃"])
def test_one_short_name_that_stands_on_many_lines_is_decoded(tmp_path, name):
    table = TABLE.rename(columns={"temp": name})
    assert_reads_as(read(save(tmp_path, as_long(table).to_csv(index=False).encode("gbk"))), table)


def test_a_name_that_first_comes_far_into_the_file_is_decoded(tmp_path):
    table = plant(rows=8000).rename(columns={"flow": "冷风流量"})
    text = as_long(table).sort_values("tag", kind="stable").to_csv(index=False)
    assert_reads_as(read(save(tmp_path, text.encode("gbk"))), table)


def test_a_table_without_names_gets_numbered_ones(tmp_path):
    data = read(save(tmp_path, BODY), target="column5")
    assert_reads_as(data, TABLE.set_axis([f"column{i}" for i in range(1, 6)], axis=1))


def test_it_says_what_was_read_and_why_columns_were_left_out(tmp_path):
    table = TABLE.assign(dead=np.nan, fixed=5, S=TABLE.SI, old=TABLE.temp[:20], day=TABLE.time)
    data = read(save(tmp_path, table.to_csv()))
    for text in (
        "96 rows of 3 inputs, from 2026-01-12T08:00:00 to 2026-01-14T07:30:00",
        "30min apart",
        "24 lab results for SI",
        "(no name): an index",
        "dead: no numbers",
        "fixed: constant",
        "S: filled only when SI is",
        "old: no reading in the later half",
        "day: a second time",
    ):
        assert noted(data, text), text


@pytest.mark.parametrize("seed", range(40))
def test_random_combinations_of_forms_give_the_same_rows(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def any_of(*options):
        return options[rng.integers(len(options))]

    table = any_of(TABLE, LONG)[:: any_of(1, -1)]
    text = table[rng.permutation(table.columns)].to_csv(
        index=any_of(True, False),
        sep=any_of(",", ";", "\t"),
        decimal=any_of(".", ","),
        quoting=any_of(csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC),
        date_format=any_of(None, "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d-%b-%y %H:%M:%S"),
    )
    text = any_of("", "Report, 2026\n\n") + text + any_of("", "\n\n", "End of report")
    text = text.replace("\n", any_of("\n", "\r\n", "\r"))
    path = save(tmp_path, text.encode(any_of("utf-8", "utf-8-sig", "utf-16")))
    assert_reads_as(read(path), TABLE)
