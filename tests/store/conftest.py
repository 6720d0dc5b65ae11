import pytest

import bitstore
from bitstore.store.format import record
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


@pytest.fixture
def stopped_clock(monkeypatch):
    """Two stores that were made alike are then equal byte for byte."""
    moment = record.now()
    monkeypatch.setattr(record, "now", lambda: moment)
