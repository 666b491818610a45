"""What a kill leaves behind is removed later, and nothing else is."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import pytest

from softsensor.formats.atomic import replacing
from softsensor.scratch import temporary_folder
from tests.users import OTHER, need_root

HOLDER = """
import pathlib, sys
from softsensor.formats.atomic import replacing
from softsensor.scratch import temporary_folder

with temporary_folder("demo") as (folder, _), replacing(pathlib.Path(sys.argv[1], "out")) as file:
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


def test_those_of_another_user_stay(folder):
    need_root()
    with killed_later(folder):
        pass
    for path in folder.iterdir():
        os.chown(path, OTHER, OTHER)
    assert len(left_after_another_run(folder)) == 2
