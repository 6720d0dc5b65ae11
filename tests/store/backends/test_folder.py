import errno
import os
import pickle
import shutil
import stat
from contextlib import ExitStack

import pytest

import bitstore
from bitstore import StoreError
from bitstore.store.backends.folder import Folder
from tests.store import kit

CHANGES = {
    "write": lambda files: files.write("bits/c/0/0", b"stale"),
    "move": lambda files: files.move("ledger/next/bits/c/0/0", "bits/c/0/0"),
    "delete": lambda files: files.delete(["bits/c/0/0"]),
}
COMMITTED = {"zarr.json": b"record", "bits/c/0/0": b"chunk", "ledger/next/bits/c/0/0": b"staged"}


def commit(files):
    for key, data in COMMITTED.items():
        files.write(key, data)


@pytest.mark.parametrize("change", CHANGES)
def test_the_tasks_of_an_earlier_writer_change_nothing(path, change):
    with (earlier := Folder(path)).lock():
        commit(earlier)
    with pytest.raises(StoreError, match="taken over"):
        CHANGES[change](pickle.loads(pickle.dumps(earlier)))
    assert kit.snapshot(path).items() >= COMMITTED.items()


@pytest.mark.skipif(os.name != "posix", reason="a lock that is held cannot be deleted here")
@pytest.mark.parametrize("change", CHANGES)
def test_a_writer_whose_lock_is_deleted_at_the_last_moment_changes_nothing(path, monkeypatch, change):
    stale, successor = Folder(path), Folder(path)

    def suspended(real):
        def run(*arguments):
            monkeypatch.undo()
            (path / "ledger/lock").unlink()
            later.enter_context(successor.lock())
            commit(successor)
            return real(*arguments)

        return run

    with ExitStack() as later:
        with stale.lock() as check:
            commit(stale)
            for name in ("replace", "unlink"):
                monkeypatch.setattr(os, name, suspended(getattr(os, name)))
            with pytest.raises(StoreError, match="taken over"):
                CHANGES[change](stale)
                check()
        successor.write("more", b"The stale writer's exit has left its successor at work.")
    assert kit.snapshot(path).items() >= COMMITTED.items()


def test_a_job_that_is_refused_before_it_writes_leaves_no_folder(path):
    with pytest.raises(KeyError), Folder(path).lock():
        raise KeyError
    assert not path.exists()


def test_a_folder_that_finder_has_shown_counts_as_empty(path):
    path.mkdir()
    (path / ".DS_Store").write_bytes(b"view settings")
    assert kit.build(kit.frame(), path).n_rows == 50


@pytest.mark.skipif(os.name != "posix", reason="these are the errors of POSIX systems")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_or_folder_syncs_still_has_one_writer(path, tmp_path, code, hook):
    def no_locks(*_):
        raise OSError(code, os.strerror(code))

    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    hook(pytest.importorskip("fcntl"), "flock", no_locks)
    hook(os, "fsync", files_only)
    kit.build(kit.frame(), path)
    assert bitstore.copy(bitstore.append(path, kit.frame(5, 1)), tmp_path / "copy.zip").n_rows == 55
    with (earlier := Folder(path)).lock(), Folder(path).lock(), pytest.raises(StoreError, match="taken over"):
        earlier.write("zarr.json", b"stale")
    assert bitstore.verify(path).ok


@pytest.mark.parametrize(
    "name",
    [
        "zarr (Laptop's conflicted copy 2025-03-01).json",
        "zarr (Konflikt-Kopie).json",
        "zarr-DESKTOP-4F2.json",
        "zarr.sync-conflict-20250301-101500-ABCDEFG.json",
        "zarr 2.json",
        "zarr.json.conflict1",
    ],
)
def test_the_conflicting_copy_of_a_synced_folder_is_noticed_and_a_backup_is_not(path, tmp_path, name):
    kit.build(kit.frame(), path)
    shutil.copy(path / "zarr.json", path / name)
    (path / "zarr notes.txt").write_text("mine")
    elsewhere = shutil.copytree(path, tmp_path / "elsewhere")
    for seed, place in enumerate((path, elsewhere), 1):
        assert bitstore.verify(bitstore.append(place, kit.frame(5, seed))).ok
    shutil.copy(elsewhere / "zarr.json", path / name)
    assert list(bitstore.verify(path).damaged) == list(bitstore.verify(path, repair=True).damaged) == [name]
    with pytest.raises(StoreError, match="conflicting copy"):
        bitstore.open(path)
    (path / name).unlink()
    assert bitstore.append(path, kit.frame(5, 2)).n_rows == 60
