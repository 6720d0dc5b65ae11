import time

from bitstore.cli.learn import prefetched
from pipelines.reliability.services import http_server
from tests.store import kit


def test_the_bits_of_a_remote_store_arrive_before_they_are_read_and_only_once(tmp_path):
    path = tmp_path / "store.zarr"
    local = kit.build(kit.frame(100), path)
    chunks = sorted(f"/store.zarr/{key}" for key in kit.snapshot(path) if key.startswith("bits/c/"))
    with http_server(path.parent) as server:
        remote = prefetched(f"{server.url}/store.zarr")
        deadline = time.monotonic() + 60
        while not set(chunks) <= set(server.requests):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert kit.contents(remote) == kit.contents(local)
        assert sorted(request for request in server.requests if "/bits/c/" in request) == chunks
        for other in (str(path), f"{server.url}/table.csv"):
            assert prefetched(other) == other
