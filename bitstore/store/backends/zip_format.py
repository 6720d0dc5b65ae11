"""Finding a store's files in a zip file and unpacking them, from byte ranges that any thread can fetch."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from lzma import LZMAError
from typing import IO

from bitstore.errors import StoreError
from bitstore.store.backends.files import RECORD

_LOCAL_HEADER = struct.Struct("<26xHH")
"""It ends with the lengths of the name and of the extra field, which lie between it and the data."""
MOST_HEADER_BYTES = _LOCAL_HEADER.size + 2 * 2**16

DAMAGE = (zipfile.BadZipFile, zlib.error, LZMAError, struct.error, EOFError, RuntimeError, OSError)
"""What unpacking a damaged entry raises. OSError is from bzip2."""


@dataclass(frozen=True)
class Entry:
    info: zipfile.ZipInfo
    span: range
    """The bytes of the zip file that hold this entry's header and data."""

    def open(self, raw: IO[bytes]) -> zipfile.ZipExtFile:
        """The entry's content, given the bytes of its span. Its CRC is checked at the end."""
        raw.read(sum(_LOCAL_HEADER.unpack(raw.read(_LOCAL_HEADER.size))))
        return zipfile.ZipExtFile(raw, "r", self.info)


class Directory(dict[str, Entry]):
    """The entry of each key. The store may be the whole archive or its one top folder."""

    def __init__(self, file: IO[bytes], size: int, name: str) -> None:
        try:
            infos = sorted(zipfile.ZipFile(file).infolist(), key=lambda info: info.header_offset)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
            raise StoreError(
                f"{name} is not a store: it is no zip file, or one that was cut short."
            ) from None
        records = [info.filename for info in infos if info.filename.rpartition("/")[2] == RECORD]
        prefix = min(records, key=len, default=RECORD).removesuffix(RECORD)
        starts = [min(max(info.header_offset, 0), size) for info in infos]
        for info, start, following in zip(infos, starts, [*starts[1:], size], strict=False):
            if info.filename.startswith(prefix) and not info.filename.endswith("/"):
                stop = min(following, start + MOST_HEADER_BYTES + info.compress_size)
                self[info.filename.removeprefix(prefix)] = Entry(info, range(start, stop))

    def sizes(self, folder: str) -> Iterator[tuple[str, int]]:
        start = folder and f"{folder}/"
        return ((key, entry.info.file_size) for key, entry in self.items() if key.startswith(start))
