"""Refusals. Each message names the cause and the way out; the CLI prints it with no traceback."""


class BitstoreError(ValueError):
    """The input or the request cannot be served."""


class TableError(BitstoreError):
    """A table cannot be read, or can be read in more than one way."""


class StoreError(BitstoreError):
    """A store is absent, unfinished, damaged, busy or of an unknown format."""


class ModelError(BitstoreError):
    """A model file is absent, damaged or of an unknown format."""


class LayerMismatchError(BitstoreError):
    """The bits come from another layer than the one expected."""


class BudgetError(BitstoreError):
    """The job cannot fit in the memory budget."""
