"""Moved to `bitstore.tables.cells`."""

from bitstore.tables.cells import number_in as number_in
from bitstore.tables.cells.levels import Coder as Coder
