"""Model files: a zip of JSON and plain arrays, which runs no code when it is opened."""

from bitstore.model_file.file import check_destination, load, save

__all__ = ["check_destination", "load", "save"]
