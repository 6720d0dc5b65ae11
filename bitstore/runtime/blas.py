"""Limiting BLAS to one thread while our own threads use the cores. Apple's Accelerate cannot be limited."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from threading import RLock

from threadpoolctl import ThreadpoolController

_lock = RLock()  # the garbage collector may close a generator's block inside another's
_limits = ExitStack()
_blocks = 0


@lru_cache(1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Looking for the libraries is slow, and is needed again only once an import may have loaded another."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread inside this block.

    The limit holds for the whole process, and blocks in different threads or generators may end in any
    order, so it is lifted when the last of them ends.
    """
    global _blocks
    with _lock:
        _blocks += 1
    try:
        with _lock:
            libraries = _libraries(len(sys.modules))
            if any(library.num_threads != 1 for library in libraries.lib_controllers):
                _limits.enter_context(libraries.limit(limits=1))
        yield
    finally:
        with _lock:
            _blocks -= 1
            if not _blocks:
                _limits.close()
