"""Files and frames to typed blocks of rows, and results back to files."""

from bitstore.tables.column import has_column, read_column
from bitstore.tables.fingerprints import fingerprint
from bitstore.tables.labels import check_labels, check_spelling
from bitstore.tables.opening import open_table
from bitstore.tables.options import ReadOptions
from bitstore.tables.output import check_output, write_table
from bitstore.tables.parts import Part
from bitstore.tables.readers.base import name_key
from bitstore.tables.schema import MISSING, UNSEEN, Block, Column, Schema, Target
from bitstore.tables.table import Table

__all__ = [
    "MISSING",
    "UNSEEN",
    "Block",
    "Column",
    "Part",
    "ReadOptions",
    "Schema",
    "Table",
    "Target",
    "check_labels",
    "check_output",
    "check_spelling",
    "fingerprint",
    "has_column",
    "name_key",
    "open_table",
    "read_column",
    "write_table",
]
