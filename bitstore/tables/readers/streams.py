"""A file's bytes and text, whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import sys
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.tables.cells import listing
from bitstore.tables.limits import MAX_LINE

CHUNK = 2**21
"""Characters parsed at a time."""


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# Bytes that are not UTF-8 are Windows-1252, however late in the file the first one comes.
codecs.register_error("windows-1252", _as_windows_1252)


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise TableError(f"{path.name} holds {len(names)} files ({listing(names)}). Unpack the table.")
        return archive.open(names[0])


_OPENERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, "zstd"),
    b"PK\x03\x04": _only_member,
}


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    magic = first_bytes(path)
    opener = next((opener for prefix, opener in _OPENERS.items() if magic.startswith(prefix)), None)
    try:
        with opener(path) if opener else path.open("rb") as file:
            yield file
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
        raise TableError(f"{path.name} is cut off or damaged ({error}). Fetch or write it again.") from None


class Lines:
    """Text in whole lines, which are counted and cannot outgrow the limit."""

    def __init__(self, file: IO[str], origin: str, last: int) -> None:
        self.file, self.origin, self.last = file, origin, last
        self.count = 0

    def __iter__(self) -> Iterator[str]:
        return iter(lambda: self.read(0), "")

    def skip(self, n_lines: int) -> int:
        """Pass over some lines, and return how many have been passed in all."""
        self.count += sum(1 for _ in islice(self.file, n_lines))
        return self.count

    def read(self, size: int = CHUNK) -> str:
        """About `size` characters, up to the end of a line; empty once line `last` has been read."""
        if (room := self.last - self.count) <= 0:
            return ""
        text = self.file.read(size)
        rest = self.file.readline(MAX_LINE)
        # Several times quicker than str.count.
        self.count += int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n")))
        if len(rest) == MAX_LINE:
            raise TableError(
                f"Line {self.count + 1:,} of {self.origin} is longer than the limit of {MAX_LINE:,} "
                "characters. Check that the file is a table with one row to a line."
            )
        self.count += bool(rest or (text and not text.endswith("\n")))
        if self.count > self.last:
            self.count = self.last
            return "\n".join((text + rest).split("\n")[:room]) + "\n"
        return text + rest

    def last_before(self, n_filled: int) -> int:
        """Read to the end, and give the number of the line above the last few that hold a cell."""
        filled = (above for above, line in enumerate(self.file, self.count) if line.strip(' \t\n,;|"'))
        final = deque(filled, maxlen=n_filled)
        return final[0] if final else 0


@contextmanager
def open_lines(path: Path, encoding: str | None, last: int = sys.maxsize) -> Iterator[Lines]:
    with open_bytes(path) as file:
        found = encoding or json.detect_encoding(file.read(4))
    if codecs.lookup(found).name == "utf-8":
        found = "utf-8-sig"
    errors = "windows-1252" if found == "utf-8-sig" and not encoding else "strict"
    with open_bytes(path) as file:
        lines = Lines(io.TextIOWrapper(file, found, errors), path.name, last)
        try:
            yield lines
        except UnicodeError:
            raise TableError(
                f"{path.name} is cut off, or is not {found} text, after line {lines.count:,}. "
                "Name its encoding with --encoding."
            ) from None
        except EOFError as error:
            raise EOFError(f"it ends early, some way after line {lines.count:,}") from error
