from contextlib import nullcontext

from softsensor.arrays import Rows
from softsensor.demo.furnace import TAGS
from softsensor.errors import SoftSensorError
from softsensor.service.preflight import check
from tests.brokers import read_topic
from tests.offline.commands import refused
from tests.serving import HISTORY, LIVE, LIVE_LABS, ROWS, write_history

FIRST = next(iter(TAGS))


def problems(site, workers=lambda address: nullcontext()):
    """What `check` finds wrong. All its findings are left in `site.output`."""
    found = list(check(site.config, list(site.sensors), 0.0, workers))
    lines = [f"{finding.level} {subject}: {finding.text}" for subject, finding in found]
    site.output = "\n".join(lines)
    return "\n".join(line for line in lines if line.startswith("problem"))


def test_a_sound_configuration_passes_and_nothing_is_written(site):
    site.add(trained=False, history=str(write_history(site.folder / "history.csv")))
    site.send_rows(ROWS[HISTORY - 100 : HISTORY + 50])
    site.send_labs(LIVE_LABS[:3])
    assert not problems(site)
    assert "agree where they overlap" in site.output
    assert not list((site.folder / "state").iterdir())
    assert not read_topic(site.broker, site.estimates) + read_topic(site.broker, site.dead_letters)


def test_it_names_each_mistake(site):
    site.send_rows(LIVE[:20], {"preset": "kepware", "prefix": "Furnace.PLC."})
    site.send(site.labs, {"time": "2026-01-01T00:00:00Z", "Silicon": 0.4})
    site.add("shape", False)
    site.add(
        "unit",
        False,
        period="5min",
        format={"preset": "kepware", "prefix": "Furnace.PLC.", "time_unit": "s"},
    )
    site.add("prefix", False, period="5min", format="kepware", inputs=[FIRST])
    site.add(
        "typo",
        False,
        period="5min",
        format={"preset": "kepware", "prefix": "Furnace.PLC."},
        inputs=[FIRST + "x"],
    )
    site.add("topic", False, topics={"readings": site.readings[:-1]})
    site.add("period", False, format={"preset": "kepware", "prefix": "Furnace.PLC."})
    site.add("file", False, history="nowhere.csv")
    found = problems(site).splitlines()
    for sensor, advice in {
        "shape": "`format: kepware`",
        "unit": "`time_unit: ms`",
        "prefix": "'Furnace.PLC.'",
        "typo": f"did you mean {FIRST!r}",
        "topic": f"did you mean {site.readings!r}",
        "period": "`period`",
        "file": "nowhere.csv",
    }.items():
        assert any(f" {sensor}: " in line and advice in line for line in found), (sensor, found)
    assert any("did you mean 'Silicon'" in line for line in found)


def test_it_compares_a_history_in_local_time_with_the_stream(site):
    """The history's clock, which names no zone, is three hours ahead of UTC."""
    history = str(write_history(site.folder / "history.csv", zoned=False))
    site.send_rows(Rows(ROWS.times - 3 * 3600, ROWS.values)[HISTORY - 200 :])
    found = problems(site.add(trained=False, history=history))
    assert "set `timezone`" in found and "UTC+3" in found
    assert "3 h later" in problems(site.add(trained=False, history=history, timezone="UTC"))
    assert not problems(site.add(trained=False, history=history, timezone="Etc/GMT-3"))


def test_it_reports_an_empty_topic_and_a_lost_ray(site):
    def unreachable(address):
        raise SoftSensorError("no head node answers")

    found = problems(site.add(), unreachable)
    assert f"no message has come on {site.readings}" in found
    assert "Ray: no head node answers" in found


def test_the_command_fails_if_there_is_a_problem(site):
    assert "1 problem to put right" in refused("check", site.add().path, "--listen", "0s")
