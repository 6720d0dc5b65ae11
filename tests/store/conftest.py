import pytest

from tests.store import kit


@pytest.fixture(autouse=True)
def small_chunks():
    with kit.small_chunks():
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.zarr"
