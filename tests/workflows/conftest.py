import pytest

import bitstore
from tests.workflows.customers import customers


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """`customers(400)`, with the target `churned`. `spend` feeds the layer, and `shop` and `value` do not."""
    location = tmp_path_factory.mktemp("customers") / "customers.zarr"
    return bitstore.build(customers(400), location, "churned", id="key", carry=["shop", "value"], nodes=512)
