import os
import pickle
from contextlib import ExitStack

import pytest

from bitstore import StoreError
from bitstore.store.backends import folder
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
            for name in ("replace_file", "when_unshared"):
                monkeypatch.setattr(folder, name, suspended(getattr(folder, name)))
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
