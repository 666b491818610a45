import os
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from softsensor.cluster.retrainer import RayRetrainer
from softsensor.search.workers import InProcess
from softsensor.sensor.lifecycle.training import retrain
from tests.clusters import alive, descendants, until
from tests.sensors import blank, furnace_events, furnace_settings


@pytest.fixture(scope="module")
def work():
    sensor = blank(furnace_settings())
    sensor.load_history(*furnace_events(600))
    return sensor.request_retraining().request


def finished(retrainer, count=1):
    results = []
    until(lambda: results.extend(retrainer.poll()) or len(results) >= count)
    return results


class TestOnLocalRay:
    @pytest.fixture(scope="class")
    @classmethod
    def retrainer(cls):
        before = set(descendants())
        with closing(RayRetrainer("local")) as retrainer:
            yield retrainer
            started = set(descendants()) - before
        assert not any(map(alive, started))

    def test_requests_end_in_order_with_the_model_or_the_reason(self, retrainer, work):
        broken = replace(work, window=replace(work.window, values=work.window.values[:0]))
        for name, request in {"b": work, "broken": broken, "a": work}.items():
            retrainer.submit(name, request, timeout=300)
        b, failed, a = finished(retrainer, 3)
        assert [b.sensor, failed.sensor, a.sensor] == ["b", "broken", "a"]
        assert failed.trained.model is None
        assert failed.trained.error
        assert retrainer.up
        expected = retrain(work, InProcess()).model.trial.errors
        for result in (a, b):
            assert result.trained.error is None
            np.testing.assert_allclose(result.trained.model.trial.errors, expected, atol=1e-7)

    @pytest.mark.parametrize("victim", ["ray::Retrainer", "cluster.driver", "cluster.node"])
    def test_a_retraining_survives_the_death_of(self, victim, retrainer, work):
        until(lambda: retrainer.up)
        [process], [actor] = descendants(victim), descendants("ray::Retrainer")
        old = descendants(pid=descendants("cluster.node")[0].pid)
        actor.suspend()  # so that the retraining cannot be over before the blow
        retrainer.submit("a", work, timeout=300)
        process.kill()
        until(lambda: not retrainer.up)
        [result] = finished(retrainer)
        assert result.trained.model
        assert retrainer.up
        assert not any(map(alive, old))

    def test_a_cancelled_request_gives_no_result_whether_or_not_it_has_started(
        self, retrainer, work
    ):
        for name in ("running", "waiting", "kept"):
            retrainer.submit(name, work, timeout=300)
        retrainer.cancel("waiting")
        retrainer.cancel("running")
        assert [result.sensor for result in finished(retrainer)] == ["kept"]

    def test_a_hung_retraining_times_out_and_the_next_one_runs(self, retrainer, work):
        until(lambda: retrainer.up)
        [actor] = descendants("ray::Retrainer")
        actor.suspend()
        retrainer.submit("hung", work, timeout=0.5)
        retrainer.submit("next", work, timeout=300)
        hung, following = finished(retrainer, 2)
        assert (hung.trained.model, hung.trained.error) == (None, "timed out after 0.5s")
        assert following.trained.model
        assert not alive(actor)


def test_a_request_fails_once_ray_has_been_down_for_its_timeout(work, caplog):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with closing(RayRetrainer(f"127.0.0.1:{unused.getsockname()[1]}")) as retrainer:
            retrainer.submit("patient", work, timeout=300)
            retrainer.submit("hasty", work, timeout=1)
            [result] = finished(retrainer)
            assert not retrainer.up
    assert result.sensor == "hasty"
    assert "cannot reach Ray" in result.trained.error
    assert caplog.text.count("cannot reach Ray") == 1


SCORER = """
import sys, time
from softsensor.cluster.retrainer import RayRetrainer

retrainer = RayRetrainer("local")
while not retrainer.up:
    time.sleep(0.05)
print("ray" in sys.modules, flush=True)
input()
"""


def test_a_killed_scorer_leaves_no_process_and_no_file(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", SCORER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)},
    ) as scorer:
        assert scorer.stdout.readline() == b"False\n"
        started = descendants(pid=scorer.pid)
        assert len(started) >= 5
        assert list(tmp_path.iterdir())
        scorer.kill()
    until(lambda: not any(map(alive, started)))
    assert not list(tmp_path.iterdir())
