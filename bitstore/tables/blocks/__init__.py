"""Typed blocks of rows, the recipe that makes them from cells, and the table that is read in them."""
