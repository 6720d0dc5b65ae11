"""An output file appears only once it is whole, and replaces another only on request."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from xxhash import xxh3_64_hexdigest

from bitstore.errors import BitstoreError


def check_file(path: Path, overwrite: bool, refusal: type[BitstoreError] = BitstoreError) -> None:
    """Refuse, before the work starts, a path that `whole_file` would refuse."""
    if path.exists() and not path.is_file():
        raise refusal(f"{path} is not a regular file. Name a file to write.")
    if path.exists() and not overwrite:
        raise refusal(f"{path} exists. Choose another name, or replace it with --overwrite (overwrite=True).")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise refusal(f"The folder {path.parent} does not exist, or cannot be written to. Choose another.")


@contextmanager
def whole_file(path: Path, overwrite: bool, refusal: type[BitstoreError] = BitstoreError) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only if all goes well."""
    check_file(path, overwrite, refusal)
    final = path.resolve()
    stem = f".{xxh3_64_hexdigest(os.fsencode(final.name))}"  # the name itself may be too long to extend
    draft = final.with_name(f"{stem}.{uuid4().hex}.partial")
    try:
        for killed in final.parent.glob(f"{stem}.*.partial"):
            killed.unlink(missing_ok=True)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        check_file(path, overwrite, refusal)
        if final.exists():
            draft.chmod(final.stat().st_mode)
        draft.replace(final)
    except OSError as error:
        raise refusal(f"Could not write {path}: {error.strerror or error}. Nothing was replaced.") from None
    finally:
        draft.unlink(missing_ok=True)
