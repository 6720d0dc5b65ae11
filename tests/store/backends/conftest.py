from uuid import uuid4

import pytest

from bitstore.io import remote
from pipelines.reliability import services


@pytest.fixture(scope="module")
def s3():
    with services.s3_server() as address:
        yield address


@pytest.fixture
def url(s3):
    return f"{s3}/{uuid4().hex}/store.zarr"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 1e-5)
