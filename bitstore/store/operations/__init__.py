"""What makes or changes a store. Each job is all or nothing, and goes on where it was interrupted."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `verify` and `copy` import neither Numba nor pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
