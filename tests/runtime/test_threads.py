import threading

from bitstore.runtime import map_tasks


def thread_of(_):
    return threading.current_thread()


def nested_sum(count):
    return sum(map_tasks(abs, range(count), workers=1))


def test_calls_share_their_threads():
    assert len({thread for _ in range(5) for thread in map_tasks(thread_of, range(8), workers=2)}) <= 2


def test_a_task_may_map_tasks_of_its_own():
    assert list(map_tasks(nested_sum, [3, 4], workers=1)) == [3, 6]
