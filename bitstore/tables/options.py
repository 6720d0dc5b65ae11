"""All that a user can say about how a table is read, and what else is known before it is opened."""

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, get_args

from bitstore.errors import TableError
from bitstore.messages import option
from bitstore.schema import DECIMAL_MARKS, Task

ColumnRef = str | int
"""A column's name, or its position from 1."""

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How a table is read. Functions that read a table take these fields as keyword arguments.

    An option that is None is inferred from the table. If the table is ambiguous, the error names the option
    to set.
    """

    header: bool | None = None
    """Whether the first row names the columns."""
    skip_rows: int | None = None
    """Lines above the table."""
    skip_footer: int | None = None
    """Rows below the table, such as totals; empty ones do not count."""
    units: bool | None = None
    """Whether the row below the header holds units or a second header."""
    sheet: str | int | None = None
    """A workbook's sheet, by name or position from 1; by default the first that holds a table."""
    separator: str | None = None
    """One character, or comma, semicolon, tab, bar or space (any run of spaces and tabs)."""
    quotes: bool | None = None
    """Whether quotes enclose cells. False reads every quote as text."""
    encoding: str | None = None
    decimal: str | None = None
    """The decimal mark, "." or ","."""
    dayfirst: bool | None = None
    """Whether 01/02/2024 is the first of February."""
    first_year: int | None = None
    """The earliest year that two digits stand for, in columns whose years could be in either century."""
    zero_based: bool | None = None
    """Whether the indices of a LIBSVM file count from 0."""
    categorical: Sequence[ColumnRef] = ()
    numeric: Sequence[ColumnRef] = ()
    """Columns to read as numbers or dates; words in them count as missing."""
    text: Sequence[ColumnRef] = ()
    """Columns to read as free text, whose words feed the layer."""
    carry: Sequence[ColumnRef] = ()
    """Columns that a store keeps although they feed no node, such as a second target."""
    drop: Sequence[ColumnRef] = ()
    keep: Sequence[ColumnRef] = ()
    """Columns that feed the layer even if they look like identifiers, or are the `id`."""
    id: ColumnRef | None = None
    """The column that is carried through to every output."""
    task: Task | None = None
    drop_identifiers: bool = True
    """Whether identifiers, row counters and copies of the target are left out."""

    @classmethod
    def of(cls, reading: dict[str, Any]) -> "ReadOptions":
        """The options in a user's keyword arguments. An unknown one is refused."""
        if not reading:
            return DEFAULTS
        known = [option.name for option in fields(cls)]
        if unknown := set(reading) - set(known):
            raise TableError(
                f"There is no option {min(unknown)!r}. The reading options are: {', '.join(known)}."
            )
        return cls(**reading)

    def __post_init__(self) -> None:
        for name in ("categorical", "numeric", "text", "carry", "drop", "keep"):
            given = getattr(self, name)
            several = isinstance(given, Iterable) and not isinstance(given, str)
            object.__setattr__(self, name, tuple(given) if several else () if given is None else (given,))
        if self.separator is not None:
            object.__setattr__(self, "separator", _SEPARATORS.get(self.separator, self.separator))
            if len(self.separator.encode()) != 1 or self.separator in '"\r\n':
                raise TableError(
                    f"{option('separator')} is one character, or comma, semicolon, tab, bar or space."
                )
        if self.header not in (None, True, False) or type(self.header) is int:
            raise TableError(f"header is True or False, not {self.header!r}. See also skip_rows.")
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise TableError(f"{option('decimal')} is '.' or ',', not {self.decimal!r}.")
        if self.task not in (None, *get_args(Task)):
            raise TableError(f"{option('task')} is classification or regression, not {self.task!r}.")
        if self.first_year not in (None, *range(1800, 2001)):
            raise TableError(f"{option('first_year')} is a year from 1800 to 2000, not {self.first_year!r}.")
        if min(self.skip_rows or 0, self.skip_footer or 0) < 0:
            raise TableError(f"{option('skip_rows')} and {option('skip_footer')} cannot be negative.")
        try:
            codecs.encode("", self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise TableError(
                f"{option('encoding', self.encoding)} is unknown. Try utf-8 or cp1250."
            ) from None


DEFAULTS = ReadOptions()
