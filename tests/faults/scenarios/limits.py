"""Input past each stated limit, given to processes whose memory is capped."""

import os
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import yaml

from softsensor.formats.config import validation
from softsensor.formats.config.schema import MAX_SENSORS
from softsensor.formats.messages import payloads
from softsensor.formats.storage import model_file
from softsensor.formats.tables import readers
from softsensor.sensor.settings import MAX_TAGS, Capacity
from tests.faults.scenarios.findings import Finding, refusal, undisturbed
from tests.faults.scenarios.plant import STEADY, furnace
from tests.faults.scenarios.rig import SENSOR, TOPICS, Rig

CAP = ("prlimit", f"--data={10**9}")
CPU_SECONDS = 10
"""For a refusal, with the start of Python. Time on the CPU depends little on other work."""
_WINDOW = """
import sys
import numpy as np
from softsensor.sensor.starting import with_history
from softsensor.sensor.records import LabResult
from softsensor.arrays import Rows
from softsensor.sensor.settings import SensorSettings

times = 1.7e9 + 60.0 * np.arange(int(sys.argv[1]))
x = np.random.default_rng(0).normal(size=(len(times), 2))
settings = SensorSettings(target="y", inputs=("a", "b"), retrain={"window": "1000w"})
labs = list(map(LabResult, times, times, x[:, 0].tolist()))
sensor = with_history(settings, Rows(times, x), labs)
print(len(sensor.request_retraining().request.window.values))
"""


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    yield from _messages(folder, quick)
    for what, words, arguments in _files(folder, quick):
        status, output, cost, quickly = _capped(folder, "-m", "softsensor", *arguments)
        finding = refusal(what, status, output, words)
        yield finding._replace(found=f"{finding.found}; {cost}", met=finding.met and quickly)
    if not quick:
        results = Capacity().window * 5 // 4
        status, output, cost, _ = _capped(folder, "-c", _WINDOW, str(results))
        yield Finding(
            f"A `retrain.window` that holds {results:,} lab results, in the engine",
            f"cut to {output.strip()[-80:]}; {cost}",
            status == 0 and 0.99 * Capacity().window < int(output) <= Capacity().window,
        )


def _messages(folder: Path, quick: bool) -> Iterator[Finding]:
    size, depth, plant = payloads.MAX_BYTES, payloads.MAX_DEPTH, furnace(200, quick)
    padded = b'{"note":"%s"}'
    cases = {
        "too_large": [padded % (b"x" * count) for count in (size - 10, 4 * size, 50 * size)],
        "too_deep": [
            b'{"a":' * (depth + 1) + b"0" + b"}" * (depth + 1),
            b"[" * (size // 2) + b"]" * (size // 2),
            b"[" * size,
        ],
    }
    within = [padded % (b"x" * (size - 11)), b'{"a":' * depth + b"0" + b"}" * depth]
    within.append(b"{%s}" % b",".join(b'"tag%d":1' % tag for tag in range(50_000)))
    with Rig(folder, plant) as rig:
        rig.add(retrain=STEADY)
        with rig.serve(*CAP) as scorer:
            rig.play(scorer, 10, step=10)
            before = scorer.peak_memory(reset=True)
            for reason, messages in {**cases, None: within}.items():
                began = sum(scorer.process.cpu_times()[:2])
                for topic in ("readings", "labs"):
                    for message in messages:
                        rig.send(topic, message)
                rig.play(scorer, 10, step=10)
                seconds = sum(scorer.process.cpu_times()[:2]) - began
                counted = sum(scorer.metric("rejected_messages_total", *filter(None, [reason])))
                growth = scorer.peak_memory() - before
                wanted = 2 * (len(messages) if reason else sum(map(len, cases.values())))
                yield Finding(
                    f"Messages of up to {max(map(len, messages)) / size:.0f} MiB that are "
                    + (f"`{reason}`" if reason else "just within the limits, or of 50,000 tags"),
                    f"{counted if reason else counted - wanted:.0f} of {2 * len(messages)} "
                    f"rejected; {seconds:.1f} s of CPU, {growth:.0f} MB more",
                    counted == wanted and seconds < CPU_SECONDS,
                )
                before = scorer.peak_memory(reset=True)
        yield undisturbed(rig.estimates[SENSOR], plant)


def _files(folder: Path, quick: bool) -> Iterator[tuple[str, str, list[str]]]:
    """What is wrong, words that the refusal must have, and the command."""

    def table(name: str, columns: int) -> list[str]:
        header = ",".join(["y", *(f"tag{tag}" for tag in range(1, columns))])
        values = np.random.default_rng(0).random((40, columns))
        np.savetxt(folder / name, values, "%.4f", ",", header=header, comments="")
        return train(name)

    def train(name: str) -> list[str]:
        return ["train", name, "--target=y", "--out=model"]

    def hollow(name: str, size: int) -> str:
        with (folder / name).open("wb") as file:
            file.truncate(size + 1)
        return name

    def serve(name: str, sensors: int, inputs: int) -> list[str]:
        sensor = {"target": "y", "inputs": [f"tag{tag}" for tag in range(inputs)], "topics": TOPICS}
        everything = {"sensors": {f"s{number}": sensor for number in range(sensors)}}
        # Should it be accepted, it finds nothing listening there.
        everything |= {"kafka": {"brokers": ["127.0.0.1:0"]}, "metrics": "127.0.0.1:0"}
        (folder / name).write_text(yaml.safe_dump(everything))
        return ["serve", name]

    yield f"A sensor of {MAX_TAGS + 1} inputs", str(MAX_TAGS), serve("a.yaml", 1, MAX_TAGS + 1)
    yield "A data file over 4 GB", "4 GB", train(hollow("a.csv", readers.MAX_BYTES))
    if quick:
        return
    yield f"A file of {MAX_TAGS + 1} inputs", str(MAX_TAGS), table("b.csv", MAX_TAGS + 2)
    columns = readers.MAX_COLUMNS + 1
    yield f"A file of {columns:,} columns", "too many", table("c.csv", columns)
    block = pa.table({f"tag{tag}": pa.nulls(10**6, pa.float64()) for tag in range(100)})
    with pyarrow.parquet.ParquetWriter(folder / "a.parquet", block.schema) as writer:
        for _ in range(readers.MAX_CELLS // 10**8 + 1):
            writer.write_table(block)
    yield "A small Parquet file of 600 million cells", "too many", train("a.parquet")
    with (
        zipfile.ZipFile(folder / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/worksheets/sheet1.xml", "w", force_zip64=True) as sheet,
    ):
        for _ in range(readers.MAX_WORKBOOK_BYTES // 10**7 + 1):
            sheet.write(bytes(10**7))
    yield "A workbook that unpacks to over 2 GB", "2 GB", train("a.xlsx")
    model = hollow("a.model", model_file.MAX_BYTES)
    yield "A model file over 2 GiB", "2 GiB", ["predict", model, "b.csv", "--out=out.csv"]
    yield "A configuration over 4 MB", "4 MB", ["serve", hollow("b.yaml", validation.MAX_BYTES)]
    sensors = MAX_SENSORS + 1
    yield f"{sensors:,} sensors", str(MAX_SENSORS), serve("c.yaml", sensors, 1)
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}' if n else '0'] * 10)}]" for n in range(10)]
    (folder / "d.yaml").write_text("\n".join(levels))
    yield "A configuration whose aliases make 10¹⁰ values", "too many", ["serve", "d.yaml"]


def _capped(folder: Path, *arguments: str) -> tuple[int, str, str, bool]:
    """Runs Python. Returns its exit status, its output, its cost, and whether that was little."""
    with subprocess.Popen(
        [*CAP, f"--cpu={10 * CPU_SECONDS}", sys.executable, *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    cost = f"{seconds:.1f} s of CPU"
    return os.waitstatus_to_exitcode(status), output, cost, seconds < CPU_SECONDS
