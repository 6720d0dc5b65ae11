import os
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import sklearn  # noqa: F401 (budgets leave room for it once it is loaded, so no test may come before that)
from hypothesis import HealthCheck, settings

from tests import sizes

# No test, and no process that one starts, may ask a cloud machine's metadata service for credentials.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")

settings.register_profile(
    "quick", max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """Real data sets, kept beside the checkout. Tests that need them skip where they are absent."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the shared data sets are not here")
    return folder


@pytest.fixture
def shrink():
    """`shrink(sizes.NAME)` holds until the test ends."""
    with ExitStack() as stack:
        yield lambda named: stack.enter_context(sizes.shrunk(named))


@pytest.fixture
def hook(monkeypatch):
    """`hook(owner, name, function)` replaces a function, and fails the test if the new one never runs."""
    unused = {}

    def replace(owner, name, function):
        def run(*arguments, **options):
            unused.pop(run, None)
            return function(*arguments, **options)

        unused[run] = name
        monkeypatch.setattr(owner, name, run)

    yield replace
    assert not unused, f"These hooks never ran: {list(unused.values())}"


@pytest.fixture
def crowd_memory(hook):
    """After a call, the system says that this process holds a terabyte.

    A job that is given `memory` then has nothing to spare for caches, large blocks or more workers.
    """
    return lambda: hook(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=10**12))
