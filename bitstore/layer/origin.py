"""The origin of bits that were encoded in memory: a sample of their table's cells, and its index."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bitstore.layer.survey import SAMPLE_CHARACTERS, sampled_cells, shortened, spread_rows
from bitstore.runtime import Plan
from bitstore.schema import Schema
from bitstore.tables import Block

_CELLS, _FEWEST_ROWS = 2**19, 256


class TableSample:
    """A `bitstore.matrix.Origin`. It holds its own cells, so the table may change or go afterwards."""

    store = None

    def __init__(self, source: Any, schema: Schema, n_rows: int, is_own: bool) -> None:
        self.schema, self.own_rows = schema, n_rows if is_own else 0
        self.index = source.index if isinstance(source, pd.DataFrame) and len(source) == n_rows else None
        texts = sum(min(c.cell_bytes, SAMPLE_CHARACTERS) // 64 for c in schema.columns if c.has_text)
        size = max(_FEWEST_ROWS, _CELLS // (sampled_cells(schema) + texts))
        self.rows = spread_rows(n_rows, size, 0)
        self._blocks: list[Block] = []

    def watch(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Pass the table's blocks on, and keep the sampled rows of each."""
        for block in blocks:
            first, stop = np.searchsorted(self.rows, [block.start, block.start + len(block)])
            cells = Block(block.start, block.numbers, block.codes, arrays=block.arrays)
            self._blocks.append(shortened(cells.take(self.rows[first:stop] - block.start), self.schema))
            yield block

    def blocks(self, schema: Schema, rows: np.ndarray, plan: Plan) -> Iterator[Block]:
        block = Block.join(self._blocks).take(np.searchsorted(self.rows, rows))
        numbers = block.numbers[:, [self.schema.number_index[name] for name in schema.number_index]]
        codes = block.codes[:, [self.schema.code_index[name] for name in schema.code_index]]
        yield Block(0, numbers, codes, arrays=block.arrays)

    def cells(self, names: Sequence[str], rows: np.ndarray, plan: Plan) -> pd.DataFrame:
        """Numbers and the text of levels. Dates, free text, sets and vectors are left out."""
        block, schema = Block.join(self._blocks).take(np.searchsorted(self.rows, rows)), self.schema
        columns = [schema.column(name) for name in names]
        numeric = [column.name for column in columns if column.kind == "number"]
        numbers = block.numbers[:, [schema.number_index[name] for name in numeric]]
        levels = {
            column.name: pd.Categorical.from_codes(
                block.codes[:, schema.code_index[column.name]].clip(min=-1), column.levels
            )
            for column in columns
            if column.kind in ("category", "boolean")
        }
        frame = pd.DataFrame(
            numbers if isinstance(numbers, np.ndarray) else numbers.toarray(), columns=numeric
        )
        return pd.concat([frame, pd.DataFrame(levels, frame.index)], axis=1)
