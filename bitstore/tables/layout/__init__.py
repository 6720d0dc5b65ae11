"""Guesses about where a file holds its table. Each is a function from evidence to a decision."""
