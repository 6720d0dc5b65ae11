import subprocess
import sys

import bitstore
from tests.store import kit

SCRIPT = """
import sys
from bitstore.cli.app import app

for command in (["verify", "store.zarr"], ["copy", "store.zarr", "a.zip"], ["copy", "a.zip", "b.zarr"]):
    app(command, standalone_mode=False)
print(sorted({"dask", "numba", "pandas", "pyarrow", "sklearn", "zarr"} & sys.modules.keys()))
"""


def test_a_small_store_is_verified_and_copied_without_the_slow_imports(path):
    store = kit.build(kit.frame(), path)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=path.parent)
    assert output.splitlines()[-1] == b"[]"
    assert kit.contents(bitstore.open(path.with_name("b.zarr"))) == kit.contents(store)
