"""The audit, `labs add`, and commands that act on the sensor as it runs."""

import re
import shutil
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from softsensor.arrays import Rows
from softsensor.cli import main
from softsensor.errors import SoftSensorError
from softsensor.formats.times import format_time
from softsensor.sensor.engine import Engine
from softsensor.service.actions import Command
from softsensor.service.commands import command
from softsensor.service.state.audit import Configured, present_user
from softsensor.service.state.store import open_store
from tests.offline.commands import cells, refused, run
from tests.serving import LABS, LIVE, LIVE_LABS, serving
from tests.states import open_sensor, store_in


def audited(site, action):
    changes = open_store(site.config, "silicon").audit()
    return [(c.subject, c.before, c.after) for c in changes if c.action == action]


def start_once(site):
    with serving(site.config) as running:
        running.until(bool)


@pytest.mark.parametrize("scorer", [False, True])
def test_each_command_is_recorded_with_its_user_reason_and_values(site, monkeypatch, scorer):
    monkeypatch.setenv("SUDO_USER", "ann")
    at, value, began = format_time(LABS[3].sampled), f"{LABS[3].value:.15g}", time.time()
    told = {
        "models freeze": ("learning", "not frozen", "frozen"),
        "models unfreeze": ("learning", "frozen", "not frozen"),
        "tags off oxygen": ("tag oxygen", "on", "off"),
        "tags on oxygen": ("tag oxygen", "off", "on"),
        f"labs withdraw {at}": (f"lab result {at}", f"{value} (accepted)", f"{value} (withdrawn)"),
        f"labs accept {at}": (f"lab result {at}", f"{value} (withdrawn)", f"{value} (accepted)"),
        f"labs add {at} >20": (f"lab result {at}", f"{value} (accepted)", ">20 (censored)"),
        "models retrain": ("retraining", "not requested", "requested"),
    }

    def type_all():
        for typed in told:
            group, *rest = typed.split()
            output = run(group, site.path, *rest, "--reason", f"why {rest[0]}")
            assert group != "labs" or (at in output and value in output)
        refused("models", site.path, "rollback")

    if site.add() and scorer:
        with serving(site.config) as running:
            running.until(bool)
            type_all()
    else:
        type_all()
    changes = [c for c in open_store(site.config, "silicon").audit() if c.action != "settings"]
    assert [(c.subject, c.before, c.after) for c in changes] == list(told.values())
    assert [c.action.split() for c in changes] == [typed.split()[:2] for typed in told]
    assert [c.reason for c in changes] == [f"why {typed.split()[1]}" for typed in told]
    assert all(c.user.startswith("ann as ") and began <= c.time <= time.time() for c in changes)
    assert cells(run("labs", site.path, "list", "--last", 99), at)[1:3] == [">20", "censored"]


def test_the_user_is_not_taken_from_a_variable_that_names_another_account(monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    account = present_user()
    monkeypatch.setenv("USER", "mallory")
    monkeypatch.setenv("LOGNAME", "mallory")
    assert present_user() == account


def test_a_reason_stays_text_on_one_line(site):
    reason = "[red]x[/] \x1b[2J\n2026  root  forged \udcff"
    run("models", site.add().path, "freeze", "--reason", reason)
    (line,) = run("audit", site.path).splitlines()
    assert line.endswith(r"frozen  Reason: [red]x[/] \x1b[2J\n2026  root  forged \udcff")


def test_a_corrected_result_keeps_each_earlier_value_however_it_was_corrected(site):
    lab, later = LIVE_LABS[0], LIVE.times[60]
    at, lims = format_time(lab.sampled), site.folder / "lims.csv"
    words = [replace(lab, value=0.5 + n / 100, known=lab.known + 600 * n) for n in range(3)]
    site.add().send_labs(words)
    site.send_rows(LIVE[:61])
    lims.write_text(f"sampled,silicon\n{at},0.54\n")
    with serving(site.config) as running:
        running.reaches(later)
        run("labs", site.path, "add", at, "0.53")
        assert "is 0.54 (accepted). It was 0.53" in run("labs", site.path, "import", lims)
        site.send_labs([replace(lab, value=None, known=later)])
        site.send_rows(LIVE[61:63])
        running.reaches(LIVE.times[62])
    changes = [c for c in open_store(site.config, "silicon").audit() if at in c.subject]
    assert [(c.action, c.before.split()[0], c.after.split()[0]) for c in changes] == [
        ("correction", "0.5", "0.51"),
        ("correction", "0.51", "0.52"),
        ("labs add", "0.52", "0.53"),
        ("labs import", "0.53", "0.54"),
        ("correction", "0.54", "withdrawn"),
    ]


def test_add_shows_the_estimate_and_warns_of_a_near_duplicate(site):
    site.add().send_labs(LIVE_LABS[:3])
    site.send_rows(LIVE[:60])
    with serving(site.config) as running:
        running.reaches(LIVE.times[59])
    sampled = LIVE_LABS[1].sampled
    estimate = open_store(site.config, "silicon").published(sampled).estimate[0]
    output = run("labs", site.path, "add", format_time(sampled + 30), "-0.5")
    assert f"{format_time(sampled + 30)} is -0.5 (suspect). It is new." in output
    assert f"The estimate for that time was {estimate:.4g} (90%" in output
    assert f"duplicate of the lab result {format_time(sampled)}" in output
    assert "Warning" not in run("labs", site.path, "add", format_time(LIVE.times[50]), "<0.05")

    ahead = format_time(LIVE.times[70])
    assert "It waits until" in run("labs", site.path, "add", ahead, "0.5")
    assert f"{ahead}, 0.5 (waiting)" in run("labs", site.path, "list")
    assert "is withdrawn. It was 0.5" in run("labs", site.path, "withdraw", ahead)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("add 2025-01-02", "needs a VALUE"),
        ("add 2025-01-02 08:00", "is no result"),
        ("add 2025-01-02 nan", "is no result"),
        ("add 2025-01-02 1e99", "is no result"),
        ("add 2925-01-02 1", "in the future"),
        ("add 0001-01-01 1", "no sample can"),
        ("withdraw 2025-01-02 08:00", "no further argument"),
        ("withdraw 2025-01-02 --reson", "No such option"),
        ("withdraw 2025-01-02T00:00:07", "the nearest is 2025-01-0"),
    ],
)
def test_a_slip_is_refused_and_not_recorded(site, typed, message):
    assert message in refused("labs", site.add().path, *typed.split())
    assert run("audit", site.path) == "No change to silicon is on record.\n"


def test_printed_times_name_the_same_result_when_typed_back(site):
    start_once(site.add(timezone="Europe/Berlin"))
    autumn, lims = 1729989000.0, site.folder / "lims.csv"  # 02:30 there, the first time
    times = [autumn, autumn + 3600, LABS[5].sampled + 0.25]
    lims.write_text(
        "sampled,silicon\n"
        + "".join(f"{format_time(time)},0.5{n}1\n" for n, time in enumerate(times))
    )
    run("labs", site.path, "import", lims)
    odd = replace(LABS[7], sampled=LABS[7].sampled + 100.1234567)
    command(site.config, "silicon", Command("import", labs=(odd,)))
    printed = re.findall(r"(?m)^20\S+", run("labs", site.path, "list", "--last", 99))
    assert printed[:2] == ["2024-10-27T02:30:00+02:00", "2024-10-27T02:30:00+01:00"]
    assert "add its offset" in refused("labs", site.path, "withdraw", printed[0][:-6])

    def withdrawn():
        entries = open_sensor(site.config, "silicon").lab_entries
        return [n for n, entry in enumerate(entries) if entry.state == "withdrawn"]

    for n, text in enumerate(printed[:13]):
        run("labs", site.path, "withdraw", text[:-6] if n > 1 else text)
        assert withdrawn() == list(range(n + 1))
    assert odd.sampled < open_sensor(site.config, "silicon").lab_entries[12].sampled


def test_explain_takes_a_printed_time_that_was_rounded_down(site):
    store = open_store(site.add().config, "silicon")
    stored = store.load()
    sensor = Engine(stored.snapshot)
    events = sensor.score(Rows(LIVE.times[:3] + 0.1234564, LIVE.values[:3]))
    store.save(replace(stored, snapshot=sensor.snapshot()), events)
    first = run("explain", site.path).splitlines()[0]
    assert run("explain", site.path, "--at", first.split()[2][:-1]).startswith(first)


def test_a_narrow_terminal_leaves_the_sampling_time_whole(site, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "50")
    assert format_time(LABS[40].sampled) in run("labs", site.add().path, "list")


def test_a_file_that_differs_from_what_runs_gets_a_note(site):
    start_once(site.add())
    arguments = ["models", str(site.path), "list"]
    assert not CliRunner().invoke(main, arguments).stderr
    site.add(trained=False, seed=1)
    assert "started with another seed" in CliRunner().invoke(main, arguments).stderr


def test_a_start_records_what_differs_from_the_last_one_and_no_secret(site):
    start_once(site.add(seed=3))
    assert audited(site, "settings") == [("seed", "0", "3")]  # all that the state could tell
    start_once(site)
    changed = {"retrain": {"every": "2h"}, "format": {"prefix": "a."}, "topics": {"labs": []}}
    site.add(trained=False, seed=3, **changed)
    secret = "kafka:\n  client: {client_id: hunter2}"
    site.path.write_text(site.path.read_text().replace("kafka:", secret))
    start_once(site)
    assert sorted(audited(site, "settings")[1:]) == [
        ("format.prefix", "", "a."),
        ("retrain.every", "none", "7200s"),
        ("topics.labs", f"['{site.labs}']", "none"),
    ]
    assert b"hunter2" not in (site.config.state / "silicon.sqlite").read_bytes()


def test_commands_use_the_stored_settings_and_never_store_the_files(site):
    start_once(site.add(timezone="Asia/Tokyo"))
    shown = [run(group, site.path, "list") for group in ("models", "labs", "tags")]
    before = open_store(site.config, "silicon").load().snapshot
    site.add(trained=False, target="typo", inputs=["oxygen"], timezone="Europe/Berlin")
    assert [run(group, site.path, "list") for group in ("models", "labs", "tags")] == shown
    local = re.findall(r"(?m)^(20\S+)\+09:00", shown[1])[-1]
    (lims := site.folder / "lims.csv").write_text(f"sampled,silicon\n{local},0.5\n")
    assert f"{local}+09:00 is 0.5 " in run("labs", site.path, "import", lims)
    assert f"{local}+09:00 is 0.5 (withdrawn)" in run("labs", site.path, "withdraw", local)
    after = open_store(site.config, "silicon").load().snapshot
    assert after.state.settings == before.state.settings
    assert (len(after.models), len(after.labs)) == (len(before.models), len(before.labs))


def test_a_change_and_its_line_are_stored_together_or_not_at_all(site):
    store = open_store(site.add().config, "silicon")
    with closing(store.database.connect()) as db:
        db.execute(
            "CREATE TRIGGER refuse BEFORE INSERT ON parts WHEN new.kind = 'audit'"
            " BEGIN SELECT RAISE(ABORT, 'no'); END"
        )
    with pytest.raises(SoftSensorError):
        command(site.config, "silicon", Command("freeze"))
    assert not open_sensor(site.config, "silicon").status().frozen


def test_a_state_of_version_1_gains_an_audit_that_outlasts_a_new_beginning(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "stored/version-1/learning.sqlite", tmp_path)
    store = store_in(tmp_path, "learning")
    stored = store.load()
    assert store.audit() == []
    store.configure(Configured.of(stored.snapshot.state.settings.model_copy(update={"seed": 77})))
    store.save(stored)
    store_in(tmp_path, "learning").save(stored, afresh=True)
    assert [(change.subject, change.after) for change in store.audit()] == [("seed", "77")]
