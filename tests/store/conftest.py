import pytest

import bitstore
from tests.store import kit


@pytest.fixture(autouse=True)
def small_chunks():
    with kit.small_chunks():
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.zarr"


@pytest.fixture
def invert_bits(hook):
    """After a call, every layer gives other bits than before, as a faulty processor might."""
    encode = bitstore.Layer.encode
    return lambda: hook(bitstore.Layer, "encode", lambda *arguments: ~encode(*arguments))
