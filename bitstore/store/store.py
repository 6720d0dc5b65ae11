"""`Store`: what `bitstore.open` gives."""

import html
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np

from bitstore.errors import StoreError
from bitstore.layer import Layer
from bitstore.matrix import BitMatrix
from bitstore.runtime import format_size
from bitstore.store.backends.files import LEDGER, RECORD
from bitstore.store.backends.locations import Location, for_reading
from bitstore.store.format.record import FORMAT
from bitstore.store.format.version import Version, latest
from bitstore.store.format.words import StoredWords, split_by_chunk
from bitstore.tables.schema import MISSING, Target


class Store:
    """One version of a store. It keeps its rows and nodes while others append to the store or widen it."""

    def __init__(self, version: Version) -> None:
        self.version = version
        self.location = str(version.files)
        self.n_rows = version.record.rows
        self.n_nodes = version.record.nodes
        self.id_name = version.record.id

    def __len__(self) -> int:
        return self.n_rows

    @cached_property
    def layer(self) -> Layer:
        """The layer that made the bits; it encodes new rows."""
        return self.version.layer()

    @property
    def bits(self) -> BitMatrix:
        """The lazy (rows, nodes) matrix."""
        source = StoredWords(self.version.arrays["bits"])
        return BitMatrix(source, range(self.n_rows), range(self.n_nodes), self.layer)

    @property
    def target_info(self) -> Target | None:
        """The target's name, task and sorted labels."""
        target = self.version.record.target
        if target is None:
            return None
        return replace(target, labels=tuple(sorted(target.labels, key=lambda x: (isinstance(x, str), x))))

    @property
    def target(self) -> np.ndarray | None:
        """Each row's label, with None where it is missing; for regression float64, with NaN.

        Each use reads a new array, which is the caller's to change.
        """
        target = self.version.record.target
        if target is None:
            return None
        values = self.version.arrays["target"].read()
        if target.task == "regression":
            return values
        if not MISSING <= values.min() <= values.max() < len(target.labels):
            raise StoreError(f"The target of {self.location} has codes without a label. Build it again.")
        labels = np.array([*target.labels, None], object)
        if values.min() != MISSING and not any(isinstance(label, str) for label in target.labels):
            natural = np.array(target.labels)
            # Whole numbers past 64 bits would be rounded.
            labels = natural if natural.tolist() == list(target.labels) else labels
        return labels[values]

    @property
    def ids(self) -> np.ndarray | None:
        """The text of the id column, as an array of objects."""
        return None if self.id_name is None else self.version.arrays["ids"].read()

    def ids_of(self, rows: slice) -> np.ndarray:
        """`ids[rows]`, without holding the others: ten million short ids take 700 MB."""
        array = self.version.arrays["ids"]
        picked = np.arange(*rows.indices(self.n_rows))
        ids = np.empty(len(picked), object)
        for number, into, within in split_by_chunk(picked, array.grid.chunks[0]):
            ids[into] = array.chunk((number,))[within]
        return ids

    def n_bytes(self) -> int:
        """The size of the store's files."""
        return sum(size for _, size in self.version.files.sizes())

    def info(self) -> dict[str, Any]:
        """Plain data for JSON. `bytes` is the size of the files, `packed_bytes` that of the bits."""
        record, target = self.version.record, self.target_info
        return {
            "location": self.location,
            "rows": self.n_rows,
            "nodes": self.n_nodes,
            "columns": [column.name for column in self.layer.schema.columns],
            "types": {column.name: column.kind for column in self.layer.schema.columns},
            "target": target and target.name,
            "task": target and target.task,
            "labels": list(target.labels) if target else [],
            "id": self.id_name,
            "kind": record.layer.kind,
            "seed": record.layer.seed,
            "layer": record.layer.identity,
            "batches": [batch.rows for batch in record.batches],
            "bytes": self.n_bytes(),
            "packed_bytes": self.bits.nbytes,
            "format": FORMAT,
        }

    def summary(self) -> dict[str, str]:
        """A few lines for people, with the user's own text quoted and escaped."""
        record, target = self.version.record, self.target_info
        columns = [column.name for column in self.layer.schema.columns]
        lines = {
            "rows": f"{self.n_rows:,}"
            + (f" in {len(record.batches):,} batches" if record.batches[1:] else ""),
            "nodes": f"{self.n_nodes:,} ({self.layer.kind}, seed {self.layer.seed})",
            "bits": format_size(self.bits.nbytes),
            "columns": _some(columns),
            "target": "none",
        }
        if target:
            values = _some(target.labels, " classes") if target.task == "classification" else "numbers"
            lines["target"] = f"{target.name!r:.60}, {values}"
        if self.id_name is not None:
            lines["id"] = f"{self.id_name!r:.60}"
        return {**lines, "layer": self.layer.identity[:16]}

    def __repr__(self) -> str:
        lines = (f"  {name:8} {text}" for name, text in self.summary().items())
        return "\n".join([f"Store {self.location!r}", *lines])

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{name}</th><td style="text-align:left">{html.escape(text)}</td></tr>'
            for name, text in self.summary().items()
        )
        return f"<table><caption>Store {html.escape(self.location)}</caption>{rows}</table>"


def _some(values: Any, unit: str = "", most: int = 6) -> str:
    shown = [f"{value!r:.40}" for value in values[:most]] + ["…"] * (len(values) > most)
    return f"{len(values):,}{unit} ({', '.join(shown)})"


def open(location: Location) -> Store:
    """Open the newest version of a store in a folder, a .zip file or s3://. No chunk is read yet."""
    version, damage = latest(for_reading(location))
    if damage:
        raise damage[0]
    version.checksums.values  # noqa: B018 (loaded now, so that damage or an absurd claim shows at once)
    return Store(version)


def is_store(location: Any) -> bool:
    """Whether this names a store rather than a table. The store may still be unfinished or damaged."""
    if not isinstance(location, str | os.PathLike):
        return isinstance(location, Store)
    name = os.fspath(location)
    path = Path(name).expanduser()
    if name.startswith("s3:/") or path.suffix == ".zarr":
        return True
    if path.suffix.lower() == ".zip" and is_zipfile(path):
        return for_reading(path).read(RECORD, 1) is not None
    return (path / RECORD).exists() or (path / LEDGER / "lock").exists()
