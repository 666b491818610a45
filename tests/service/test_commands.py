import pytest

from softsensor.errors import SoftSensorError
from softsensor.sensor.records import Fault
from softsensor.service.commands import Command, command
from softsensor.service.state.store import open_store
from tests.clusters import until
from tests.serving import LIVE, LIVE_LABS, LocalRetrainer, serving
from tests.states import open_sensor


def test_a_running_scorer_answers_once_the_change_is_stored(site):
    config = site.add().config
    site.send_rows(LIVE[:30])
    with serving(config, retrainer=LocalRetrainer(lambda request: True)) as running:
        running.reaches(LIVE.times[29])
        command(config, "silicon", Command("off", tag="blast_temp"))
        assert open_sensor(config, "silicon").status().faults["blast_temp"] is Fault.OFF
        with pytest.raises(SoftSensorError, match="not one of"):
            command(config, "silicon", Command("off", tag="nonsense"))
        assert "changed 2" in command(config, "silicon", Command("import", labs=LIVE_LABS[:2]))
        command(config, "silicon", Command("retrain"))
        until(lambda: open_store(config, "silicon").decisions()[-1].trigger == "request")
    assert not list((config.state / "commands").iterdir())


def test_with_no_scorer_a_command_changes_the_store(site):
    config = site.add().config
    command(config, "silicon", Command("freeze"))
    with serving(config) as running:
        assert running.until(bool).status.frozen


def test_a_command_that_no_scorer_takes_is_withdrawn(site):
    config = site.add().config
    (holder := open_store(config, "silicon").database).claim(0)
    with pytest.raises(SoftSensorError, match="nothing was changed"):
        command(config, "silicon", Command("freeze"), patience=0.2)
    holder.release()
    assert not list((config.state / "commands").iterdir())


def test_a_sensor_that_has_never_run_has_no_state(site):
    with pytest.raises(SoftSensorError, match="no state"):
        command(site.add(trained=False).config, "silicon", Command("freeze"))
