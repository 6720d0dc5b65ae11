"""An output that exists is replaced only on request, and only if it is ours."""

from bitstore.errors import StoreError
from bitstore.store.backends.files import Files
from bitstore.store.format.record import Commit, read_attributes, read_commit
from bitstore.store.format.writer import is_vacant


def check_ours(files: Files) -> None:
    """Refuse a place that holds anything but a store, before a lock is put there."""
    try:
        if read_attributes(files) is None and not is_vacant(files):
            raise StoreError(f"{files} exists and is not a store.")
    except StoreError as error:
        raise StoreError(f"{error} It is never replaced: choose another name.") from None


def existing(files: Files, overwrite: bool) -> Commit | None:
    """The commit of a store that is already at this place and may not be replaced, if there is one."""
    return None if overwrite else read_commit(files)


def taken(files: Files, commit: Commit) -> StoreError:
    if commit.record:
        return StoreError(
            f"{files} exists, and was made from other content or settings. Choose another name, or "
            "replace it with --overwrite."
        )
    return StoreError(
        f"{files} is unfinished, and was begun with other content or settings. Repeat that command to finish "
        "it, or start anew with --overwrite."
    )
