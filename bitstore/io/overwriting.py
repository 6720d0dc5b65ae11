"""The check that keeps `--overwrite` from replacing what the same command reads."""

import os
from collections.abc import Iterator
from glob import glob
from itertools import combinations
from pathlib import Path
from typing import Any

from bitstore.errors import BitstoreError


def check_apart(outputs: Any, inputs: Any) -> None:
    """Refuse an output that is an input, holds one or is a file of one, and two outputs of one name.

    Both arguments are a path or nested lists of them, and inputs may be patterns. Links are followed.
    Whatever is not a local path, such as None, a frame or a URL, is passed over.
    """
    written = [Path(name) for name in _names(outputs) if name != "-"]
    for one, other in combinations(written, 2):
        if one.resolve() == other.resolve():
            raise BitstoreError(f"{one} is named for two outputs. Give each its own name.")
    if not (existing := [path for path in written if path.exists()]):
        return
    for name in _names(inputs):
        for source in map(Path, [name] if Path(name).exists() else glob(name, recursive=True)):  # noqa: PTH207
            for output in existing:
                if _holds(output, source) or _holds(source, output):
                    raise BitstoreError(
                        f"Writing {output} would destroy {source}, which this command reads. "
                        "Choose another name for the output."
                    )


def _names(given: Any) -> Iterator[str]:
    if isinstance(given, list | tuple):
        for each in given:
            yield from _names(each)
    elif isinstance(given, str | os.PathLike) and "://" not in os.fspath(given):
        yield os.path.expanduser(given)  # noqa: PTH111 (unlike Path's, it accepts an unknown user)


def _holds(outer: Path, inner: Path) -> bool:
    """Compares files rather than names, which differ through links and where letter case is ignored."""
    inner = inner.resolve()
    return any(path.exists() and path.samefile(outer) for path in (inner, *inner.parents))
