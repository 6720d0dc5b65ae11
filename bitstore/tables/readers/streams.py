"""A file's bytes and text, whatever its compression, encoding and line ends."""

import codecs
import io
import re
import sys
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from xopen import xopen

from bitstore.errors import TableError
from bitstore.tables.cells import listing
from bitstore.tables.limits import MAX_LINE

CHUNK = 2**21
"""Characters parsed at a time."""

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DECOMPRESSORS = re.compile("(?i)zip|zlib|isal|lzma|zstd")
_UNDECODED = "\udfff"
"""No valid text holds a lone surrogate, so one can mark the place of an error."""
codecs.register_error("bitstore.mark", lambda error: (_UNDECODED, error.end))


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise TableError(f"{path.name} holds {len(names)} files ({listing(names)}). Unpack the table.")
        return archive.open(names[0])


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as stored:
        # xopen would go by the name's suffix, and only without one by the content.
        stored.raw.name = ""  # type: ignore[attr-defined]
        zipped = stored.peek().startswith(b"PK\x03\x04")
        with _only_member(path) if zipped else xopen(stored, "rb", threads=0) as file:
            yield file


@contextmanager
def _open_text(path: Path, encoding: str | None, errors: str) -> Iterator[io.TextIOWrapper]:
    with _open_bytes(path) as file:
        start = file.read(4)
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
    with _open_bytes(path) as file:
        yield io.TextIOWrapper(file, next(marked, encoding or "utf-8"), errors)


def count_mark(text: str, mark: str) -> int:
    """How often an ASCII character occurs. For a long text this is several times quicker than `str.count`."""
    if len(text) < 2**12:
        return text.count(mark)
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord(mark)))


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
        self.count += count_mark(text, "\n")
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
def open_lines(
    path: Path, encoding: str | None, last: int = sys.maxsize, errors: str = "strict"
) -> Iterator[Lines]:
    """The text is what its byte-order mark says, or else in `encoding`, or else UTF-8."""
    try:
        with _open_text(path, encoding, errors) as file:
            yield Lines(file, path.name, last)
    except UnicodeError:
        raise _wrong_encoding(path, encoding) from None
    except Exception as error:
        if not _is_damage(error):
            raise
        raise TableError(f"{path.name} is cut off or damaged ({error}). Fetch or write it again.") from None


def _is_damage(error: Exception) -> bool:
    """Each decompressor has an error class of its own, and zipfile's for a password is RuntimeError."""
    library = type(error).__module__ + type(error).__name__
    return isinstance(error, EOFError | OSError | RuntimeError) or bool(_DECOMPRESSORS.search(library))


def _wrong_encoding(path: Path, encoding: str | None) -> TableError:
    line = 1
    with suppress(UnicodeError, EOFError), _open_text(path, encoding, "bitstore.mark") as file:
        encoding = file.encoding.removesuffix("-sig")
        while text := file.read(CHUNK):
            good, mark, _ = text.partition(_UNDECODED)
            line += good.count("\n")
            if mark:
                break
    return TableError(
        f"Line {line:,} of {path.name} is not {encoding} text. Name the file's encoding. From Windows or "
        "Excel it is most likely --encoding cp1252 (cp1250 in Central Europe, "
        "cp1251 for Cyrillic, shift_jis for Japanese)."
    )
