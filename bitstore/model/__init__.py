"""Fitted models as plain data, and their files. Nothing here imports scikit-learn."""

import lazy_loader

# The names in __init__.pyi load on first use, so that reading a description needs no heavy library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
