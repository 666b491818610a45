"""What `tags list` and `labs list` say after a change of settings, or of the plant."""

import pytest

from softsensor.formats.times import format_time
from softsensor.service.actions import Command
from tests.offline.commands import cells, run
from tests.service.small_plant import Plant


@pytest.fixture
def plant(tmp_path):
    plant = Plant(tmp_path, retrain={"every": "300d", "approval": "manual"})
    assert plant.scorer.start() is None
    return plant


def after(plant, rows, group, *typed):
    for _ in range(rows):
        plant.run(1)
    plant.settle()
    return run(group, plant.folder / "softsensor.yaml", *typed)


def test_tags_says_which_the_champion_does_not_use_yet_or_any_more(plant):
    plant.restart(inputs=["flow", "level", "spare"])
    listed = after(plant, 3, "tags", "list")
    assert "temp has left the settings, but the champion still uses it." in listed
    assert "spare is in the settings, but the champion does not use it yet." in listed
    assert cells(listed, "spare")[-1] == "-" != cells(listed, "temp")[-1]
    assert plant.scorer.obey(Command("promote"))
    listed = after(plant, 3, "tags", "list")
    assert listed.endswith("\n\nNo longer used, but still recorded: temp.\n")
    assert cells(listed, "spare")[-1].endswith("%")
    assert "spare" in after(plant, 0, "explain")
    assert "Soft sensor" in after(plant, 30, "report", "--out", plant.folder / "report.html")


def test_tags_shows_a_rescaled_tag_as_it_now_reads(plant):
    plant.readings[plant.row + 5 :, 1] *= 1000
    listed = after(plant, 60, "tags", "list")
    assert "flow is rescaled: since 2025-01-01T22:30:00Z" in listed
    state, used, *_ = cells(listed, "flow")
    assert (state, float(used)) == ("ok", pytest.approx(plant.readings[plant.row - 1, 1], 1e-4))


def test_labs_lists_every_provisional_result_and_one_accepts_the_run(plant):
    plant.quality[plant.row + 10 :] += 20
    listed = after(plant, 19, "labs", "list", "--last", 1)
    times = [format_time(lab.sampled) for lab in plant.labs(140, plant.row - 1)]
    assert [cells(listed, time)[2] for time in times] == ["provisional"] * 3
    assert "accepts the whole run" in listed
    plant.scorer.stop()
    run("labs", plant.folder / "softsensor.yaml", "accept", times[0])
    assert "provisional" not in run("labs", plant.folder / "softsensor.yaml", "list")
