"""A condition on rows, in the syntax of pandas' `query`.

The text is parsed and interpreted here. Only the operators, functions and methods that this module lists can
be reached from it, so it runs no other code.
"""

import ast
import datetime
import decimal
import inspect
import operator
import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from numbers import Number
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_list_like, is_numeric_dtype, is_scalar

from bitstore.errors import BitstoreError
from bitstore.messages import listing, option, quote
from bitstore.schema import DATE_ORDERS, FULL, Column, Dtype, Rules
from bitstore.tables.cells.arrays import TRUTH, as_cells, as_text
from bitstore.tables.cells.dates import parse_dates, plain_times
from bitstore.tables.cells.levels import Coder
from bitstore.tables.cells.numbers import parse_numbers


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_FUNCTIONS = _words(
    "abs floor ceil sqrt exp expm1 log log1p log10 sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 "
    "arcsinh arccosh arctanh"
)
_MISSING_TESTS = _words("isna isnull notna notnull")
_ROW_METHODS = _MISSING_TESTS | _words("isin between abs round fillna clip")
_COLUMN_METHODS = _words(
    "mean median std var min max sum count nunique quantile rank duplicated shift diff cumsum"
)
"""These need all the rows at once."""
_ACCESSOR_METHODS = {
    "str": _words(
        "contains startswith endswith match fullmatch count find len lower upper casefold title strip lstrip "
        "rstrip slice split get isalnum isalpha isdecimal isdigit islower isnumeric isspace istitle isupper"
    ),
    "dt": _words("normalize floor ceil round day_name month_name total_seconds"),
}
_DATE_FIELDS = _words(
    "year quarter month day hour minute second dayofweek day_of_week weekday dayofyear day_of_year date time "
    "days seconds days_in_month is_leap_year is_month_start is_month_end is_quarter_start is_quarter_end "
    "is_year_start is_year_end"
)

_TOKEN = re.compile(
    r"""(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|`(?P<column>(?:``|[^`])*)`|@(?P<variable>\w+)|[&|\n]"""
)
# As in pandas, & and | bind as loosely as the words do.
_OPERATORS = {"&": " and ", "|": " or ", "\n": " "}
_LISTS = (
    list,
    tuple,
    set,
    frozenset,
    range,
    np.ndarray,
    pd.Index,
    pd.Series,
    pd.api.extensions.ExtensionArray,
)
_LONG_NUMBERS = ("decimal", "integer", "mixed-integer-float")
# With no traps, NaN and a division by zero behave as they do among floats.
_DECIMALS = decimal.Context(prec=100, traps=[])


@dataclass(frozen=True)
class ColumnType:
    """What a condition must know of a column to compare its cells with a constant."""

    column: Column
    dtype: Dtype
    rules: Rules
    style: str | None = None
    """The order of day and month in the table's own dates."""


class Condition:
    """It picks the rows that pandas would, except that a constant is read in its column's type.

    So `zip == 10001` matches the code "10001", and `member == 'yes'` matches True. pandas would match no row,
    and not say so.
    """

    def __init__(self, text: str, type_of: Callable[[str], ColumnType], names: Container[str]) -> None:
        """`type_of` finds one of the columns' `names` by the user's spelling of it, or refuses."""
        self.text, self._type_of = str(text), type_of
        self._types: dict[str, ColumnType] = {}
        self._constants: dict[str, Any] = {} if "inf" in names else {"inf": np.inf}
        self._has_index_column = "index" in names
        self.row_wise = True
        """Whether a block of rows gives the same answer as it would among all rows."""
        self._source = _TOKEN.sub(self._token, self.text).strip()
        try:
            self._tree = ast.parse(self._source, mode="eval").body
            self._check(self._tree)
        except BitstoreError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self._refuse(
                "is not a condition. Write it as for pandas' query, such as \"origin == 'JFK' and distance > "
                '500", with `backticks` around a name that has spaces.'
            )
        self.columns = list(dict.fromkeys(each.column.name for each in self._types.values()))

    def _refuse(self, problem: str) -> NoReturn:
        raise BitstoreError(f"{option('where')} {quote(self.text)} {problem}") from None

    def _token(self, match: re.Match[str]) -> str:
        placeholder = f"_token{match.start()}"
        if match["column"] is not None:
            self._types[placeholder] = self._type_of(match["column"].replace("``", "`"))
        elif match["variable"]:
            self._constants[placeholder] = _callers_variable(match["variable"])
        else:
            return match["text"] or _OPERATORS[match[0]]
        return f" {placeholder}"

    def _check(self, node: ast.AST | None) -> None:
        """Refuse all that is not listed, find the columns, and note whether rows depend on each other."""
        operands: list[Any]
        match node:
            case None | ast.Constant():
                operands = []
            case ast.Name(name):
                is_index = name == "index" and not self._has_index_column
                if not (is_index or name in self._types or name in self._constants):
                    self._types[name] = self._type_of(name)
                operands = []
            case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.BoolOp(_, items):
                operands = items
            case ast.UnaryOp(_, operand):
                operands = [operand]
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                operands = [left, right]
            case ast.Compare(left, ops, others) if not any(isinstance(op, ast.Is | ast.IsNot) for op in ops):
                operands = [left, *others]
                for sign, other in zip(ops, others, strict=True):
                    self.row_wise &= type(sign) in _COMPARISONS or not self._reads_rows(other)
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                operands = arguments
            case ast.Call(ast.Attribute(ast.Attribute(owner, kind), name), arguments, keywords) if (
                name in _ACCESSOR_METHODS.get(kind, ())
            ):
                operands = [owner, *arguments, *(keyword.value for keyword in keywords)]
            case ast.Call(ast.Attribute(owner, name), arguments, keywords) if (
                name in _ROW_METHODS | _COLUMN_METHODS
            ):
                operands = [owner, *arguments, *(keyword.value for keyword in keywords)]
                looks_up = name == "isin" and any(map(self._reads_rows, operands[1:]))
                self.row_wise &= name in _ROW_METHODS and not looks_up
            case ast.Attribute(ast.Attribute(owner, "dt"), name) if name in _DATE_FIELDS:
                operands = [owner]
            case ast.Subscript(ast.Attribute(owner, "str"), key):
                operands = [
                    owner,
                    *([key.lower, key.upper, key.step] if isinstance(key, ast.Slice) else [key]),
                ]
            case _:
                called = node.func if isinstance(node, ast.Call) else node
                part = getattr(called, "attr", None) or getattr(called, "id", None) or ast.unparse(node)
                self._refuse(
                    f"cannot use {quote(part)}. A condition may compare, do arithmetic and test text or "
                    "dates. For anything else, compute a column and add it to the store."
                )
        for operand in operands:
            self._check(operand)

    def _reads_rows(self, node: ast.AST) -> bool:
        return any(isinstance(each, ast.Name) and each.id not in self._constants for each in ast.walk(node))

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        """The mask of the rows that meet the condition. One that is unknown for a row is not met."""
        names = {"index": frame.index.to_series(), **self._constants}
        names |= {name: _Cells(frame[each.column.name], each) for name, each in self._types.items()}
        try:
            with decimal.localcontext(_DECIMALS), np.errstate(all="ignore"):
                result = pd.Series(_values(self._evaluate(self._tree, names)), frame.index)
        except Exception as error:  # pandas raises a dozen kinds of error here.
            self._refuse(f"cannot be evaluated: {error!s:.300}")
        if infer_dtype(result) not in ("boolean", "empty"):
            self._refuse("does not give true or false for each row. Compare it with a value.")
        return result.to_numpy(bool, na_value=False)

    def _evaluate(self, node: ast.AST | None, names: Mapping[str, Any]) -> Any:
        """A constant, a list of them, a Series, or the `_Cells` of a column that stands alone."""

        def of(child: ast.AST | None) -> Any:
            return self._evaluate(child, names)

        match node:
            case ast.Constant(float(number)):
                # A float would round a long decimal.
                exact = Decimal(ast.get_source_segment(self._source, node) or number)
                return number if exact == Decimal(repr(number)) else exact
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return names[name]
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return tuple(map(of, items))
            case ast.BoolOp(op, operands):
                combine = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(combine, (_truths(of(operand)) for operand in operands))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return _negated(_truths(of(operand)))
            case ast.UnaryOp(op, operand):
                return -_values(of(operand)) if isinstance(op, ast.USub) else +_values(of(operand))
            case ast.BinOp(left, op, right):
                return _arithmetic(op, _values(of(left)), _values(of(right)))
            case ast.Compare(left, ops, others):
                sides, nullable = list(map(of, [left, *others])), self._is_nullable(node)
                pairs = zip(sides, ops, sides[1:], strict=False)
                return reduce(operator.and_, (_compare(*pair, nullable) for pair in pairs))
            case ast.Call(ast.Name(name), arguments):
                given = [_values(of(argument)) for argument in arguments]
                function = getattr(np, name)
                if len(given) != function.nin:
                    raise ValueError(f"{name} takes {function.nin} argument(s).")
                return function(*(given if name == "abs" else map(_floats, given)))
            case ast.Call(ast.Attribute(owner, name), arguments, keywords):
                given = list(map(of, arguments))
                named = {str(keyword.arg): _values(of(keyword.value)) for keyword in keywords}
                if isinstance(owner, ast.Attribute) and name in _ACCESSOR_METHODS.get(owner.attr, ()):
                    # A locale would be set for the whole process, and `expand` would make a table.
                    if (name.endswith("_name") and (given or named)) or "expand" in named:
                        raise ValueError(f"{name} takes no such argument here.")
                    return getattr(_accessor(of(owner.value), owner.attr), name)(
                        *map(_values, given), **named
                    )
                return _method(of(owner), name, given, named, self._is_nullable(node))
            case ast.Attribute(ast.Attribute(owner), name):
                return getattr(_accessor(of(owner), "dt"), name)
            case ast.Subscript(ast.Attribute(owner), ast.Slice(lower, upper, step)):
                return _accessor(of(owner), "str")[of(lower) : of(upper) : of(step)]
            case ast.Subscript(ast.Attribute(owner), key):
                return _accessor(of(owner), "str")[of(key)]
        return None

    def _is_nullable(self, node: ast.AST) -> bool:
        types = (self._types.get(each.id) for each in ast.walk(node) if isinstance(each, ast.Name))
        return any(each and each.dtype.nullable for each in types)


class _Cells:
    """A column's cells, which know how constants are read in their type."""

    def __init__(self, series: pd.Series, about: ColumnType) -> None:
        self.series, self.about, self.column = series, about, about.column
        self.is_boolean = self.column.kind == "boolean" or infer_dtype(series) == "boolean"

    def values(self) -> pd.Series:
        """The cells in the type of the column's kind, in which its words count as missing."""
        series = self.series
        if self.is_boolean:
            return series if series.dtype.kind == "b" else _read_truths(series)
        if self.column.kind == "number" or infer_dtype(series) in _LONG_NUMBERS:
            return self.numbers()
        if self.column.kind == "date" and series.dtype == object:
            return _times(series, self.column)
        if isinstance(series.dtype, pd.CategoricalDtype) and not series.dtype.ordered:
            return series.astype(object if series.hasnans else series.dtype.categories.dtype)
        return series

    def numbers(self) -> pd.Series:
        """Decimals if floats would round them."""
        if is_numeric_dtype(self.series):
            return self.series
        cells = self.series.astype(object)
        numbers = pd.to_numeric(cells, errors="coerce")
        if numbers.dtype.kind in "iu" or not (self.about.dtype.long or numbers.abs().max() >= 2**53):
            return numbers
        return _decimals(cells.where(numbers.notna()))

    def text(self) -> pd.Series:
        if self.column.kind in ("set", "vector") or infer_dtype(self.series) == "string":
            return self.series
        return as_text(as_cells(self.series)).to_pandas().set_axis(self.series.index)

    def beside(self, constant: Any) -> pd.Series:
        """The cells in the type in which they are compared with this constant."""
        if self.is_boolean or self.column.kind == "date":
            return self.values()
        if isinstance(constant, str) and self.about.dtype.name == "str" and self.column.kind == "number":
            return self.series
        return self.numbers() if isinstance(constant, Number) else self.values()

    def in_order(self, compare: Callable[[Any, Any], Any], constant: Any) -> pd.Series:
        """Compare the cells of an ordered categorical with one of its categories."""
        name, order = quote(self.column.name), self.about.dtype.order
        if not getattr(self.series.dtype, "ordered", False):
            raise ValueError(
                f"{name} has values outside its order, {listing(order)}. List those that you want."
            )
        text = constant if isinstance(constant, str) else as_text(as_cells([constant]))[0].as_py()
        if text not in order:
            raise ValueError(f"{quote(constant)} is not among the categories of {name}: {listing(order)}.")
        codes = self.series.cat.codes
        return compare(codes, order.index(text)) & (codes >= 0)

    def isin(self, items: list[Any]) -> pd.Series:
        by_type: dict[type | None, list[Any]] = {}
        for item in items:
            by_type.setdefault(None if self._is_text(item) else type(item), []).append(item)
        found = self._has_text(by_type.pop(None, []))
        for alike in by_type.values():
            found |= _isin(self.beside(alike[0]), alike, self.about)
        return found

    def _is_text(self, item: Any) -> bool:
        """Whether a constant is looked up among the cells' spellings."""
        if not isinstance(item, str):
            return False
        if self.is_boolean:
            return item.lower() not in TRUTH
        if self.column.kind == "date":
            return bool(self.column.levels) and Coder.of(self.column, self.about.rules).code(item) >= 0
        return (
            self.column.kind != "number"
            or self.about.dtype.name == "str"
            or _as_number(item, self.about) is item
        )

    def _has_text(self, items: list[str]) -> pd.Series:
        """A level's spellings count alike. In a text file, spaces do not count, and ? is a missing cell."""
        if not items:
            return pd.Series(False, self.series.index)
        codes, distinct = pd.factorize(self.series)
        texts, from_file = as_text(as_cells(pd.Series(distinct))), self.about.dtype.name != "str"
        found = np.array(distinct.isin(items))
        if from_file:
            found |= texts.to_pandas().isin(items).to_numpy()
        if self.column.levels:
            coder = Coder.of(self.column, self.about.rules)
            levels = coder.of_distinct(as_text(pa.array(items, pa.string())))
            found |= np.isin(coder.of_distinct(texts), levels[levels >= 0])
        return pd.Series(np.append(found, from_file and "?" in items)[codes], self.series.index)


def _values(operand: Any) -> Any:
    return operand.values() if isinstance(operand, _Cells) else operand


def _truths(operand: Any) -> Any:
    values = _values(operand)
    may_be_unknown = isinstance(values, pd.Series) and values.dtype != bool and values.dtype.kind in "bO"
    return values.astype("boolean") if may_be_unknown else values


def _negated(truths: Any) -> Any:
    return not truths if isinstance(truths, bool) else ~truths


def _read_truths(cells: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(cells)
    words = TRUTH | {"1": 1, "0": 0}
    truths = pd.array([*(words.get(str(cell).strip().lower()) for cell in distinct), None], "boolean")
    return pd.Series(truths[codes], cells.index)


def _is_decimal(values: Any) -> bool:
    """Such a Series has Decimal NaN for a missing value, so its first one tells."""
    return isinstance(values, pd.Series) and isinstance(next(iter(values.iloc[:1]), None), Decimal)


def _decimals(values: Any) -> Any:
    """A float becomes the decimal that it prints as."""
    if isinstance(values, pd.Series):
        return pd.Series([_decimals(value) for value in values.astype(object)], values.index, object)
    if is_scalar(values) and pd.isna(values):
        return Decimal("NaN")
    return Decimal(int(values) if isinstance(values, bool | np.bool_) else str(values))


def _floats(values: Any) -> Any:
    if isinstance(values, Decimal):
        return float(values)
    return values.astype(np.float64) if _is_decimal(values) else values


def _alike(left: Any, right: Any) -> tuple[Any, ...]:
    """Python does not mix decimals with floats."""
    if _is_decimal(left) or _is_decimal(right):
        return tuple(side if _is_decimal(side) else _decimals(side) for side in (left, right))
    return _floats(left), _floats(right)


def _as_number(text: str, about: ColumnType | None) -> Any:
    """A plain number or one such as $1,200, or else the text itself."""
    number = Decimal(text.strip())
    if number.is_nan():
        spelled = float(parse_numbers(pa.array([text]), "," if about and about.style == "," else ".")[0])
        return text if np.isnan(spelled) else spelled
    return int(number) if text.strip().lstrip("+-").isdecimal() else number


def _times(cells: pd.Series, column: Column) -> pd.Series:
    """Dates among words, or from several zones, which are compared on their own clocks."""
    times = cells.map(lambda cell: None if isinstance(cell, str) else cell)
    if column.form != "moment":
        return pd.to_timedelta(times)
    if column.many_zones:
        times = times.map(lambda time: time.replace(tzinfo=None), na_action="ignore")
    return pd.to_datetime(times)


def _in_type_of(cells: pd.Series, constant: Any, about: ColumnType | None) -> Any:
    kind = cells.dtype.kind
    if kind == "M" and isinstance(constant, str | int | datetime.date):
        is_date = isinstance(constant, datetime.date)
        moment = pd.Timestamp(constant) if is_date else _read_date(str(constant), about)
        return moment if moment.tz or not cells.dt.tz else moment.tz_localize(cells.dt.tz)
    if kind == "m" and isinstance(constant, str | datetime.time):
        return pd.Timedelta(str(constant) + ":00" * (str(constant).count(":") == 1))
    if not isinstance(constant, str):
        return constant
    if kind == "b":
        return bool(TRUTH[constant.lower()]) if constant.lower() in TRUTH else constant
    return _as_number(constant, about) if kind in "iuf" or _is_decimal(cells) else constant


def _read_date(text: str, about: ColumnType | None) -> pd.Timestamp:
    """As the column's own cells were read, and else as pandas reads it."""
    column = about.column if about else Column("", "date")
    orders = [about.style] if about and about.style in DATE_ORDERS[:2] else DATE_ORDERS[:2]
    found = set()
    for order in orders:
        moments = parse_dates(pa.array([text.strip()]), order, FULL, column.first_year).moments
        if not np.isnat(moments.times[0]):
            in_utc = moments.offsets is not None and not np.isnat(moments.offsets[0])
            times = moments.as_type(pa.timestamp("us"), False, with_nanoseconds=True)
            found.add(pd.Timestamp(plain_times(times, None).to_numpy()[0], tz="UTC" if in_utc else None))
    if len(found) > 1:
        raise ValueError(f"the date {quote(text)} is ambiguous. Write the year first, as in '2024-03-01'.")
    return found.pop() if found else pd.to_datetime(text, dayfirst=orders == ["day first"])


def _arithmetic(op: ast.operator, left: Any, right: Any) -> Any:
    """Nothing here can grow out of proportion to the condition, as 9**9**9 or 'a' * 10**9 would."""
    left, right = _alike(left, right)
    if not isinstance(op, ast.Add | ast.Sub) and not (_is_quantity(left) and _is_quantity(right)):
        raise TypeError("only numbers and durations can be multiplied, divided or raised to a power.")
    are_whole = isinstance(left, int) and isinstance(right, int)
    if isinstance(op, ast.Pow) and are_whole and left.bit_length() * right > 4096:
        raise OverflowError("the power is too large.")
    return _ARITHMETIC[type(op)](left, right)


def _is_quantity(values: Any) -> bool:
    if isinstance(values, pd.Series):
        return values.dtype.kind in "biufm" or _is_decimal(values)
    return isinstance(values, Number | datetime.timedelta | np.bool_)


def _compare(left: Any, op: ast.cmpop, right: Any, nullable: bool) -> Any:
    """Unless a column is `nullable`, a missing value is unequal to all, and neither less nor greater."""
    if _is_constant(left) and not _is_constant(right):
        left, op, right = right, _MIRRORED.get(type(op), type(op))(), left
    # pandas takes == with text or a list for `in`.
    is_lookup = isinstance(op, ast.Eq | ast.NotEq) and isinstance(right, str | tuple)
    if is_lookup or isinstance(op, ast.In | ast.NotIn):
        found = _isin(left, right)
        return _negated(found) if isinstance(op, ast.NotEq | ast.NotIn) else found
    compare, about = _COMPARISONS[type(op)], None
    if isinstance(left, _Cells) and _is_constant(right):
        if left.about.dtype.order and not isinstance(op, ast.Eq | ast.NotEq):
            return left.in_order(compare, right)
        left, about = left.beside(right), left.about
    if isinstance(left, pd.Series):
        right = _in_type_of(left, right, about)
    result = compare(*_alike(_values(left), _values(right)))
    if isinstance(result, pd.Series) and not nullable:
        return result.fillna(isinstance(op, ast.NotEq)).astype(bool)
    return result


def _is_constant(operand: Any) -> bool:
    return not isinstance(operand, _Cells | pd.Series)


def _isin(cells: Any, among: Any, about: ColumnType | None = None) -> Any:
    if not _is_constant(among):
        return _isin(_values(cells), list(_values(among)))
    items = list(among) if is_list_like(among) else [among]
    if isinstance(cells, _Cells):
        return cells.isin(items)
    if not isinstance(cells, pd.Series):
        return cells in items
    convert = _decimals if _is_decimal(cells) else _floats
    return cells.isin([convert(_in_type_of(cells, item, about)) for item in items]).astype(bool)


def _series(operand: Any) -> pd.Series:
    if not isinstance(values := _values(operand), pd.Series):
        raise TypeError("only a column has methods.")
    return values


def _accessor(operand: Any, kind: str) -> Any:
    return getattr(
        operand.text() if kind == "str" and isinstance(operand, _Cells) else _series(operand), kind
    )


def _method(owner: Any, name: str, given: list[Any], named: dict[str, Any], nullable: bool) -> Any:
    if name == "isin":
        (among,) = [*given, *named.values()]
        return _isin(owner, among)
    if name == "between":
        return _between(owner, nullable, *given, **named)
    if name in ("sum", "cumsum") and not _is_quantity(_values(owner)):  # Text would be joined, for every row.
        raise TypeError("only numbers and durations have a sum.")
    is_raw = isinstance(owner, _Cells) and name in _MISSING_TESTS | {"duplicated", "count", "nunique"}
    return getattr(owner.series if is_raw else _series(owner), name)(*map(_values, given), **named)


def _between(cells: Any, nullable: bool, left: Any, right: Any, inclusive: str = "both") -> Any:
    above, below = {
        "both": (ast.GtE, ast.LtE),
        "left": (ast.GtE, ast.Lt),
        "right": (ast.Gt, ast.LtE),
        "neither": (ast.Gt, ast.Lt),
    }[inclusive]
    return _compare(cells, above(), left, nullable) & _compare(cells, below(), right, nullable)


def _callers_variable(name: str) -> Any:
    """The value of `@name` in the nearest function outside bitstore: a constant, or a list of them."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("bitstore", "contextlib"):
        frame = frame.f_back
    for scope in (frame.f_locals, frame.f_globals) if frame else ():
        if name in scope:
            value = tuple(scope[name]) if isinstance(scope[name], _LISTS) else scope[name]
            if all(map(is_scalar, value if isinstance(value, tuple) else [value])):
                return value
            raise BitstoreError(
                f"The condition names @{name}, which is neither a value nor a list of values."
            )
    raise BitstoreError(
        f"The condition names @{name}, but there is no such variable. Write its value instead."
    )
