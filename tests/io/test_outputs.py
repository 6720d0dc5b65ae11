import os
import threading

import pytest

from bitstore import BitstoreError
from bitstore.io.outputs import whole_file


def test_the_draft_of_a_killed_writer_is_cleared_and_no_other(tmp_path):
    drafts = {}
    for name in ("a" * 255, "b"):
        with whole_file(tmp_path / name, False) as drafts[name]:
            drafts[name].write_text("old")
        drafts[name].write_text("left by a kill")
    with whole_file(tmp_path / "b", True) as draft:
        draft.write_text("new")
    assert set(tmp_path.iterdir()) == {tmp_path / "b", tmp_path / ("a" * 255), drafts["a" * 255]}
    assert (tmp_path / "b").read_text() == "new"


def test_concurrent_saves_leave_each_other_alone_and_the_last_one_stays(tmp_path):
    with whole_file(tmp_path / "a", True) as first:
        first.write_text("first")
        with whole_file(tmp_path / "a", True) as second:
            second.write_text("second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_without_overwrite_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(BitstoreError, match="exists"), whole_file(tmp_path / "a", False) as draft:
        draft.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path):
    """Only Windows makes the writer wait."""
    (tmp_path / "a").write_text("old")
    reader = (tmp_path / "a").open()
    with whole_file(tmp_path / "a", True) as draft:
        draft.write_text("new")
        threading.Timer(0.1, reader.close).start()
    assert (tmp_path / "a").read_text() == "new"


@pytest.mark.skipif(os.name != "posix", reason="macOS is simulated with the module fcntl")
def test_on_macos_the_drive_is_flushed_for_the_file_and_for_its_name(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", lambda file, command: flushed.append((os.fstat(file).st_ino, command)))
    with whole_file(tmp_path / "a", False) as draft:
        draft.write_text("new")
    assert flushed == [((tmp_path / "a").stat().st_ino, 51), (tmp_path.stat().st_ino, 51)]
