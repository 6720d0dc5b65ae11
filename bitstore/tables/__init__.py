"""Files and frames to typed blocks of rows, and results back to files."""

from bitstore.tables.block import SPARSE, Block, regroup
from bitstore.tables.dtypes import with_earlier_rows
from bitstore.tables.labels import check_labels, check_spelling, in_order_of, label_codes, merge_labels
from bitstore.tables.opening import has_column, open_table, read_column, read_table
from bitstore.tables.options import ReadOptions
from bitstore.tables.output import check_output, write_table
from bitstore.tables.readers.fingerprints import fingerprint
from bitstore.tables.readers.streams import rereadable
from bitstore.tables.recipe import Recipe, SourceRecipe
from bitstore.tables.source import name_key
from bitstore.tables.stored import (
    from_values,
    open_stored,
    stored_column,
    stored_names,
    stored_target,
    to_frame,
    to_series,
)
from bitstore.tables.table import Part, Table

__all__ = [
    "SPARSE",
    "Block",
    "Part",
    "ReadOptions",
    "Recipe",
    "SourceRecipe",
    "Table",
    "check_labels",
    "check_output",
    "check_spelling",
    "fingerprint",
    "from_values",
    "has_column",
    "in_order_of",
    "label_codes",
    "merge_labels",
    "name_key",
    "open_stored",
    "open_table",
    "read_column",
    "read_table",
    "regroup",
    "rereadable",
    "stored_column",
    "stored_names",
    "stored_target",
    "to_frame",
    "to_series",
    "with_earlier_rows",
    "write_table",
]
