from uuid import uuid4

import fsspec
import pandas as pd
import pytest

from bitstore import TableError
from bitstore.io.downloads import download, is_download
from bitstore.tables.readers.files import find_files
from pipelines.reliability.services import FAILURES, http_server
from tests import sizes


def test_a_copy_is_whole_and_changes_only_with_its_source(tmp_path, shrink):
    shrink(sizes.SHORT_PAUSES)
    (source := tmp_path / "my table.csv").write_bytes(b"1,2\n" * 200_000)
    with http_server(tmp_path, failure_rate=0.4) as server:
        url = f"{server.url}/my%20table.csv?token=hunter2"
        copy = download(url)
        written = copy.stat().st_mtime_ns
        while set(server.failures) != set(FAILURES):
            assert download(url).read_bytes() == source.read_bytes()
        assert (copy.name, copy.stat().st_mtime_ns) == (source.name, written)
        assert is_download(copy) and not is_download(source) and "hunter2" not in str(copy)
        source.write_bytes(b"3,4\n" * 200_000)
        assert download(url).read_bytes() == source.read_bytes()
        with pytest.raises(TableError, match=r"There is no file .*/typo\.csv\. Check"):
            download(f"{server.url}/typo.csv?token=hunter2", TableError)


def test_remote_partitions_keep_keys_that_windows_forbids_in_a_name():
    root, keys = f"memory://{uuid4().hex}/data", ["12:30", "12_30", "12|30"]
    content = pd.DataFrame({"x": [1]}).to_parquet()
    fsspec.filesystem("memory").pipe({f"{root}/time={key}/part.parquet": content for key in keys})
    assert sorted(dict(file.partition)["time"] for file in find_files(root)) == keys


def test_folders_and_globs_are_copied_where_files_can_be_listed():
    memory, root = fsspec.filesystem("memory"), f"memory://{uuid4().hex}/data"
    memory.pipe({f"{root}/{name}": b"x" for name in ("a.csv", "b.csv", "year=1/c.parquet", "../../up")})

    def names(folder):
        return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}

    assert names(download(root)) == {"a.csv", "b.csv", "year=1/c.parquet", "_/_/up"}
    memory.rm(f"{root}/b.csv")
    assert "b.csv" not in names(download(root))
    assert download(f"{root}/*.csv").name == "*.csv" and names(download(f"{root}/*.csv").parent) == {"a.csv"}
    assert names(download(f"{root}/*.csv", also="(^|/)year=").parent) == {"a.csv", "year=1/c.parquet"}
    with pytest.raises(TableError, match="There is no file"):
        download(f"{root}/*.xlsx", TableError)
