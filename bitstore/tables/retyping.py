"""Whether a table that replaces whole columns gives them another type.

A column keeps its type as long as that suits the new cells, since the user may have chosen it.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.runtime import Plan
from bitstore.schema import UNSEEN, Column, Schema, Target
from bitstore.tables.block import BlockBuilder
from bitstore.tables.cells.arrays import as_text, flags, holds_numbers, is_text_type
from bitstore.tables.cells.levels import Coder
from bitstore.tables.labels import label_codes
from bitstore.tables.opening import open_table, read_column
from bitstore.tables.options import ReadOptions
from bitstore.tables.roles import Names


def with_other_types(
    source: Any,
    names: Sequence[str],
    head: Mapping[str, pa.Array],
    like: Schema,
    options: ReadOptions,
    plan: Plan,
) -> tuple[Schema, list[str]]:
    """`like` with the types that the table calls for, and the columns that this changes.

    The table has columns of these `names`, and `head` has the first cells of those of `like`.
    """
    lookup = Names(names)
    asked = {
        lookup.resolve(column, key)
        for key in ("categorical", "text", "numeric")
        for column in getattr(options, key)
    }
    places = {column.name: lookup.resolve(column.name, "drop") for column in like.stored}
    doubtful = {
        names[places[column.name]]: column
        for column in like.stored
        if places[column.name] in asked or not _suits(column, head[column.name], like)
    }
    if not doubtful:
        return like, []
    features = {column.name for column in like.columns}
    options = replace(
        options,
        drop=[name for name in names if name not in doubtful],
        carry=[name for name, column in doubtful.items() if column.name not in features],
        keep=(),
        id=None,
        drop_identifiers=False,
    )
    found = open_table(source, options=options, rules=like.rules, values=True, memory=plan, quiet=True).schema
    new, styles, lenient = {}, dict[str, str](), []
    for column in found.stored:
        old = doubtful[column.name]
        if column.is_empty or (column.kind, column.size, column.form) == (old.kind, old.size, old.form):
            continue
        if places[old.name] in asked or not (
            old.kind == "text" and column.has_codes and not column.is_numeric
        ):
            new[old.name] = replace(column, name=old.name)
            styles |= {old.name: found.styles[column.name]} if column.name in found.styles else {}
            lenient += [old.name] * (column.name in found.lenient)
    rest = like.without(new)
    return replace(
        like,
        columns=tuple(new.get(column.name, column) for column in like.columns),
        carried=tuple(new.get(column.name, column) for column in like.carried),
        styles=rest.styles | styles,
        lenient=(*rest.lenient, *lenient),
        dtypes=rest.dtypes,
    ), list(new)


def _suits(column: Column, cells: pa.Array, like: Schema) -> bool:
    """True where the first cells settle it. An empty column takes any type as it is."""
    if column.is_empty or (column.kind == "number" and (holds_numbers(cells) or column.name in like.lenient)):
        return True
    if column.is_numeric and is_text_type(cells.type):
        with suppress(TableError):
            numbers = BlockBuilder(like, like.styles).reader(column).read(cells).numbers
            return np.count_nonzero(~np.isnan(numbers)) == len(cells) - as_text(cells).null_count > 0
    if column.kind not in ("category", "boolean") or pa.types.is_nested(cells.type):
        return False
    codes = Coder.of(column, like.rules)(cells)
    return (codes == UNSEEN).sum() < (codes >= 0).sum()


def is_other_target(
    source: Any, name: str, cells: pa.Array, old: Target, options: ReadOptions, plan: Plan
) -> bool:
    """Whether a column that begins with these cells is of another task than `old`, or has other classes."""
    if options.task is not None and options.task != old.task:
        return True
    if old.task == "regression":
        if options.task or holds_numbers(cells):
            return False
        found, _ = read_column(source, name, options, plan)
        return any(isinstance(label, str | bool) for label in found.labels)
    texts, counts = as_text(cells).drop_null().value_counts().flatten()
    if isinstance(old.labels[0], str):  # By their spelling, since True in place of yes is another type.
        is_new = ~flags(pc.is_in(texts, pa.array(old.labels)))
    else:
        is_new = label_codes(replace(old, labels=tuple(texts.to_pylist())), old) == UNSEEN
    return bool(2 * counts.to_numpy()[is_new].sum() > counts.to_numpy().sum())
