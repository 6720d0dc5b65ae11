"""A version of a store as a read-only Zarr group, whose reads go through the store's own checks."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from typing import Any

import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.storage import MemoryStore

from bitstore.store.backends.files import RECORD
from bitstore.store.format.record import (
    MAX_RECORD_BYTES,
    attributes_in,
    metadata_bytes,
    metadata_files,
)
from bitstore.store.format.version import Version

ARRAYS = ("bits", "target", "ids")


def open_group(version: Version) -> zarr.Group:
    return zarr.open_group(CheckedStore(version), mode="r", zarr_format=3, use_consolidated=False)


class CheckedStore(Store):
    """Serves each chunk after it is checked and decompressed, so its arrays declare no compression."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, version: Version) -> None:
        super().__init__(read_only=True)
        self.version = version
        self.arrays = {name: version.arrays[name] for name in ARRAYS if name in version.arrays}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CheckedStore) and other.version.commit == self.version.commit

    def __str__(self) -> str:
        return str(self.version.files)

    def _keys(self) -> Iterable[str]:
        yield RECORD
        for name, array in self.arrays.items():
            yield f"{name}/{RECORD}"
            yield from map(array.layout.key, array.layout.indices())

    def _content(self, key: str) -> bytes | None:
        name, _, rest = key.partition("/")
        if key == RECORD:
            return self.version.commit.to_bytes(self._attributes(key))
        if name not in self.arrays:
            return None
        if rest == RECORD:
            document = metadata_files(self.version.record)[key]
            return metadata_bytes({**document, "codecs": document["codecs"][:1]}, self._attributes(key))
        grid, index = self.arrays[name].layout, tuple(map(int, re.findall(r"\d+", rest)))
        if len(index) != len(grid.counts) or not grid.has(index) or grid.key(index) != key:
            return None
        return bytes(grid.serialise(grid.padded(self.arrays[name].chunk(index))))

    def _attributes(self, key: str) -> dict[str, Any]:
        return attributes_in(self.version.files.read(key, MAX_RECORD_BYTES))

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        data = await asyncio.to_thread(self._content, key)
        if data is None:
            return None
        return await MemoryStore({key: prototype.buffer.from_bytes(data)}).get(key, prototype, byte_range)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._content, key) is not None

    async def set(self, key: str, value: Buffer) -> None:
        raise ValueError("This group is read-only.")

    async def delete(self, key: str) -> None:
        raise ValueError("This group is read-only.")

    async def list(self) -> AsyncIterator[str]:
        for key in self._keys():
            yield key

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._keys():
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = prefix and prefix.rstrip("/") + "/"
        below = (key.removeprefix(folder) for key in self._keys() if key.startswith(folder))
        for name in dict.fromkeys(key.partition("/")[0] for key in below):
            yield name
