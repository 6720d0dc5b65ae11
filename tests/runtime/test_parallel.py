import threading

import pytest
from dask.callbacks import Callback

from bitstore.runtime import map_tasks


@pytest.mark.parametrize(("workers", "ahead"), [(1, 1), (3, 1), (2, 4), (5, 3)])
def test_results_come_in_order_and_few_are_held(workers, ahead):
    taken, tasks = [], []

    def items():
        for item in range(60):
            taken.append(item)
            yield item

    with Callback(pretask=lambda key, *_: tasks.append(key)):
        for done, result in enumerate(map_tasks(pow, items(), 2, workers=workers, ahead=ahead)):
            assert result == done**2
            assert len(taken) - done <= workers * ahead
    assert len(tasks) == (0 if workers * ahead == 1 else 60)  # With nothing to overlap, Dask is not used.


def test_a_slow_task_does_not_idle_the_other_threads():
    later = threading.Event()

    def task(item):
        return later.wait(30) if item == 0 else later.set() if item == 7 else None

    assert next(map_tasks(task, range(20), workers=2))


def test_no_task_outlives_a_failure():
    started, running = threading.Event(), []

    def task(item):
        if item == 0:
            started.wait(30)
            raise KeyError
        running.append(item)
        started.set()
        threading.Event().wait(0.02)
        running.remove(item)

    with pytest.raises(KeyError):
        list(map_tasks(task, range(50), workers=3))
    assert not running
