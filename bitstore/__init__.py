"""An out-of-core feature store: tables become packed random bits, read inside a memory budget."""

import lazy_loader

# The public names are listed in __init__.pyi, where type checkers find them too. They load on first use,
# so that `bitstore --help` does not wait for Numba and scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
