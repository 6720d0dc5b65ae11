"""The zarr.json files below the root. They follow from the record, and serve other Zarr readers."""

import json
from typing import Any

from bitstore.store.backends.files import LEDGER
from bitstore.store.format.grid import Grid
from bitstore.store.format.layout import COLUMNS, LAYER
from bitstore.store.format.record import MALFORMED, Record

Document = dict[str, Any]


def documents(record: Record) -> dict[str, Document]:
    """The content of each file, by its key."""
    # Zarr warns about folders that it does not know when it lists a group, unless they are empty arrays.
    folders = [LEDGER] + [LAYER] * (record.format > 1) + [COLUMNS] * bool(record.columns)
    grids = [*record.grids.values(), *(Grid(name, "uint8", (0,), (1,)) for name in folders)]
    found = {grid.name: grid.metadata() for grid in grids}
    found.setdefault(LAYER, {"zarr_format": 3, "node_type": "group"})
    if record.target:
        found["target"]["attributes"] = {**vars(record.target), "labels": list(record.target.labels)}
    return {f"{name}/zarr.json": document for name, document in found.items()}


def agrees(data: bytes | None, expected: Document) -> bool:
    """Whether a file means what `expected` does. Attributes that a user has added make no difference."""
    try:
        found = json.loads(data or b"")
        if found == expected:
            return True
        if not expected.get("attributes", {}).items() <= found.get("attributes", {}).items():
            return False
        if expected["node_type"] == "group":
            return all(found[name] == value for name, value in expected.items())
        return _as_zarr_spells_it(found) == _as_zarr_spells_it(expected)
    except MALFORMED:
        return False


def _as_zarr_spells_it(document: Document) -> Document:
    """Zarr rewrites the whole file in its own spelling when it saves an attribute."""
    import zarr

    array = zarr.Array.from_dict(
        zarr.storage.StorePath(zarr.storage.MemoryStore()), {**document, "attributes": {}}
    )
    return array.metadata.to_dict()


def attributes_in(data: bytes | None) -> dict[str, Any]:
    """The attributes in a zarr.json, or none if it is absent or damaged."""
    try:
        return dict(json.loads(data or b"")["attributes"])
    except MALFORMED:
        return {}


def to_bytes(document: Document, user_attributes: dict[str, Any]) -> bytes:
    attributes = user_attributes | document.get("attributes", {})
    return json.dumps({**document, "attributes": attributes} if attributes else document, indent=1).encode()
