import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

from softsensor.search.workers import InProcess


def blas_threads(task=None):
    return task, {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_tasks_run_on_one_blas_thread_and_come_back_in_order():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with InProcess(3).share(blas_threads) as evaluate:
            for count in (0, 1, 7):
                assert evaluate(range(count)) == [(task, {1}) for task in range(count)]
        assert blas_threads() == before
