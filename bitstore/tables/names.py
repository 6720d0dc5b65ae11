"""Column names: comparing them, and making them up where a table has none."""

import unicodedata
from typing import Any


def name_key(name: Any) -> str:
    """The form in which names are compared, so that letter case and spacing do not matter."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split()).casefold()


def numbered(count: int, first: int = 1) -> list[str]:
    return [f"column{position}" for position in range(first, first + count)]
