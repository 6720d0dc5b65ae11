"""`save` and `load`."""

import json
import os
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from bitstore.errors import ModelError
from bitstore.io.downloads import download
from bitstore.io.outputs import check_file, whole_file
from bitstore.io.urls import is_url
from bitstore.learners.random_layer import RandomLayer
from bitstore.model.description import DESCRIPTION, describe
from bitstore.model.migrations import migrate
from bitstore.model.objects import restore
from bitstore.model.values import Reader, Writer
from bitstore.runtime import Plan

FORMAT_VERSION = 2
MANIFEST = "bitstore-model.json"
DAMAGE = (
    BadZipFile,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
    ArithmeticError,
    EOFError,
    OSError,
    MemoryError,
)
"""What reading and checking a file may raise when it holds anything but a sound model."""
_FIRST_ENTRIES = (b"arrays/0.npy", b"bits/0/")
_EDGE_BYTES = 1024


def _is_model(path: Path) -> bool:
    """Whether this is a model, however damaged. Its name, its first entry or its last one shows it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_EDGE_BYTES)
        file.seek(max(0, path.stat().st_size - _EDGE_BYTES))
        tail = file.read()
    return (
        path.suffix == ".model"
        or not head
        or head[30:].startswith(_FIRST_ENTRIES)
        or MANIFEST.encode() + b"PK" in tail
    )


def check_destination(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuse, before any work is done, a path that `save` would refuse."""
    path = Path(path)
    if path.exists() and not _is_model(path):
        raise ModelError(f"{path} exists and is not a bitstore model, so it is kept. Choose another path.")
    check_file(path, overwrite, ModelError)


def save(model: Any, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a fitted learner with its layer. An older file is replaced only once the new one is whole."""
    if isinstance(model, Pipeline) and len(model) == 2 and isinstance(model[0], RandomLayer):
        model = model[1]  # it carries the layer, and reads raw rows by itself
    check_is_fitted(model)
    check_destination(path, overwrite)
    plan = Plan.of(getattr(model, "memory", None))
    with whole_file(Path(path), overwrite, ModelError) as draft, ZipFile(draft, "w") as archive:
        manifest = {"format_version": FORMAT_VERSION, "model": Writer(archive, plan)(model)}
        archive.writestr(DESCRIPTION, json.dumps(describe(model)))
        archive.writestr(MANIFEST, json.dumps(manifest))


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model from a path or a URL. Bits beyond 64 MiB stay in the file until they are needed."""
    path = download(str(path), ModelError) if is_url(path) else Path(path)
    if not path.is_file():
        raise ModelError(f"There is no model file at {path}. `bitstore train` writes one.")
    try:
        with ZipFile(path) as archive:
            read = Reader(archive)
            manifest = json.load(read.open(MANIFEST))
            if manifest["format_version"] > FORMAT_VERSION:
                raise ModelError(
                    f"{path} has model format {manifest['format_version']}, and this bitstore reads up to "
                    f"{FORMAT_VERSION}. Upgrade bitstore."
                )
            saved = read(manifest["model"])
            added = migrate(saved, manifest["format_version"])
            vars(model := restore(saved)).update(added)
            return model
    except ModelError:
        raise
    except DAMAGE as error:
        if not _is_model(path):
            raise ModelError(f"{path} is not a bitstore model. `bitstore train` writes one.") from None
        raise ModelError(
            f"{path} is damaged or is not a bitstore model ({error}). Restore it from a copy, or train again."
        ) from None
