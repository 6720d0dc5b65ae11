"""The workers of a joblib search share the cores and the default budget."""

import threading
from functools import partial

import pytest
from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor

from bitstore.runtime import Plan, map_tasks
from bitstore.runtime.threads import Threads


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_a_worker_takes_its_share_of_the_defaults_and_all_of_a_given_budget(backend, monkeypatch):
    def shares():
        import dask.system

        dask.system.CPU_COUNT = 7
        default, given = Plan.of(), Plan.of("100GB")
        return default.workers, default.spare / default.room, given.spare / given.room

    monkeypatch.setattr("dask.system.CPU_COUNT", 7)
    found = Parallel(3, backend=backend)(delayed(shares)() for _ in range(3))
    if backend == "loky":
        get_reusable_executor(reuse=True).shutdown()
    assert found == [pytest.approx((2, 1 / 3, 1), rel=0.05)] * 3
    assert shares() == pytest.approx((7, 1, 1), rel=0.05)


@pytest.mark.parametrize("run", [partial(map_tasks, workers=2), Threads(2).map])
def test_the_threads_of_a_search_do_not_wait_for_each_others_tasks(run):
    together = threading.Barrier(4, timeout=30)

    def job():
        return list(run(lambda _: together.wait(), range(2)))

    first, second = Parallel(2, backend="threading")(delayed(job)() for _ in range(2))
    assert sorted(first + second) == [0, 1, 2, 3]
