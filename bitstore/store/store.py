"""`Store`, which `bitstore.open` gives, and `View`, a lazy choice of its target, columns and rows."""

import html
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.errors import BitstoreError
from bitstore.layer import Layer
from bitstore.matrix import BitMatrix, Rows
from bitstore.matrix.sources import as_array
from bitstore.messages import listing, option, quote
from bitstore.runtime import Memory, Plan
from bitstore.schema import Schema, Target, Task
from bitstore.store import description
from bitstore.store.arrays import StoredWords, as_labels
from bitstore.store.backends.locations import Location, for_reading, holds_store
from bitstore.store.format.earlier import At
from bitstore.store.format.version import open_version
from bitstore.store.ids import Ids
from bitstore.store.joining import Join
from bitstore.store.table import StoredTable, StoreOrigin, picked
from bitstore.tables import Block, regroup
from bitstore.tables.to_arrow import ArrowColumn

if TYPE_CHECKING:
    import zarr

ColumnNames = str | Iterable[str] | None
Conditions = str | Sequence[str] | None
"""One condition on rows, or several that must all hold."""


class View:
    """Some rows and nodes of a store, with one of its columns as the target. Nothing is copied or rebuilt."""

    def __init__(
        self,
        table: StoredTable,
        rows: Rows,
        nodes: Rows,
        target: str | None = None,
        task: Task | None = None,
        memory: Memory | Plan = None,
        left_out: frozenset[str] = frozenset(),
    ) -> None:
        self._left_out, self._arrow_columns = left_out, dict[tuple[str, ...], dict[str, ArrowColumn]]()
        self._table, self._target, self._task, self._memory = table, target, task, memory
        self.rows, self.nodes = rows, nodes
        """Their ascending numbers in the store."""
        self.n_rows, self.n_nodes = len(rows), len(nodes)
        self.snapshot = table.version
        self.version = table.version.number
        """The number of the store's version, from 1."""
        self.location, self._address = str(table.version.files), table.version.files.address
        self.id_name = table.record.id

    def __len__(self) -> int:
        return self.n_rows

    def __repr__(self) -> str:
        target = "" if self._target_name is None else f", target {quote(self._target_name)}"
        return f"<View of {self.location!r}: {self.n_rows:,} rows × {self.n_nodes:,} nodes{target}>"

    def _plan(self, memory: Memory | Plan = None) -> Plan:
        """A call's own budget, or else the one that the view was selected under."""
        return Plan.of(memory or self._memory)

    @property
    def store(self) -> "Store":
        """The whole store."""
        return Store(self._table)

    @property
    def layer(self) -> Layer:
        """The layer that made the bits; it encodes new rows."""
        return self.snapshot.layer

    @property
    def bits(self) -> BitMatrix:
        """The lazy (rows, nodes) matrix."""
        source = StoredWords(self.snapshot.arrays["bits"])
        return BitMatrix(source, self.rows, self.nodes, self.layer, StoreOrigin(self._table))

    @property
    def _target_name(self) -> str | None:
        own = self._table.record.target
        return own.name if self._target is None and own else self._target

    @cached_property
    def _chosen_target(self) -> tuple[Target, np.ndarray]:
        return self._table.column(str(self._target), self.rows, self._task, self._plan())

    @property
    def target_info(self) -> Target | None:
        """The target's name, task and sorted labels."""
        if self._target is not None:
            return self._chosen_target[0]
        own = self._table.record.target
        return Target(own.name, own.task, own.sorted_labels) if own else None

    @property
    def target(self) -> np.ndarray | None:
        """Each row's label, with None where it is missing; for regression float64, with NaN.

        Each use gives a new array, which is the caller's to change.
        """
        if self._target_name is None:
            return None
        info, values = self.coded_target()
        return as_labels(info, values if self._target is None else values.copy())

    def coded_target(self) -> tuple[Target, np.ndarray]:
        """The target, with each row's int32 index among its labels or its number."""
        return self._table.own_target(self.rows) if self._target is None else self._chosen_target

    @property
    def ids(self) -> np.ndarray | None:
        """The text of the id column, as an array of objects."""
        return None if self.id_name is None else self.ids_of(slice(None))

    def ids_of(self, rows: slice) -> np.ndarray:
        """`ids[rows]`, without holding the others: ten million short ids take 700 MB."""
        chosen = self.rows[rows]
        stepped = isinstance(chosen, range) and chosen.step != 1
        return self._table.gather("ids", np.array(chosen, np.int64) if stepped else chosen)

    @property
    def has_columns(self) -> bool:
        """Whether the table's columns are stored. They are not in format 1, nor in a copy of bits only."""
        return bool(self._table.record.columns)

    @property
    def columns(self) -> dict[str, str]:
        """The name and type of each column that `table` can give, the target and the id among them."""
        return dict(self._table.kinds)

    def find(self, name: str) -> str | None:
        """The spelling that `columns` has for a name, whatever its case and spacing, or None."""
        found = self._table.find(name)
        return found if found in self._table.kinds else None

    def _stored(self, columns: ColumnNames) -> list[str]:
        if columns is None:
            self._table.check_has_columns("The whole table")
            return list(self._table.kinds)
        return list(dict.fromkeys(self._table.resolve_stored(name, "The call") for name in as_names(columns)))

    def table(self, columns: ColumnNames = None, memory: Memory | Plan = None) -> pd.DataFrame:
        """All or some columns in the types that they came in, indexed by the rows' numbers in the store."""
        return self._table.frame(self._stored(columns), self.rows, self._plan(memory))

    def chosen_columns(self, only: ColumnNames = None) -> list[str]:
        """The id and the columns in `only`; or else all that `select` did not leave out, and the target."""
        if not (only := as_names(only)):
            return [name for name in self._stored(None) if name not in self._left_out]
        names = self._table.resolve_all(only, option("only"))
        names = [self._table.resolve_stored(name, option("only")) for name in names]
        return list(
            dict.fromkeys([self.id_name, *names] if self.id_name and self.id_name not in names else names)
        )

    def head(self, n: int = 5, columns: ColumnNames = None) -> pd.DataFrame:
        """The first rows of `table`, in the named or else the chosen columns. No other row is read."""
        return self._table.frame(self._stored(columns or self.chosen_columns()), self.rows[:n], self._plan())

    def to_arrow(self, columns: ColumnNames = None, memory: Memory | Plan = None) -> pa.RecordBatchReader:
        """The named or else the chosen columns, as a stream of batches that are read on demand."""
        names, plan = tuple(self._stored(columns or self.chosen_columns())), self._plan(memory)
        if names not in self._arrow_columns:  # DuckDB opens a stream several times for one query.
            self._arrow_columns[names] = self._table.arrow_columns(names, self.rows, plan)
        return self._table.batches(self._arrow_columns[names], self.rows, plan)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """Lets pandas, Polars, DuckDB and others read `to_arrow()`."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def get(self, ids: Any, columns: ColumnNames = None, memory: Memory | Plan = None) -> pd.DataFrame:
        """The rows of `table` that have one id or several, in that order. An unknown id is an error."""
        self._table.check_has_id("`get`")
        names, plan = self._stored(columns), self._plan(memory)
        asked = Ids.of_values(ids)
        rows = Join.of(self.snapshot, plan).lookup(asked, self.rows)
        distinct, places = np.unique(rows, return_inverse=True)
        frame = self._table.frame(names, distinct, plan)
        return frame if np.array_equal(rows, distinct) else frame.iloc[places]

    def frames(self, columns: ColumnNames = None, memory: Memory | Plan = None) -> Iterator[pd.DataFrame]:
        """The rows of `table` in blocks, for a table that does not fit in memory."""
        return self._table.frames(self._stored(columns), self.rows, self._plan(memory))

    def column(
        self, name: str, task: Task | None = None, memory: Memory | Plan = None, flag: str = "The call"
    ) -> tuple[Target, np.ndarray]:
        """A column as int32 codes of its labels, or as float64. A refusal says that `flag` named it."""
        return self._table.column(self._table.resolve_stored(name, flag), self.rows, task, self._plan(memory))

    def blocks(
        self, max_rows: int, schema: Schema | None = None, memory: Memory | Plan = None
    ) -> Iterator[Block]:
        """The rows' cells as a layer encodes them, under the store's schema or a model's."""
        return regroup(
            self._table.blocks(self.rows, schema or self.layer.schema, self._plan(memory)), max_rows
        )

    def take(self, rows: Any) -> "View":
        """Some of these rows, by a mask or by their positions, in the store's order."""
        positions = np.unique(np.arange(self.n_rows)[rows])
        task = self._task if self._target is None else self._chosen_target[0].task
        return self._with_rows(picked(self.rows, positions), task)

    def where(self, conditions: Conditions, memory: Memory | Plan = None) -> "View":
        """The rows that meet these conditions. Unlike `select`, it may give none."""
        if not (conditions := as_names(conditions)):
            return self
        return self._with_rows(self._table.where(conditions, self.rows, self._plan(memory)), self._task)

    def _with_rows(self, rows: Rows, task: Task | None) -> "View":
        return View(self._table, rows, self.nodes, self._target, task, self._memory, self._left_out)

    def select(
        self,
        target: str | None = None,
        without: ColumnNames = (),
        only: ColumnNames = (),
        where: Conditions = None,
        *,
        nodes: int | None = None,
        task: Task | None = None,
        memory: Memory | Plan = None,
    ) -> "View":
        """Choose a target, columns and rows for an experiment.

        `target` is any stored column. The nodes that read it or a column in `without` are left out, and with
        `only`, so are those that read any other column. The target's history stays, but not that of a column
        in `without`. `where` is a condition in the syntax of pandas' `query`, or a list of conditions that
        must all hold. `nodes` keeps to the store's first nodes, and `task` says whether the target holds
        classes or numbers.
        """
        table, memory = self._table, memory or self._memory
        if task not in (None, *get_args(Task)):
            raise BitstoreError(f"{option('task')} is classification or regression, not {task!r}.")
        if target is None:
            name, task = self._target_name, task or self._task
        else:
            name = table.resolve_stored(target, option("target"))
        own = table.record.target
        if own and name == own.name and task in (None, own.task):
            name = task = None
        unwanted = table.schema.with_dependents(table.resolve_all(as_names(without), option("without")))
        present = (column for column, derived in table.schema.derived.items() if name in derived.reads)
        unwanted |= table.schema.with_dependents(present)
        kept_nodes = self._nodes_without(unwanted | {name}, only := as_names(only), nodes)
        rows = self.where(conditions := as_names(where), memory).rows
        if conditions and not len(rows):
            shown = " and ".join(map(quote, conditions))
            raise BitstoreError(f"No row meets {option('where')} {shown}. Check the spelling of its values.")
        wanted = set(self._table.resolve_all(only, option("only")))
        left_out = self._left_out | unwanted | (table.kinds.keys() - wanted if wanted else set())
        left_out -= {self.id_name, own.name if own and name is None else name}
        return View(table, rows, kept_nodes, name, task, memory, frozenset(left_out))

    def _nodes_without(self, unwanted: set[Any], only: list[str], first: int | None) -> Rows:
        nodes, width = self.nodes, self._table.record.nodes
        if first is not None:
            if not 1 <= self.layer.at_most(first) <= width:
                raise BitstoreError(
                    f"The store has {width:,} nodes, so {option('nodes')} cannot be {first:,}. Take fewer, "
                    "or add some with `bitstore widen`."
                )
            nodes = picked(nodes, as_array(nodes) < first)
        features = [column.name for column in self.layer.schema.columns]
        wanted, schema = set(self._table.resolve_all(only, option("only"))), self.layer.schema
        readable = {*features}
        for column, derived in schema.derived.items():
            sources = derived.sources
            if derived.table is None and sources & wanted and sources <= {*wanted, schema.time}:
                wanted.add(column)
            readable |= {column, *sources}
        if idle := sorted(wanted - readable):
            raise BitstoreError(
                f"{option('only')} names {listing(idle)}, which no node reads. Choose from "
                f"{listing(features, 60)}."
            )
        left_out = [name for name in features if name in unwanted or (wanted and name not in wanted)]
        if left_out and self.layer.kind == "dense":
            raise BitstoreError(
                f"Every node of a dense store reads every column, so {listing(left_out)} cannot be left out "
                f"of its bits. Build a store of the default kind, or one with {option('carry')} or "
                f"{option('drop')} for such columns."
            )
        if left_out:
            nodes = picked(nodes, ~self.layer.nodes_reading(left_out)[as_array(nodes)])
        if not len(nodes):
            raise BitstoreError(
                f"No node is left without {listing(left_out)}. Leave fewer columns out, or use more nodes."
            )
        return nodes


class Store(View):
    """An opened store, with its `bits`, `target` and columns. `select` chooses a part of it.

    It stays on its `version`: later changes show only once the store is opened again.
    """

    def __init__(self, table: StoredTable) -> None:
        super().__init__(table, range(table.record.rows), range(table.record.nodes))

    def to_zarr(self) -> "zarr.Group":
        """A read-only Zarr group of `bits`, `target` and `ids`. A missing or misplaced chunk is an error."""
        from bitstore.store.zarr_group import open_group

        return open_group(self.snapshot)

    def n_bytes(self) -> int | None:
        """The size of the store's files, or None where they cannot be listed, as over HTTP."""
        return description.n_bytes(self.snapshot)

    def info(self) -> dict[str, Any]:
        """Plain data for JSON. `bytes` is the size of the files, `packed_bytes` that of the bits."""
        return description.info(self.snapshot)

    def summary(self) -> dict[str, str]:
        """A few lines for people, with the user's own text quoted and escaped."""
        return description.summary(self.snapshot)

    def __repr__(self) -> str:
        lines = (f"  {name:8} {text}" for name, text in self.summary().items())
        return "\n".join([f"Store {self.location!r}", *lines])

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{name}</th><td style="text-align:left">{html.escape(text)}</td></tr>'
            for name, text in self.summary().items()
        )
        return f"<table><caption>Store {html.escape(self.location)}</caption>{rows}</table>"


def as_names(columns: ColumnNames) -> list[str]:
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)


def open(location: Location, at: At = None) -> Store:
    """Open a store in a folder, in a .zip file or at a URL. No row is read yet.

    `at` is the number of a version, or a date or time at which it was the newest. The default is the newest.
    """
    return Store(StoredTable(open_version(for_reading(location), at)))


def is_store(location: Any) -> bool:
    """Whether this names a store rather than a table. The store may still be unfinished or damaged."""
    return isinstance(location, View) or holds_store(location)
