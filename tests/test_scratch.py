"""What a kill leaves behind is removed later, and nothing else is."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager

import pytest

from softsensor.formats.atomic import replacing
from softsensor.scratch import temporary_folder

HOLDER = """
import pathlib, sys
from softsensor.formats.atomic import replacing
from softsensor.scratch import temporary_folder

with temporary_folder("demo") as folder, replacing(pathlib.Path(sys.argv[1], "out")) as file:
    file.write(b"half")
    file.flush()
    print(folder, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (path := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return path


@contextmanager
def killed_later(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder], **pipes) as process:
        try:
            yield folder / process.stdout.readline().strip()
        finally:
            process.kill()


def left_after_another_run(folder):
    with temporary_folder("ray"), replacing(folder / "later"):
        pass
    (folder / "later").unlink()
    return set(folder.iterdir())


def test_they_stay_while_in_use_and_go_after_a_kill(folder):
    with killed_later(folder):
        assert len(left_after_another_run(folder)) == 2
    assert len(list(folder.iterdir())) == 2
    assert not left_after_another_run(folder)


def test_no_link_is_followed_and_a_similar_name_is_not_enough(folder, tmp_path):
    with killed_later(folder) as first, killed_later(folder) as second:
        pass
    (first.rename(moved := tmp_path / "moved") / "data").touch()
    first.symlink_to(moved)
    (second / "link").symlink_to(moved)
    (own := folder / "softsensor-demo-analysis").mkdir()
    (notes := folder / "softsensor-notes").write_text("mine")
    assert left_after_another_run(folder) == {first, own, notes}
    assert (moved / "data").exists()


WITHOUT_POSIX = """
import os, pathlib, sys
import filelock, pandas, psutil, scipy.signal, sklearn  # these know their platform

sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp"]))
for name in ("geteuid", "getuid", "fchmod", "fchown", "O_NOFOLLOW"):
    delattr(os, name)

from softsensor import SoftSensor
from softsensor.cli import main
from softsensor.demo.furnace import blast_furnace

blast_furnace(700).to_csv("plant.csv", index=False)
for typed in (
    "train plant.csv --target silicon --model kelm --out a.model",
    "predict a.model plant.csv --out estimates.csv",
):
    main(typed.split(), standalone_mode=False)
SoftSensor.load("a.model").save("b.model")
"""


def test_work_on_files_needs_nothing_that_only_posix_has(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_POSIX], cwd=tmp_path, check=True, timeout=300)
    assert len(list(tmp_path.iterdir())) == 4
