"""The command line, a thin skin on the Python API. Commands import the heavy libraries when they run."""

from bitstore.cli.app import main

__all__ = ["main"]
