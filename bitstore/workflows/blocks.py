"""Rearranging raw rows, column by column, to ask a model what it would have predicted."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bitstore.model.fitted import Model
from bitstore.schema import Schema
from bitstore.store import View
from bitstore.tables import Block

_BLOCK_BYTES = 2**23


def row_bytes(schema: Schema) -> int:
    """About what one raw row takes with dense numbers."""
    return sum(12 + 4 * column.size + 2 * column.cell_bytes for column in schema.columns)


def block_rows(schema: Schema) -> int:
    return max(64, min(2**16, _BLOCK_BYTES // row_bytes(schema)))


def take_rows(block: Block, rows: np.ndarray | slice) -> Block:
    """The cells of some rows, with dense numbers and with no target or ids."""
    taken = Block(0, block.numbers, block.codes, arrays=block.arrays).take(rows)
    return taken if isinstance(taken.numbers, np.ndarray) else replace(taken, numbers=taken.numbers.toarray())


def _take(values: np.ndarray | pa.Array, rows: np.ndarray) -> np.ndarray | pa.Array:
    return values[rows] if isinstance(values, np.ndarray) else values.take(rows)


def typical_rows(model: Model, schema: Schema, n_rows: int, seed: int = 0) -> Block | None:
    """Made-up rows that follow the training columns of this schema. None if the layer does not know them."""
    layer = model.known_layer
    if (block := layer.typical_rows(n_rows, seed)) is None:
        return None
    if offset := model.offset:
        shares = (np.random.default_rng([seed, 1]).permutation(n_rows) + 0.5) / n_rows
        values = offset.quantiles[(shares * len(offset.quantiles)).astype(int)]
        block.numbers[:, layer.schema.number_index[offset.column]] = values
    return block.select(layer.schema, schema)


def stored_rows(view: View, schema: Schema) -> Block:
    """All the raw cells of a small view, in the columns of this schema."""
    return Block.join([take_rows(block, slice(None)) for block in view.blocks(block_rows(schema), schema)])


def with_column_from(block: Block, schema: Schema, name: str, rows: np.ndarray) -> Block:
    """The block with one column's cells taken from other rows of it."""
    parts = {"numbers": block.numbers, "codes": block.codes}
    for part, index in (("numbers", schema.number_index), ("codes", schema.code_index)):
        if name in index:
            parts[part] = parts[part].copy()
            parts[part][:, index[name]] = parts[part][rows, index[name]]
    arrays = block.arrays | ({name: _take(block.arrays[name], rows)} if name in block.arrays else {})
    return replace(block, numbers=parts["numbers"], codes=parts["codes"], arrays=arrays)


def positions(schema: Schema, names: Collection[str]) -> list[int]:
    """The places of these columns among the schema's, in the schema's order."""
    return [at for at, column in enumerate(schema.columns) if column.name in names]


def hybrids(
    block: Block, schema: Schema, ones: np.ndarray, others: np.ndarray, from_one: np.ndarray
) -> Block:
    """Row i has the cells of the block's row `ones[i]` where `from_one[i]` is True, and else of `others[i]`.

    `from_one` has a column for each of the schema's.
    """
    sources = others + (ones - others) * np.ascontiguousarray(from_one.T)

    def mixed(cells: np.ndarray, names: Collection[str]) -> np.ndarray:
        """Column by column, as the nodes read them."""
        places = sources[positions(schema, names)] + len(cells) * np.arange(len(names))[:, None]
        return cells.ravel("F").take(places).T

    arrays = {
        column.name: _take(block.arrays[column.name], rows)
        for column, rows in zip(schema.columns, sources, strict=True)
        if column.name in block.arrays
    }
    return Block(
        0, mixed(block.numbers, schema.number_index), mixed(block.codes, schema.code_index), arrays=arrays
    )


def differences(ones: Block, others: Block, schema: Schema) -> np.ndarray:
    """(rows of `ones`, rows of `others`, columns): whether the two rows may differ in that column."""
    differ = np.zeros((len(ones), len(others), len(schema.columns)), bool)
    numbers = [np.nan_to_num(block.numbers, nan=np.inf) for block in (ones, others)]
    differ[:, :, positions(schema, schema.number_index)] = numbers[0][:, None] != numbers[1]
    differ[:, :, positions(schema, schema.code_index)] |= ones.codes[:, None] != others.codes
    for position in positions(schema, ones.arrays):
        name = schema.columns[position].name
        a, b = ones.arrays[name], others.arrays[name]
        is_text = isinstance(a, pa.StringArray)
        differ[:, :, position] |= not is_text or np.array(a, object)[:, None] != np.array(b, object)
    return differ
