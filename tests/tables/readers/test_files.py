import fsspec
import pytest

import bitstore
from bitstore import TableError
from pipelines.reliability.services import http_server


def test_a_table_at_a_url_gives_the_store_of_its_file(shop, tmp_path):
    shop.to_csv(tmp_path / "shop.csv.gz", index=False)
    local = bitstore.build(tmp_path / "shop.csv.gz", tmp_path / "local", "target", nodes=64)
    with http_server(tmp_path) as server:
        remote = bitstore.build(
            f"{server.url}/shop.csv.gz?token=abc", tmp_path / "remote", "target", nodes=64
        )
        with pytest.raises(TableError, match=r"no file http://.*/absent\.csv\. ") as refusal:
            bitstore.build(f"{server.url}/absent.csv?token=abc", tmp_path / "absent")
    assert (remote.bits.words() == local.bits.words()).all() and "abc" not in str(refusal.value)


def test_a_remote_folder_keeps_its_partitions_and_is_read_by_this_process(shop, read):
    for key, rows in shop.groupby("target"):
        with fsspec.open(f"memory://shop/target={key}/0.parquet", "wb") as file:
            rows.drop(columns="target").to_parquet(file, index=False)
    for url in ("memory://shop/", "memory://shop/*/*.parquet"):
        got = read(url, "target")
        got.assert_same(read(shop.sort_values("target", kind="stable"), "target"))
        assert got.table.parts() is None
