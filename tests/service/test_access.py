"""Who can read and change a state folder, and commands that come at once or from other users."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from math import nan
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import pytest
from filelock import FileLock

from softsensor.errors import SoftSensorError
from softsensor.formats.storage.codec import pack
from softsensor.sensor.records import LabState
from softsensor.service.actions import Command
from softsensor.service.commands import command
from softsensor.service.state.store import open_store
from tests.clusters import until
from tests.serving import LABS, LIVE, Site, serving, write_history
from tests.states import open_sensor
from tests.users import OTHER, OWNER, ROOT, need_root, python_as, run_as

CLOSED = {"state": 0o700, "commands": 0o700} | {
    f"silicon.{kind}": 0o600 for kind in ("sqlite", "lock", "turn")
}
SCORER = """
import pathlib, sys
from softsensor.formats.config.schema import load_config
from tests.serving import serving

with serving(load_config(pathlib.Path(sys.argv[1]))) as running:
    running.until(bool)
    print("ready", flush=True)
    sys.stdin.read()
    assert "silicon" not in running.service.health.failed
"""


def modes(folder):
    return {path.name: path.stat().st_mode & 0o777 for path in (folder, *folder.rglob("*"))}


def owners(folder):
    return {path.stat().st_uid for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def owned(broker):
    """A site whose state is that of an ordinary user, who could not enter pytest's folders."""
    need_root()
    with TemporaryDirectory() as folder:
        state = (site := Site(broker, Path(folder))).add().config.state
        site.folder.chmod(0o755)
        for path in (site.folder, state, *state.iterdir()):
            os.chown(path, OWNER, OWNER)
        yield site


@contextmanager
def owners_scorer(site):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*python_as(OWNER), "-c", SCORER, site.path], **pipes) as scorer:
        assert scorer.stdout.readline() == "ready\n"
        yield
    assert scorer.returncode == 0


def owner_can(site, action):
    done = run_as(OWNER, "models", site.path, action, "--sensor=silicon")
    assert done.returncode == 0, done.stderr
    assert open_sensor(site.config, "silicon").status().frozen == (action == "freeze")


@pytest.mark.parametrize("umask", [0, 0o022])
def test_a_new_state_is_private_whatever_the_umask(site, umask):
    (site.folder / "state").rmdir()
    config, before = site.add(trained=False).config, os.umask(umask)
    try:
        with serving(config) as running:
            running.until(bool)
            command(config, "silicon", Command("off", tag="oxygen"))
    finally:
        os.umask(before)
    assert modes(config.state) == CLOSED


@pytest.mark.parametrize("shared", [False, True])
def test_an_earlier_releases_state_is_closed_but_not_a_folder_with_other_uses(site, shared):
    state = site.add().config.state
    for name in ("commands", "website")[: 1 + shared]:
        (state / name).mkdir()
    (state / "silicon.lock").touch()
    for path in (state, *state.iterdir()):
        path.chmod(0o755 if path.is_dir() else 0o644)
    with serving(site.config) as running:
        running.until(bool)
    assert modes(state) == CLOSED | ({"state": 0o755, "website": 0o755} if shared else {})


def test_roots_commands_leave_nothing_of_roots_and_are_audited_as_roots(owned, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ann")
    state, lims = owned.config.state, owned.folder / "lims.csv"
    lims.write_text("sampled,silicon\n2025-01-03T01:30:00Z,0.5\n")
    lims.chmod(0o600)

    def root_can(*typed):
        done = run_as(ROOT, typed[0], owned.path, *typed[1:])
        assert done.returncode == 0, done.stderr
        assert owners(state) == {OWNER}
        assert open_store(owned.config, "silicon").audit()[-1].user == "ann as root"

    root_can("labs", "import", lims)
    root_can("labs", "withdraw", "2025-01-03T01:30:00Z")
    root_can("models", "freeze")
    with owners_scorer(owned):
        root_can("models", "unfreeze")
        owner_can(owned, "freeze")


def test_root_is_told_to_run_the_scorer_as_the_owner(owned):
    done = run_as(ROOT, "serve", owned.path)
    assert done.returncode == 1 and f"sudo -u '#{OWNER}'" in done.stderr
    assert owners(owned.config.state) == {OWNER}


@pytest.mark.parametrize("name", ["silicon.sqlite", "silicon.lock"])
def test_a_file_of_roots_gets_the_chown_that_mends_it(owned, name):
    (path := owned.config.state / name).touch()
    os.chown(path, ROOT, ROOT)
    done = run_as(OWNER, "models", owned.path, "freeze")
    assert done.returncode == 1 and f"chown -R USER {path.parent}" in done.stderr
    os.chown(path, OWNER, OWNER)
    owner_can(owned, "freeze")


def test_a_commands_folder_of_roots_stops_only_commands(owned):
    (folder := owned.config.state / "commands").mkdir()
    (folder / "silicon.a.request").write_bytes(pack(Command("freeze")))
    with owners_scorer(owned):
        done = run_as(OWNER, "models", owned.path, "freeze")
        assert done.returncode == 1 and f"chown -R USER {folder.parent}" in done.stderr
        owned.send_rows(LIVE[:5])
        until(lambda: open_sensor(owned.config, "silicon").time == LIVE.times[4])
    assert not open_sensor(owned.config, "silicon").status().frozen


def test_another_user_is_refused_and_leaves_nothing(owned):
    done = run_as(OTHER, "models", owned.path, "freeze")
    assert done.returncode == 1 and "run this as the scorer's user" in done.stderr
    assert owners(owned.config.state) == {OWNER}


def test_a_state_of_another_user_stops_no_other_sensor(owned):
    state = owned.add("twin").config.state
    state.chmod(0o777)
    os.chown(state / "twin.sqlite", OTHER, OTHER)
    with owners_scorer(owned):
        owner_can(owned, "freeze")


def test_no_bad_request_stops_the_scorer(site):
    config = site.add().config
    folder, timeless = config.state / "commands", Command("withdraw", sampled=1.0)
    object.__setattr__(timeless, "sampled", nan)
    contents = b"", b"junk", pack(Command("freeze"))[:-5], pack([1]), pack(timeless)
    with serving(config) as running:
        running.until(bool)
        (folder / "silicon.folder.request").mkdir(parents=True)
        (folder / "silicon.link.request").symlink_to("/dev/zero")
        os.mkfifo(folder / "silicon.pipe.request")
        (folder / "silicon.unanswerable.answer").mkdir()
        (folder / "silicon.unanswerable.request").write_bytes(pack(Command("add")))
        for number, data in enumerate(contents):
            (folder / f"silicon.{number}.request").write_bytes(data)
        until(lambda: not any(path.is_file() for path in folder.glob("*.request")))
        command(config, "silicon", Command("freeze"))
        assert running.until(lambda health: health.status.frozen)
    assert [change.action for change in open_store(config, "silicon").audit()][
        -1
    ] == "models freeze"


def test_commands_at_once_are_all_applied_with_a_scorer_and_without(site):
    config = site.add().config

    def withdraw(labs):
        actions = [Command("withdraw", sampled=lab.sampled) for lab in labs]
        with ThreadPoolExecutor(len(actions)) as pool:
            list(pool.map(lambda action: command(config, "silicon", action), actions))

    withdraw(LABS[:8])
    with serving(config):  # it starts while they run
        withdraw(LABS[8:16])
        withdraw(LABS[16:24])
    states = [entry.state for entry in open_sensor(config, "silicon").lab_entries]
    assert states[:24] == [LabState.WITHDRAWN] * 24


def test_a_scorer_waits_for_a_command_however_long_that_takes(site):
    database = open_store(site.add().config, "silicon").database
    (turn := ExitStack()).enter_context(database.turn())
    assert database.claim(0)
    with serving(site.config, claim=0.0) as running:
        time.sleep(0.5)
        assert not running.outcome.done()
        database.release()
        turn.close()
        running.until(bool)


def test_a_command_that_a_stopping_scorer_left_is_applied_to_the_store(site):
    config = site.add().config
    (holder := open_store(config, "silicon").database).claim(0)
    with ThreadPoolExecutor(1) as pool:
        told = pool.submit(command, config, "silicon", Command("freeze"))
        until(lambda: list((config.state / "commands").glob("*.request")))
        holder.release()
        assert told.result().startswith("Frozen")


def test_a_scorer_of_the_first_release_is_still_the_one_writer(site):
    config = site.add().config
    with (
        FileLock(config.state / "silicon.lock"),
        pytest.raises(SoftSensorError, match="nothing was changed"),
    ):
        command(config, "silicon", Command("freeze"), patience=0.1)


def test_sensors_that_cannot_start_keep_no_other_down(site, caplog):
    history = str(write_history(site.folder / "history.csv", zoned=False))
    with serving(site.add("local", trained=False, history=history).config) as running:
        running.until(bool, "local")
    site.add("local", trained=False, history=history, timezone="Asia/Tokyo")
    site.sensors["local"].pop("history")
    site.add("damaged").add("silicon").send_rows(LIVE[:5])
    (site.config.state / "damaged.sqlite").write_bytes(b"not a database" * 99)
    with serving(site.config) as running:
        running.reaches(LIVE.times[4])
        assert running.service.health.failed == ("damaged", "local")
        shown = urlopen(f"http://127.0.0.1:{running.service.port}/metrics").read().decode()
        command(site.config, "local", Command("off", tag="oxygen"))
    assert 'softsensor_up{sensor="damaged"} 0.0' in shown
    assert "damaged cannot start: " in caplog.text and "local cannot start: " in caplog.text
    assert "timezone" not in [change.subject for change in open_store(site.config, "local").audit()]
    with (
        pytest.raises(SoftSensorError, match="is damaged"),
        serving(site.config, ["local", "damaged"]) as running,
    ):
        running.until(bool)


def test_a_state_that_is_ruined_under_the_scorer_stops_only_its_own_sensor(site):
    with serving(site.add().add("twin").config) as running:
        running.until(bool, "twin")
        (junk := site.folder / "junk").write_bytes(b"not a database" * 99)
        junk.replace(site.config.state / "twin.sqlite")
        site.send_rows(LIVE[:5])
        running.until(lambda _: running.service.health.failed == ("twin",))
        with pytest.raises(SoftSensorError, match="twin has stopped"):
            command(site.config, "twin", Command("freeze"))
        site.send_rows(LIVE[5:10])
        running.reaches(LIVE.times[9])
