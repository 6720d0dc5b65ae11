"""Columns that a store computes: the history of its own rows, and what related tables say of each row."""
