import os
import signal
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

from softsensor import AquilaKELM, NSDEEnsemble
from softsensor.cluster.evaluators import open_workers
from softsensor.cluster.session import NICENESS
from softsensor.errors import SoftSensorError
from softsensor.sensor.starting import train_first
from tests.clusters import descendants, ray_cluster
from tests.sensors import blank, furnace_events, furnace_settings


def fit_everything(workers):
    """What each tuned model predicts, in units of its target's spread."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (400, 4))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.05 * rng.normal(size=400)
    estimators = (
        AquilaKELM(random_state=1, workers=workers),
        NSDEEnsemble(generations=8, random_state=1, workers=workers),
    )
    predictions = [e.fit(x[:300], y[:300]).predict(x[300:]) / y.std() for e in estimators]

    rows, labs = furnace_events(1100)
    sensor = blank(furnace_settings(model="auto"))
    sensor.load_history(rows[:1000], labs)
    train_first(sensor, workers)
    spread = np.std([lab.value for lab in labs])
    return np.array([*predictions, sensor.score(rows[1000:]).estimates.estimate / spread])


@pytest.fixture(scope="module")
def in_process():
    with open_workers(None) as workers:
        return fit_everything(workers)


class Witness:
    """Workers that note which node evaluated each task."""

    def __init__(self, workers):
        self.workers, self.nodes = workers, set()

    @contextmanager
    def share(self, objective):
        def signed(task):
            import ray

            return objective(task), ray.get_runtime_context().get_node_id()

        def evaluate(tasks):
            results = signed_map(tasks)
            self.nodes |= {node for _, node in results}
            return [result for result, _ in results]

        with self.workers.share(signed) as signed_map:
            yield evaluate


class TestLocal:
    @pytest.fixture(scope="class")
    @classmethod
    def workers(cls):
        before = set(descendants()), os.environ.get("RAY_AUTH_TOKEN")
        with open_workers("local") as workers:
            yield workers
        assert (set(descendants()), os.environ.get("RAY_AUTH_TOKEN")) == before

    def test_a_seed_gives_the_same_models_as_in_process(self, workers, in_process):
        np.testing.assert_allclose(fit_everything(workers), in_process, rtol=0, atol=1e-6)

    def test_an_objective_goes_to_each_evaluator_once(self, workers):
        class Counter:
            calls = 0

            def __call__(self, _):
                self.calls += 1
                return os.getpid(), self.calls

        with workers.share(Counter()) as evaluate:
            results = [result for _ in range(3) for result in evaluate(range(8))]
            assert evaluate([]) == []
        assert len(set(results)) == 24  # a fresh copy would count from 1 again

    def test_evaluators_use_one_blas_thread_at_low_priority(self, workers):
        def look(_):
            import scipy.linalg  # noqa: F401

            blas = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
            return {pool["num_threads"] for pool in blas}, os.nice(0)

        with workers.share(look) as evaluate:
            assert evaluate([0, 1]) == [({1}, min(os.nice(0) + NICENESS, 19))] * 2

    def test_an_objective_s_error_comes_back_as_it_is(self, workers):
        def refuse(task):
            raise SoftSensorError(f"not {task}")

        with pytest.raises(SoftSensorError, match=r"^not 7$"), workers.share(refuse) as evaluate:
            evaluate([7])

    def test_an_evaluator_killed_at_work_is_replaced(self, workers, tmp_path):
        def square(task):
            if task == 3 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return task**2

        with workers.share(square) as evaluate:
            assert evaluate(range(8)) == [task**2 for task in range(8)]
        assert (tmp_path / "killed").exists()

    def test_a_task_that_kills_every_evaluator_is_given_up(self, workers):
        with (
            pytest.raises(SoftSensorError, match="keep dying"),
            workers.share(lambda _: os.kill(os.getpid(), signal.SIGKILL)) as evaluate,
        ):
            evaluate([0])


def test_no_more_evaluators_work_than_were_asked_for():
    with open_workers("local", most=1) as workers, workers.share(lambda _: os.getpid()) as evaluate:
        assert len(set(evaluate(range(8)))) == 1
    with pytest.raises(ValueError, match="at least 1"), open_workers("local", most=0):
        pass


def test_three_nodes_share_the_work_and_outlast_one_of_them(in_process, monkeypatch):
    monkeypatch.setenv("RAY_health_check_period_ms", "500")  # the head notices a death sooner
    with ray_cluster(3) as cluster, open_workers(cluster.address) as workers:
        witness = Witness(workers)
        np.testing.assert_allclose(fit_everything(witness), in_process, rtol=0, atol=1e-6)
        assert len(witness.nodes) == 3

        [raylet] = descendants("raylet/raylet", cluster.processes[2].pid)
        victim = raylet.pid

        def negate(task):
            if task == 4 and psutil.pid_exists(victim):
                os.kill(victim, signal.SIGKILL)
            time.sleep(0.05)
            return -task

        with witness.share(negate) as evaluate:
            assert evaluate(range(20)) == [-task for task in range(20)]
            assert cluster.processes[2].wait(60) == 1
            witness.nodes.clear()
            assert evaluate(range(6)) == [-task for task in range(6)]
        assert len(witness.nodes) == 2
