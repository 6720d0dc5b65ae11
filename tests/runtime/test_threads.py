import gc
import threading
import weakref
from concurrent.futures import CancelledError
from contextvars import ContextVar

import numpy as np
import pytest

from bitstore.runtime.threads import Threads

WAIT = 60


@pytest.mark.parametrize("count", [1, 2, 5])
def test_nested_calls_keep_their_order_and_their_context_on_no_more_threads_than_asked(count):
    threads, seen, name = Threads(count), set(), ContextVar("name")
    name.set("outer")

    def tree(depth):
        seen.add(threading.get_ident())
        return list(threads.map(tree, range(depth))) if depth else name.get()

    def expected(depth):
        return list(map(expected, range(depth))) if depth else "outer"

    assert tree(9) == expected(9)
    assert len(seen) <= count


def test_a_thread_that_waits_helps_with_the_steps_of_the_call_that_it_waits_for():
    threads, meeting = Threads(2), threading.Barrier(2, timeout=WAIT)

    def job(n_steps):
        meeting.wait()
        return sorted(threads.map(lambda _: meeting.wait(), range(n_steps)))

    assert list(threads.map(job, [0, 2])) == [[], [0, 1]]
    assert list(threads.map(job, [2, 0])) == [[0, 1], []]


def test_an_error_stops_the_calls_beside_it_at_their_next_fork():
    threads, meeting, ends = Threads(2), threading.Barrier(2, timeout=WAIT), []

    def job(number):
        meeting.wait()
        if not number:
            raise KeyError("first")
        try:
            while True:
                list(threads.map(abs, range(2)))
        except CancelledError:
            ends.append(number)
            raise

    with pytest.raises(KeyError, match="first"):
        list(threads.map(job, range(10)))
    assert ends == [1]


def test_a_call_for_later_runs_once_and_on_one_thread_only_if_it_is_asked_for():
    calls, began = [], threading.Event()
    with Threads(1).later(lambda: calls.append("unasked")):
        pass
    with Threads(2).later(lambda: began.set() or calls.append("asked") or 7) as result:
        assert began.wait(WAIT)
        assert (result(), result()) == (7, 7)
    assert calls == ["asked"]


def test_nothing_is_kept_once_the_results_are_in():
    gc.disable()
    try:
        array = np.ones(3)
        reference = weakref.ref(array)
        assert list(Threads(2).map(array.__getitem__, range(3))) == [1, 1, 1]
        del array
        assert reference() is None
    finally:
        gc.enable()
