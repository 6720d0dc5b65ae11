from uuid import uuid4

import pytest

from pipelines.reliability import services
from tests import sizes


@pytest.fixture(scope="module")
def s3():
    with services.s3_server() as address:
        yield address


@pytest.fixture
def url(s3):
    return f"{s3}/{uuid4().hex}/store.zarr"


@pytest.fixture(autouse=True)
def short_pauses(shrink):
    shrink(sizes.SHORT_PAUSES)
