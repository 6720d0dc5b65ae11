import gc
import threading

import numpy  # noqa: F401 (loads a BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bitstore.runtime import background, concurrently, map_tasks


def thread_of(_):
    return threading.current_thread()


def nested_sum(count):
    return sum(map_tasks(abs, range(count), workers=1))


def test_calls_share_their_threads():
    assert len({thread for _ in range(5) for thread in map_tasks(thread_of, range(8), workers=2)}) <= 2


def test_a_task_may_map_tasks_of_its_own():
    assert list(map_tasks(nested_sum, [3, 4], workers=1)) == [3, 6]


def test_with_nothing_to_overlap_the_caller_does_the_work():
    assert set(map_tasks(thread_of, range(3), workers=1, ahead=1)) == {threading.current_thread()}


def test_waiting_calls_run_together_keep_their_order_and_may_nest():
    together = threading.Barrier(5, timeout=60)
    assert concurrently(lambda n: (together.wait(), n)[1], range(10), most=5) == list(range(10))
    outer = [background(concurrently, abs, range(n)) for n in range(200)]  # more than there are threads
    assert [sum(future.result(60)) for future in outer] == [sum(range(n)) for n in range(200)]


def test_an_error_stops_further_calls_and_waits_for_those_under_way():
    began, failed, ended = threading.Event(), threading.Event(), []

    def call(number):
        if number == 0:
            began.wait(60)
            raise KeyError
        began.set()
        failed.wait(0.2)
        ended.append(number)

    with pytest.raises(KeyError):
        concurrently(call, range(100), most=2)
    assert ended[0] == 1 and len(ended) < 50


def blas_threads(_):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_a_lone_task_runs_in_the_callers_thread_as_it_would_in_another():
    assert list(map_tasks(thread_of, [0], workers=2)) == [threading.current_thread()]
    assert list(map_tasks(nested_sum, [4], workers=2)) == [6]
    assert next(map_tasks(blas_threads, [0], workers=2)) <= {1}
    assert list(map_tasks(abs, [], workers=2)) == []
    assert threading.current_thread() not in map_tasks(thread_of, range(2), workers=2)


@pytest.mark.skipif(not blas_threads(0), reason="threadpoolctl cannot limit this BLAS, such as Accelerate")
def test_blas_keeps_one_thread_until_the_last_pass_ends_and_then_gets_its_own_back():
    gc.collect()  # passes that other tests left unfinished
    with threadpool_limits(2, "blas"):
        before = blas_threads(0)
        first, second = (map_tasks(abs, range(9), workers=2) for _ in range(2))
        assert next(first) == next(second) == 0
        first.close()
        assert blas_threads(0) == {1}
        second.close()
        assert blas_threads(0) == before != {1}
