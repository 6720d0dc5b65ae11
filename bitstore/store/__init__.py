"""The store on disk: a Zarr v3 group, specified in docs/spec/format.md."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `bitstore info` imports neither Numba nor pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
