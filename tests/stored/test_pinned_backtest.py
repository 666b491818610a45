"""A backtest of a simulated furnace with faults, a stop and a change of ore, as 0.1.0 wrote it.

Write the pinned output again only in a change that is meant to alter the estimates.
"""

from pathlib import Path

import pandas as pd

from tests.offline.commands import run

FOLDER = Path(__file__).parent / "backtest"
NUMBERS = ["estimate", "lower", "upper"]


def test_the_estimates_are_the_pinned_ones(tmp_path):
    options = "--config", FOLDER / "sensor.yaml", "--start", "2025-01-03T12:00:00Z"
    run("backtest", FOLDER / "plant.csv", *options, "--out", tmp_path / "estimates.csv")
    found, pinned = (pd.read_csv(folder / "estimates.csv") for folder in (tmp_path, FOLDER))
    exact = pinned.columns.drop([*NUMBERS, "reasons"])
    pd.testing.assert_frame_equal(found[exact], pinned[exact])
    # Another processor rounds differently, and tuning magnifies that: by up to 0.005 on three
    # other sets of BLAS kernels. The sensor's own error here is 0.058.
    assert (((found[NUMBERS] - pinned[NUMBERS]) ** 2).mean() ** 0.5 < 0.01).all()
