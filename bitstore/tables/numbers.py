"""Moved to `bitstore.tables.cells`."""

from bitstore.tables.cells import parse_numbers as parse_numbers
