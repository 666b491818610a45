import numpy as np
import pandas as pd

from softsensor.demo.furnace import TAGS, TAP_ROWS, TARGET, blast_furnace


def test_a_stretch_does_not_depend_on_how_it_is_asked_for():
    whole = blast_furnace(4000, seed=3, change=1500, campaign=1000)
    part = blast_furnace(700, seed=3, change=1500, campaign=1000, first=2222)
    pd.testing.assert_frame_equal(part, whole.iloc[2222:2922].reset_index(drop=True))
    assert not blast_furnace(4000, seed=4)["blast_temp"].equals(whole["blast_temp"])


def test_lab_results_are_sparse_and_late():
    plant = blast_furnace(1200)
    labs = plant.dropna()
    assert list(plant) == ["time", *TAGS, TARGET, "reported"]
    assert len(labs) == plant[TARGET].count() == 1200 // TAP_ROWS
    assert (labs["reported"] - labs["time"]).between("30min", "2h").all()


def test_moisture_acts_only_with_the_second_ore_and_after_its_dead_time():
    plant = blast_furnace(40_000, change=20_000)

    def effects(part):
        return [part[TARGET].corr(part["ore_moisture"].shift(lag)) for lag in range(60)]

    assert np.abs(effects(plant.iloc[:20_000])).max() < 0.15
    after = effects(plant.iloc[20_000:])
    assert min(after) < -0.5
    assert 24 <= np.argmin(after) < 30
