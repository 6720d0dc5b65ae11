"""Moved to `bitstore.tables.cells`."""

from bitstore.tables.cells import DATE_LIKE as DATE_LIKE
