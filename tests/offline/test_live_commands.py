"""The commands on a configured sensor, against a service that is running."""

import json
import re
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from softsensor.cli.printouts import MEANINGS
from softsensor.demo.furnace import blast_furnace
from softsensor.formats.times import format_time
from softsensor.models.metrics import rmse
from softsensor.sensor.records import Fault, Reason
from tests.brokers import new_topic, open_broker, producer, read_topic
from tests.offline.commands import cells, refused, run
from tests.serving import Site, serving, write_history

HISTORY, LIVE = 600, 800
MISTYPED, BROKEN = 780, 700


def stamp(table, row):
    return format_time(table["time"][row].timestamp())


def until(command, *texts):
    deadline = time.monotonic() + 120
    while not any(text in (output := command()) for text in texts):
        assert time.monotonic() < deadline, output
        time.sleep(0.2)
    return output


def send(broker, topics, table):
    with producer(broker) as client:
        for row in table.to_dict("records"):
            at, reported, value = row.pop("time"), row.pop("reported"), row.pop("silicon")
            if not np.isnan(value):
                lab = {"time": at.isoformat(), "reported": reported.isoformat(), "silicon": value}
                client.send(topics["labs"], json.dumps(lab).encode())
                client.flush()
            client.send(topics["readings"], json.dumps({"time": at.isoformat(), **row}).encode())


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """A service that has scored 200 rows, with one broken reading and one mistyped lab result."""
    folder, table = tmp_path_factory.mktemp("live"), blast_furnace(LIVE)
    table.loc[MISTYPED, "silicon"] = 4.8
    table.loc[BROKEN, "blast_temp"] = 1e6
    table[:HISTORY].to_csv(folder / "history.csv", index=False)
    with open_broker() as broker:
        topics = {name: new_topic(broker, name) for name in ("readings", "labs", "estimates")}
        sensor = {"target": "silicon", "model": "kelm", "history": "history.csv", "topics": topics}
        settings = {
            "kafka": {"brokers": [broker.address], "client": json.loads(json.dumps(broker.client))},
            "metrics": "127.0.0.1:0",
            "sensors": {"si": sensor | {"retrain": {"every": "30d"}}},
        }
        config = folder / "plant.yaml"
        config.write_text(yaml.safe_dump(settings))
        before = refused("tags", config, "list")
        send(broker, topics, table[HISTORY:])
        with subprocess.Popen([sys.executable, "-m", "softsensor", "serve", config]) as service:
            try:
                records = read_topic(broker, topics["estimates"], LIVE - HISTORY, timeout=120)
                sent = {
                    message["time"]: message for message in (json.loads(r.value) for r in records)
                }
                until(lambda: run("tags", config, "list"), stamp(table, LIVE - 1))
                yield SimpleNamespace(
                    config=config,
                    folder=folder,
                    table=table,
                    sent=sent,
                    before=before,
                    run=lambda command, *arguments: run(command, config, *arguments),
                    refused=lambda command, *arguments: refused(command, config, *arguments),
                )
                assert service.poll() is None
            finally:
                service.terminate()


def test_every_reason_has_a_meaning():
    assert set(MEANINGS) == {*Reason, *(fault.name.lower() for fault in Fault if fault)}


def test_explain_leads_with_what_was_published_and_why(plant):
    at = stamp(plant.table, BROKEN)
    output = plant.run("explain", "--at", format_time(plant.table["time"][BROKEN].timestamp() + 10))
    first, second, *_ = output.splitlines()
    assert first.startswith(f"si at {at}: UNCERTAIN, {plant.sent[at]['estimate']:.4g} (90%")
    assert re.match(r"  (range|spike): blast_temp ", second)
    state, used, *_ = cells(output, "blast_temp")
    assert state.endswith("filled in")
    assert 1050 < float(used) < 1250
    assert float(cells(output, "coal_rate")[1]) == pytest.approx(plant.table["coal_rate"][BROKEN])
    known = plant.table[plant.table["reported"] <= plant.table["time"][BROKEN]]
    assert f"Last lab result: {known['silicon'].iloc[-1]:.4g}," in output
    assert "lapsed" not in output


def test_explain_says_when_nothing_stands(plant):
    output = plant.run("explain")
    assert output.startswith(f"si at {stamp(plant.table, LIVE - 1)}")
    assert "lab_suspect: " in output
    assert "Suspect lab result: 4.8," in output
    assert "no estimate stands now" in output
    assert "no record of an estimate" in plant.run("explain", "--at", stamp(plant.table, 300))


def test_report_judges_what_was_really_published(plant):
    output = plant.run("report", "--since", "10h", "--out", plant.folder / "live.html")
    labs = plant.table[LIVE - 121 :].dropna()
    labs = labs[labs["reported"] <= plant.table["time"].max()]
    published = [plant.sent[stamp(labs, row)]["estimate"] for row in labs.index]
    error = f"{rmse(labs['silicon'], published):.4g}"
    assert "Published 121 rows" in output
    assert cells(output, "Soft sensor")[0] == error
    assert cells(output, "PLS with a bias update")
    assert f"<td>{error}</td>" in (plant.folder / "live.html").read_text()


def test_a_suspect_result_is_listed_accepted_withdrawn_and_corrected(plant):
    at = stamp(plant.table, MISTYPED)

    def entry():
        return cells(plant.run("labs", "list"), at)[1:3]

    assert entry() == ["4.8", "suspect"]
    plant.run("labs", "accept", at)
    assert entry() == ["4.8", "accepted"]
    plant.run("labs", "withdraw", at)
    assert entry()[1] == "withdrawn"

    lims = plant.folder / "lims.csv"
    local = plant.table["time"][MISTYPED].tz_convert("Asia/Tokyo")
    lims.write_text(f"sampled,silicon\n{local:%Y-%m-%d %H:%M},{plant.sent[at]['estimate']:.2f}\n")
    assert "have no zone" in plant.refused("labs", "import", lims)
    plant.run("labs", "import", lims, "--timezone", "Asia/Tokyo")
    assert entry() == [f"{round(plant.sent[at]['estimate'], 2):g}", "accepted"]


def test_a_tag_goes_off_and_on(plant):
    plant.run("tags", "off", "oxygen", "--sensor", "si")
    assert cells(plant.run("tags", "list"), "oxygen")[0] == "off, filled in"
    plant.run("tags", "on", "oxygen")
    assert cells(plant.run("tags", "list"), "oxygen")[0] == "ok"


def test_models_are_retrained_promoted_rolled_back_and_frozen(plant):
    plant.run("models", "retrain")
    listed = until(lambda: plant.run("models", "list"), " request ")
    version = re.search(r"(\d+) +request +(?:rejected|promoted)", listed)[1]
    if not listed.startswith(f"Model {version} "):
        plant.run("models", "promote", version)
    assert cells(plant.run("models", "list"), version)[0] == "champion"
    shown = plant.run("models", "show")
    assert shown.startswith(f"Model {version} of si\nTrained with seed ")
    assert "against the champion's" in shown
    assert cells(shown, "blast_temp")

    plant.run("models", "rollback")
    assert cells(plant.run("models", "list"), version)[0] != "champion"
    plant.run("models", "freeze")
    assert "It is frozen" in plant.run("models", "list")
    assert "frozen" in plant.refused("models", "retrain")
    plant.run("models", "unfreeze")
    assert "It is frozen" not in plant.run("models", "list")
    assert f"models rollback  champion: model {version} -> model " in plant.run("audit")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("models show 99", "there is no model 99"),
        ("models promote 99", "there is no model 99"),
        ("models rollback 1", "takes no further argument"),
        ("models list --sensor so", "there is no sensor 'so'"),
        ("labs accept", "needs a TIME"),
        ("labs withdraw 2020-01-01", "no lab result"),
        ("labs import nowhere.csv", "nowhere.csv"),
        ("tags off oxigen", "'oxigen' is not one of"),
        ("explain --at 2020-01-01", "no row at or before"),
        ("report --since 14", "write it with a unit"),
    ],
)
def test_bad_input_gets_one_clear_message(plant, arguments, message):
    assert message in plant.refused(*arguments.split())


def test_the_state_is_neither_invented_nor_overwritten(plant):
    assert "run `softsensor serve`" in plant.before
    assert "state" in plant.refused("report", "--out", plant.folder / "state" / "si.sqlite")


def test_lists_show_every_sensor_unless_one_is_named(tmp_path):
    with open_broker() as broker:
        site = Site(broker, tmp_path).add("first", trained=False).add("second", trained=False)
        with serving(site.config) as running:
            running.until(lambda health: True, "second")
    listed = run("models", site.path, "list")
    assert re.findall("== (.*)\nThere is no model yet", listed) == ["first", "second"]
    assert run("labs", site.path, "list", "--sensor", "first") == "first has no lab results yet.\n"
    assert "could not show first, second" in refused("tags", site.path, "list")
    assert "--sensor" in refused("models", site.path, "freeze")


def test_times_with_no_zone_stay_so_and_commands_work_with_the_service_stopped(tmp_path):
    with open_broker() as broker:
        history = write_history(tmp_path / "history.csv", zoned=False)
        site = Site(broker, tmp_path).add(trained=False, history=str(history))
        with serving(site.config) as running:
            running.until(lambda health: health.status.model)
    lims = tmp_path / "lims.csv"
    lims.write_text("sampled,silicon\n2025-01-03T01:30:00Z,0.5\n")
    assert "times in silicon have no zone" in refused("labs", site.path, "import", lims)
    lims.write_text(lims.read_text().replace("Z", ""))
    run("labs", site.path, "import", lims)
    assert cells(run("labs", site.path, "list"), "2025-01-03T01:30:00")[1] == "0.5"
    assert "published no estimates" in refused("report", site.path, "--out", tmp_path / "r.html")
