"""The flags that say how a table is read, shared by every command that reads one."""

import inspect
from contextlib import nullcontext
from typing import Any

from bitstore.cli.options import flag, group


def _flag(
    field: str, kind: Any, spelling: str, explanation: str, metavar: str | None = None
) -> inspect.Parameter:
    return flag(field, kind, explanation, spelling, metavar=metavar, rich_help_panel="Reading the table")


_FLAGS = (
    _flag(
        "id", str, "--id", "Carry this column through to the outputs, and leave it out of the layer.", "COL"
    ),
    _flag("drop", list[str], "--drop", "Ignore this column. Repeatable.", "COL"),
    _flag(
        "keep",
        list[str],
        "--keep",
        "Use this column even if it would be left out, as an identifier is.",
        "COL",
    ),
    _flag("categorical", list[str], "--categorical", "Read this column as categories.", "COL"),
    _flag("numeric", list[str], "--numeric", "Read this column as numbers; words count as missing.", "COL"),
    _flag("text", list[str], "--text", "Read this column as free text, word by word.", "COL"),
    _flag("carry", list[str], "--carry", "Keep this column in the store, but out of the layer.", "COL"),
    _flag("task", str, "--task", "Read the target for classification or for regression.", "TASK"),
    _flag("header", bool, "--header/--no-header", "Whether the first row names the columns."),
    _flag("skip_rows", int, "--skip-rows", "Skip this many lines above the table.", "N"),
    _flag("skip_footer", int, "--skip-footer", "Skip this many rows below the table, such as totals.", "N"),
    _flag(
        "units",
        bool,
        "--units/--no-units",
        "Whether the row below the header holds units or a second header.",
    ),
    _flag("sheet", str, "--sheet", "The workbook's sheet, by name or position from 1.", "SHEET"),
    _flag(
        "separator",
        str,
        "--separator",
        "The separator: one character, or comma, semicolon, tab, bar or space.",
        "SEP",
    ),
    _flag("decimal", str, "--decimal", "The decimal mark: . or ,", "MARK"),
    _flag("dayfirst", bool, "--day-first/--month-first", "How to read a date such as 01/02/2024."),
    _flag(
        "first_year",
        int,
        "--first-year",
        "The earliest year that two digits stand for, where they could be in either century.",
        "YEAR",
    ),
    _flag("quotes", bool, "--quotes/--no-quotes", "Whether quotes enclose cells, or are only text."),
    _flag("encoding", str, "--encoding", "The encoding of text that is not UTF-8, such as cp1252.", "NAME"),
    _flag(
        "zero_based", bool, "--zero-based/--one-based", "Whether a LIBSVM file's indices count from 0 or 1."
    ),
)


def _options_set(given: dict[str, Any]) -> nullcontext[dict[str, Any]]:
    return nullcontext({name: value for name, value in given.items() if value not in (None, [])})


reads_table = group("reading", _FLAGS, _options_set)
"""A command's `reading` parameter gets the fields of `ReadOptions` that the user set."""
