"""A condition on rows in the syntax of pandas' `query`. Its text only ever comes from the caller."""

import ast
import copy
import datetime
import inspect
import re
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.messages import quote
from bitstore.tables.cells.arrays import TRUTH

Form = Callable[[pd.Series], pd.Series]

_TOKEN = re.compile(
    r"""(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|`(?P<column>(?:``|[^`])*)`|@(?P<variable>\w+)|[&|\n]"""
)
_OPERATORS = {"&": " and ", "|": " or ", "\n": " "}
# These give each row a value of its own. Anything else, such as `x.mean()`, needs all rows at once.
_ROW_WISE = {
    "str",
    "dt",
    "isna",
    "isnull",
    "notna",
    "notnull",
    "isin",
    "between",
    "abs",
    "round",
    "fillna",
    "clip",
}
_COMPARING = {"isin", "between"}
_NOT_CONSTANT = object()


class Condition:
    """The text is parsed so that each value is compared in its column's type: `zip == 10001` matches the
    category "10001", and `member == 'yes'` matches True. Plain pandas would match no row, and not say so.
    """

    def __init__(self, text: str, resolve: Callable[[str], str], kinds: Mapping[str, str]) -> None:
        """`resolve` gives a column's stored name, or refuses."""
        self.text, self._resolve, self._kinds = text, resolve, kinds
        self._quoted: dict[str, str] = {}
        self._variables: dict[str, Any] = {}
        self._operands: dict[str, tuple[str, Form]] = {}
        """For each placeholder, its column and the form in which that is taken."""
        self._compared: dict[str, tuple[str, Any]] = {}
        """For each placeholder, an operand and the value that it is compared with."""
        self.row_wise = True
        """Whether a block of rows gives the same answer as it would among all rows."""
        source = _TOKEN.sub(self._token, str(text)).strip()
        try:
            tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError):
            raise BitstoreError(
                f"--where {quote(text)} is not a condition. Write it as for pandas' query, such as "
                "\"origin == 'JFK' and distance > 500\", with `backticks` around a name that has spaces."
            ) from None
        self._expression = ast.unparse(self._rewrite(tree))
        self.columns = list(dict.fromkeys(column for column, _ in self._operands.values()))

    def _token(self, match: re.Match[str]) -> str:
        placeholder = f"_token{match.start()}"
        if match["column"] is not None:
            self._quoted[placeholder] = match["column"].replace("``", "`")
        elif match["variable"]:
            self._variables[placeholder] = _callers_variable(match["variable"])
        else:
            return match["text"] or _OPERATORS[match[0]]
        return f" {placeholder}"

    def _column(self, node: ast.AST) -> str | None:
        if not isinstance(node, ast.Name) or node.id in self._variables:
            return None
        special = node.id in ("index", "inf") and node.id not in self._kinds
        return None if special else self._resolve(self._quoted.get(node.id, node.id))

    def _constant(self, node: ast.AST) -> Any:
        try:
            return self._variables[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
        except (KeyError, ValueError):
            return _NOT_CONSTANT

    def _is_constant(self, node: ast.AST) -> bool:
        return self._constant(node) is not _NOT_CONSTANT

    def _operand(self, column: str, form: Form) -> ast.Name:
        placeholder = f"_column{len(self._operands)}"
        self._operands[placeholder] = column, form
        return ast.Name(placeholder)

    def _rewrite(self, node: Any) -> Any:
        """The same expression with placeholders for columns, and for the values compared with them."""
        if (column := self._column(node)) is not None:
            return self._operand(column, _FORMS.get(self._kinds[column], _as_stored))
        if isinstance(node, ast.Compare):
            pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            return ast.BoolOp(ast.And(), [self._comparison(*pair) for pair in pairs])
        if isinstance(node, ast.Call):
            function = node.func
            if isinstance(function, ast.Attribute) and function.attr in _COMPARING:
                # In `a.isin(b)`, each row of a is looked up among all rows of b.
                self.row_wise &= all(map(self._is_constant, node.args))
                function.value, *node.args = self._matched([function.value, *node.args])
                return node
            node.func = function if isinstance(function, ast.Name) else self._rewrite(function)
            node.args = list(map(self._rewrite, node.args))
            return node
        if isinstance(node, ast.Attribute):
            in_accessor = getattr(node.value, "attr", None) in ("str", "dt") and node.attr != "cat"
            self.row_wise &= in_accessor or node.attr in _ROW_WISE
            if node.attr in ("isna", "isnull", "notna", "notnull") and (column := self._column(node.value)):
                return ast.Attribute(self._operand(column, _as_stored), node.attr)
        if isinstance(node, ast.Subscript):
            self.row_wise &= getattr(node.value, "attr", None) == "str"
        for name, child in ast.iter_fields(node):
            if isinstance(child, ast.expr):
                setattr(node, name, self._rewrite(child))
            elif isinstance(child, list):
                setattr(node, name, list(map(self._rewrite, child)))
        return node

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.Compare:
        if isinstance(operator, ast.In | ast.NotIn):
            self.row_wise &= self._is_constant(left) or self._is_constant(right)
        first, second = self._matched([left, right])
        return ast.Compare(first, [operator], [second])

    def _matched(self, nodes: list[ast.expr]) -> list[ast.expr]:
        """One column and the constants that it is compared with, in one type."""
        values = list(map(self._constant, nodes))
        others = [node for node, value in zip(nodes, values, strict=True) if value is _NOT_CONSTANT]
        column = self._column(others[0]) if len(others) == 1 else None
        if column is None:
            return [self._rewrite(copy.deepcopy(node)) for node in nodes]  # A chain shares its middle node.
        items = [item for value in values if value is not _NOT_CONSTANT for item in _items(value)]
        numbers = all(isinstance(item, Number) and not isinstance(item, bool) for item in items)
        kind = self._kinds[column]
        form = _as_truths if kind == "boolean" else _as_numbers if numbers and kind != "date" else _as_stored
        operand = self._operand(column, form)
        matched: list[ast.expr] = []
        for value in values:
            placeholder = operand.id if value is _NOT_CONSTANT else f"_value{len(self._compared)}"
            if value is not _NOT_CONSTANT:
                self._compared[placeholder] = operand.id, value
            matched.append(ast.Name(placeholder))
        return matched

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        """The mask of the rows that meet the condition. One that is unknown for a row is not met."""
        try:
            names: dict[str, Any] = {"index": frame.index.to_series(), **self._variables}
            for placeholder, (column, form) in self._operands.items():
                names[placeholder] = form(frame[column])
            for placeholder, (operand, value) in self._compared.items():
                kind = self._kinds[self._operands[operand][0]]
                items = [_in_type_of(names[operand], kind, item) for item in _items(value)]
                names[placeholder] = items if pd.api.types.is_list_like(value) else items[0]
            result = pd.eval(
                self._expression, engine="python", resolvers=[names], local_dict={}, global_dict={}
            )
        except Exception as error:  # pandas raises a dozen kinds of error here.
            reason = re.sub(r"_column\d+", lambda found: self._operands[found[0]][0], str(error))
            raise BitstoreError(f"--where {quote(self.text)} cannot be evaluated: {reason:.200}") from None
        result = pd.Series(result, frame.index)
        if pd.api.types.infer_dtype(result) not in ("boolean", "empty"):
            raise BitstoreError(
                f"--where {quote(self.text)} does not give true or false for each row. Compare it with a "
                "value."
            )
        return result.to_numpy(bool, na_value=False)


def _items(value: Any) -> list[Any]:
    return list(value) if pd.api.types.is_list_like(value) else [value]


def _as_numbers(cells: pd.Series) -> pd.Series:
    """Floats, with NaN for words. So `x != 1` holds for a missing x, whether the others are whole or not."""
    numbers = pd.to_numeric(cells, errors="coerce")
    long_ids = numbers.dtype.kind in "iu" and numbers.abs().max() > 2**53
    return numbers if long_ids else numbers.astype(np.float64)


def _as_truths(cells: pd.Series) -> pd.Series:
    """1, 0 or NaN, from True and False or from words such as yes and no."""
    codes, values = pd.factorize(cells)
    truths = np.array([*(TRUTH.get(str(value).lower(), value) for value in values), np.nan], object)
    return _as_numbers(pd.Series(truths[codes], cells.index))


def _as_stored(cells: pd.Series) -> pd.Series:
    """Times from several zones are compared on their own clocks."""
    if cells.dtype == object and pd.api.types.infer_dtype(cells) == "datetime":
        return pd.to_datetime(cells.map(lambda time: time.replace(tzinfo=None), na_action="ignore"))
    return cells


# The form of a column that is not compared with a value.
_FORMS: dict[str, Form] = {"number": _as_numbers, "boolean": lambda cells: _as_truths(cells) == 1}


def _in_type_of(cells: pd.Series, kind: str, value: Any) -> Any:
    if cells.dtype.kind == "M" and isinstance(value, str | datetime.date):
        moment = pd.Timestamp(value)
        return moment if moment.tz or not cells.dt.tz else moment.tz_localize(cells.dt.tz)
    if not isinstance(value, str):
        return value
    if cells.dtype.kind == "m":
        return pd.Timedelta(value + ":00" * (value.count(":") == 1))
    if kind == "boolean" or cells.dtype.kind == "b":
        return bool(TRUTH[value.lower()]) if value.lower() in TRUTH else value
    if (kind == "number" or cells.dtype.kind in "iuf") and not np.isnan(
        number := pd.to_numeric(value, errors="coerce")
    ):
        return number
    return value


def _callers_variable(name: str) -> Any:
    """The value of `@name` in the nearest function outside bitstore."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("bitstore", "contextlib"):
        frame = frame.f_back
    for scope in (frame.f_locals, frame.f_globals) if frame else ():
        if name in scope:
            return scope[name]
    raise BitstoreError(
        f"The condition names @{name}, but there is no such variable. Write its value instead."
    )
