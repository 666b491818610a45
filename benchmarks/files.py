"""The file commands as a user runs them, each in a new process, on the simulated furnace."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.line import Line
from softsensor.demo.furnace import TARGET, blast_furnace

SOFTSENSOR = (sys.executable, "-m", "softsensor")
HISTORY = 24_000
"""Rows that fill the window of 2,000 lab results."""


def measure(quick: bool) -> Iterator[Line]:
    repeats = 1 if quick else 3
    ours = _seconds(*SOFTSENSOR, "--help", repeats=repeats)
    bare = _seconds(sys.executable, "-c", "pass", repeats=repeats)
    figures = f"{ours:.2f} s", f"Python alone, {bare:.2f} s", f"{ours:.2f} s"
    yield Line("`softsensor --help`", *figures, "under 0.3 s", ours < 0.3)
    with tempfile.TemporaryDirectory() as folder:
        yield from _predict(
            Path(folder), 600 if quick else HISTORY, 10**4 if quick else 10**6, repeats
        )
        yield _backtest(Path(folder), 740 if quick else HISTORY // 2)


def _predict(folder: Path, history: int, rows: int, repeats: int) -> Iterator[Line]:
    model, out = folder / "furnace.model", folder / "estimates.csv"
    _seconds(*SOFTSENSOR, "train", _furnace(folder, history), "--target", TARGET, "--out", model)
    few, many = _furnace(folder, rows // 10), _furnace(folder, rows)
    short, long = (
        _seconds(*SOFTSENSOR, "predict", model, data, "--out", out, repeats=repeats)
        for data in (few, many)
    )
    peer = min(_pandas(many, out) for _ in range(repeats))
    yield Line(
        f"`predict`, {rows:,} rows of 8 tags, by a model of {history // 12:,} lab results",
        f"{long:.1f} s",
        f"pandas reading them and writing the result, {peer:.1f} s",
        f"{long / peer:.1f} times as long",
        "at most 3",
        long <= 3 * peer,
    )
    yield _scaling("predict", rows // 10, short, long)


def _backtest(folder: Path, rows: int) -> Line:
    """With ten times the lab results too, and the default start."""
    options = "--target", TARGET, "--out", folder / "replayed.csv"
    short, long = (
        _seconds(*SOFTSENSOR, "backtest", _furnace(folder, count), *options)
        for count in (rows, 10 * rows)
    )
    return _scaling("backtest", rows, short, long)


def _scaling(command: str, rows: int, short: float, long: float) -> Line:
    return Line(
        f"`{command}`, ten times the rows",
        f"{10 * rows:,} rows, {long:.1f} s",
        f"itself on {rows:,} rows, {short:.1f} s",
        f"{long / short:.1f} times as long",
        "at most 12",
        long <= 12 * short,
    )


def _pandas(data: Path, result: Path) -> float:
    """Only `read_csv` and `to_csv`: no start-up, and no times parsed or formatted."""
    table = pd.read_csv(result, low_memory=False)
    began = time.perf_counter()
    pd.read_csv(data, low_memory=False)
    table.to_csv(result.with_name("pandas.csv"), index=False)
    return time.perf_counter() - began


def _furnace(folder: Path, rows: int) -> Path:
    path = folder / f"furnace-{rows}.csv"
    blast_furnace(rows).to_csv(path, index=False, date_format="%Y-%m-%dT%H:%M:%SZ")
    return path


def _seconds(*command: str | Path, repeats: int = 1) -> float:
    """The wall time of a command's fastest run."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        times.append(time.perf_counter() - began)
        if done.returncode:
            sys.exit(done.stderr)
    return min(times)
