"""The description of a table: its columns, their types and its target."""

from collections.abc import Container, Iterable
from dataclasses import MISSING as NO_DEFAULT, dataclass, field, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, get_args

from bitstore.errors import TableError
from bitstore.messages import option

MISSING = -1
"""The code of an empty category or label."""
UNSEEN = -2
"""The code of a category that the schema does not list."""

HISTORY = "history"
"""The name of all the columns that summarise a store's own earlier rows."""
LOOKUP = "lookup"
"""In place of a summary, for a column that is joined from a lookup table."""

NULL_LABEL = ""
"""Among the spellings of a target's labels, the key under which a null has a class."""

BOOLEAN_LEVELS = ("false", "true")
DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("day first", "month first", "time of day")
STYLES = (*DECIMAL_MARKS, *DATE_ORDERS)
"""The ways in which a column of numbers or dates can be written."""
FIRST_YEAR = 1969
"""The earliest year that two digits stand for, unless a column's own years say otherwise."""

BasicKind = Literal["number", "date", "category", "boolean"]
Kind = Literal[BasicKind, "text", "vector", "set"]
DateForm = Literal["moment", "time of day", "duration"]
ValueType = Literal["int", "float", "bool", "str"]
Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class Rules:
    """How cells are read. A layer keeps the rules of the release that made it, so its bits never change.

    The defaults are today's. To change a reading, add a switch and turn it off in the older instances.
    """

    name: str
    """What a saved schema calls these rules."""

    # Off for `pairs` and `dense` layers.
    all_kinds: bool = True
    """Columns may be text, vectors or sets, and may mix numbers and words."""
    multiples: bool = True
    """3.5M and $2bn are numbers."""
    periods: bool = True
    """Months, quarters and durations are dates."""
    local_clock: bool = True
    """The hour and the weekday of a time are those of its own zone, and not of UTC."""
    merges_spellings: bool = True
    """`pro` and `Pro` are one level, and a sheet's errors are missing in any category."""

    # Since format 2.
    percents: bool = True
    """12% is 0.12, and not 12."""
    more_spellings: bool = True
    """Full-width digits are digits, the text 20240329 may be a date, and #DIV/0! is missing among codes."""
    versions: bool = True
    """3.10 is another level than 3.1."""
    strict: bool = True
    """Doubtful separators, centuries and currencies are settled by evidence, or refused."""
    footers: bool = True
    """A row of totals is found in a frame or a typed file too."""
    finds_leaks: bool = True
    """Copies of the target, and whole numbers that are named as identifiers, are left out."""
    typed_periods: bool = True
    """A pandas period in a file is read as its text, and not as its ordinal."""
    trims_outliers: bool = True
    """Outliers do not count towards a number's mean and spread."""

    # Since format 3.
    cased_units: bool = True
    """mW and MW, or Mb and MB, are two levels."""
    finds_codes: bool = True
    """84997B, the band 50-, 01 beside 1 and 3.10 beside 3.1 are codes, and not numbers."""
    dotted_months: bool = True
    """11.2023 is a month."""
    narrow_identifiers: bool = True
    """A row counter needs a telling name, and dates and counts of votes are no identifiers."""
    merged_cells: bool = True
    """A sheet's merged cell fills its range, and a formula with no saved value is refused."""
    split_headers: bool = True
    """Names that a header lacks are taken from the row above it."""
    predicts_empty_rows: bool = True
    """A line of nothing but separators gets a prediction."""
    quotes_as_text: bool = True
    """A TSV's cell such as `"Hello" she said` keeps its quotes."""
    omits_counts: bool = True
    """No node reads how many rows have a level."""
    one_zero: bool = True
    """A layer's summary has 0 for -0, since processors sort the two differently."""
    digit_codes: bool = True
    """A frame's strings of digits are a category too, and even a few whole numbers may get a code's hash."""
    keeps_spaces: bool = True
    """A text file's cells are stored with the spaces around them."""

    @property
    def for_carried(self) -> "Rules":
        """The rules of the columns that a store carries, which may be of any kind beside any layer."""
        return FULL if self in (FULL, BASIC) else FORMAT_2_FULL

    def as_of(self, format_number: int) -> "Rules":
        """The rules that a store of this format used for the same kind of layer."""
        older = {1: FORMAT_1, 2: FORMAT_2_FULL if self.all_kinds else FORMAT_2_BASIC}
        return older.get(format_number, self)


def _without(rules: Rules, name: str, switches: str) -> Rules:
    return replace(rules, name=name, **dict.fromkeys(switches.split(), False))


_MIXED_ONLY = "all_kinds multiples periods local_clock merges_spellings"
_SINCE_FORMAT_3 = (
    "merged_cells split_headers predicts_empty_rows quotes_as_text omits_counts one_zero "
    "cased_units finds_codes dotted_months narrow_identifiers digit_codes keeps_spaces"
)
FULL = Rules("full 3")
BASIC = _without(FULL, "basic 3", _MIXED_ONLY)
FORMAT_2_FULL = _without(FULL, "full", _SINCE_FORMAT_3)
FORMAT_2_BASIC = _without(FORMAT_2_FULL, "basic", _MIXED_ONLY)
FORMAT_1 = _without(
    FORMAT_2_BASIC,
    "format 1",
    "percents more_spellings versions strict footers finds_leaks typed_periods trims_outliers",
)
RULES = {rules.name: rules for rules in (FULL, BASIC, FORMAT_2_FULL, FORMAT_2_BASIC, FORMAT_1)}


@dataclass(frozen=True)
class Derivation:
    """Where a column comes from that a store computes: from earlier rows, or from a related table."""

    summary: str
    """What it says of those rows, such as "last" or "mean"; or LOOKUP."""
    column: str | None = None
    """The column that is summarised or looked up. Counts and recency have none."""
    table: str | None = None
    """The related table that has this column, or None for the store's own rows."""
    reads: tuple[str, ...] = ()
    """The row's own cells that it needs: the keys, the time, and `column` if its present value counts."""
    definition: str = ""
    """A digest of how it is computed. A store can serve a model whose columns have its own digests."""

    @property
    def sources(self) -> set[str]:
        """The store's columns whose present or past values it reads."""
        return {*self.reads, *([self.column] if self.column and self.table is None else ())}

    @property
    def is_summary(self) -> bool:
        return self.summary != LOOKUP

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Derivation":
        derivation = replace(cls(**record), reads=_texts(record["reads"]))
        texts = (derivation.summary, derivation.column or "", derivation.table or "", derivation.definition)
        if set(map(type, texts)) != {str}:
            raise TypeError("expected texts")
        return derivation


@dataclass(frozen=True)
class Column:
    """A typed column. Its cells reach a block as numbers, as codes, as an array, or as several of these."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    """The values of a category, or the words that stand among numbers or dates."""
    size: int = 0
    """The length of a vector."""
    form: DateForm = "moment"
    zone: str | None = None
    """The time zone of a date. Under a fixed one such as +01:00, a cell with another offset keeps that."""
    with_numbers: bool = False
    """Whether a category's cells are also read as numbers, where they spell one."""
    with_text: bool = False
    """Whether a category's cells are also read as text."""
    first_year: int = field(default=FIRST_YEAR, compare=False)
    """The earliest year that two digits stand for."""
    null_means: tuple[str, ...] = field(default=(), compare=False)
    """The levels that pandas would read as null, such as None, and "" if the category had missing cells."""
    many_zones: bool = field(default=False, compare=False)
    """Whether a date's rows came from several time zones, so that only its own offset tells a local time."""
    as_float64: bool = field(default=False, compare=False)
    """Whether vectors are stored so, because float32 cannot hold their numbers."""
    matches_target: bool = field(default=False, compare=False)
    """Whether `build` saw that the column alone decides the target, and used it all the same."""
    kept: bool = field(default=False, compare=False)
    """Whether the user asked for the column, even if it gives a target away."""
    was_text: bool = field(default=False, compare=False)
    """Whether a frame held these numbers or dates as text, so that a word in later rows is no surprise."""
    value_type: ValueType = field(default="str", compare=False)
    """The type in which the user had the values."""
    cell_bytes: int = field(default=0, compare=False)
    """The usual size of a cell of text or of a list, for planning memory."""
    derived: Derivation | None = field(default=None, compare=False)

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "date")

    @property
    def has_numbers(self) -> bool:
        return self.is_numeric or self.with_numbers

    @property
    def has_codes(self) -> bool:
        return self.kind in ("category", "boolean") or bool(self.levels)

    @property
    def has_text(self) -> bool:
        return self.kind == "text" or self.with_text

    @property
    def is_empty(self) -> bool:
        """Whether no cell was filled in training, so that the column's real type is unknown."""
        return self.kind == "category" and not self.levels

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the index of the levels that `Coder.of` keeps here."""
        state = vars(self).copy()
        state.pop("_coder", None)
        return state

    def identity(self) -> list[Any]:
        """All that decides what the column's cells mean, as JSON."""
        return list(_compared_fields(self))

    def to_json(self) -> dict[str, Any]:
        """Only the fields that differ from their defaults, since a table may have a million columns."""
        record: dict[str, Any] = {"levels": []}
        for name, value in vars(self).items():
            if value != _DEFAULTS.get(name, value):
                record[name] = list(value) if type(value) is tuple else value
        if self.derived:
            record["derived"] = vars(self.derived) | {"reads": list(self.derived.reads)}
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Column":
        """Raises TypeError, KeyError or ValueError if the record is not that of a column."""
        lists: dict[str, Any] = {
            name: _texts(record[name]) for name in ("levels", "null_means") if name in record
        }
        if "derived" in record:
            lists["derived"] = Derivation.from_json(record["derived"])
        column = cls(**(record | lists))
        if not column._is_sound():
            raise ValueError("the fields do not fit together")
        if column.zone is not None:
            import pandas as pd  # A plain `export` does without it.

            pd.DatetimeTZDtype(tz=column.zone)
        return column

    def _is_sound(self) -> bool:
        return (
            self.kind in _KINDS
            and self.form in _DATE_FORMS
            and self.value_type in _VALUE_TYPES
            and type(self.size) is type(self.first_year) is type(self.cell_bytes) is int
            and min(self.size, self.cell_bytes) >= 0
            and 1800 <= self.first_year <= 2000
            and (self.size > 0) == (self.kind == "vector")
            and (self.kind != "boolean" or self.levels[:2] == BOOLEAN_LEVELS)
            and (self.kind in _BASIC_KINDS or not self.levels)
            and (self.kind == "category" or not (self.with_numbers or self.with_text))
            and (self.zone is None or (self.kind == "date" and isinstance(self.zone, str)))
            # pandas takes such a name for the path of a file.
            and not (self.zone or "").startswith("dateutil/")
            and (not self.null_means or set(self.null_means) <= {"", *self.levels})
        )

    def _is_basic(self) -> bool:
        return self.kind in _BASIC_KINDS and self.has_numbers != self.has_codes and not self.has_text


_DEFAULTS = {each.name: None if each.default is NO_DEFAULT else each.default for each in fields(Column)}
_compared_fields = attrgetter(*(each.name for each in fields(Column) if each.compare))
_KINDS, _BASIC_KINDS, _DATE_FORMS, _VALUE_TYPES = map(get_args, (Kind, BasicKind, DateForm, ValueType))


DTYPE_NAMES = frozenset(
    ["", "null", "bool", "str", "decimal", "object", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


@dataclass(frozen=True)
class Dtype:
    """The type in which a store gives a column's values back. No bit depends on it."""

    name: str = ""
    """One of NumPy's, "str" or "decimal"; "object" for long numbers of no one type; "" if cells must tell."""
    nullable: bool = False
    """Whether a missing value is pandas' NA."""
    long: bool = False
    """Whether float64 cannot hold all the numbers, or microseconds all the times."""
    categorical: bool = False
    order: tuple[str, ...] = ()
    """The categories of an ordered categorical."""

    @property
    def is_exact(self) -> bool:
        """Whether numbers are stored as integers or as their digits, and not as float64."""
        return self.long or self.name == "str"

    def to_json(self) -> dict[str, Any]:
        return {
            name: list(value) if name == "order" else value for name, value in vars(self).items() if value
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Dtype":
        dtype = cls(**{**record, "order": _texts(record.get("order", []))})
        if dtype.name not in DTYPE_NAMES:
            raise ValueError("the type is unknown")
        return dtype


INFERRED = Dtype()
"""The type of a column in a text file."""
NO_VALUES = Dtype("null")


@dataclass(frozen=True)
class Schema:
    """The columns that feed a layer, and all that is needed to read new rows the same way.

    Only `columns` decides what the cells mean, so only it counts in comparisons. The other fields
    record how the training table was written.
    """

    columns: tuple[Column, ...]
    layout: tuple[str, ...] = field(default=(), compare=False)
    """Every column of the training table in order, for matching by position."""
    target: str | None = field(default=None, compare=False)
    """Which column of `layout` was the target."""
    headerless: bool = field(default=False, compare=False)
    styles: dict[str, str] = field(default_factory=dict, compare=False)
    """The decimal mark or date order of a column, for new cells that could be read either way."""
    lenient: tuple[str, ...] = field(default=(), compare=False)
    """Numeric columns in which a word counts as missing."""
    id: str | None = field(default=None, compare=False)
    """The column that is carried to the outputs, from any table that has it."""
    carried: tuple[Column, ...] = field(default=(), compare=False)
    """Columns that a store keeps although they feed no node."""
    rules: Rules = field(default=FULL, compare=False)
    row_cells: float | None = field(default=None, compare=False)
    """For a sparse table, how many cells a row stores, for planning memory."""
    null_label: str | None = field(default=None, compare=False)
    """The one class, such as None, that pandas would read as null, if every training row had a label."""
    dtypes: dict[str, Dtype] = field(default_factory=dict, compare=False)
    """Of the values that a store keeps, with its target and id. A model has no use for them."""
    time: str | None = field(default=None, compare=False)
    """The column of a store that orders its rows, for their history and for folds."""
    gap: float = field(default=0.0, compare=False)
    """How much later a row becomes known: in seconds, or in the units of a time that is a plain number."""

    @property
    def stored(self) -> tuple[Column, ...]:
        return self.columns + self.carried

    @cached_property
    def derived(self) -> dict[str, Derivation]:
        return {column.name: column.derived for column in self.stored if column.derived}

    def dependents(self, names: Iterable[str]) -> list[str]:
        """The columns that change with a row's own cells in these columns."""
        sources, found = set(names), []
        for name, derivation in self.derived.items():
            if not sources.isdisjoint(derivation.reads):
                sources.add(name)
                found.append(name)
        return found

    @cached_property
    def number_index(self) -> dict[str, int]:
        """The place of each column in `Block.numbers`."""
        return _numbered(column for column in self.columns if column.has_numbers)

    @cached_property
    def code_index(self) -> dict[str, int]:
        """The place of each column in `Block.codes`."""
        return _numbered(column for column in self.columns if column.has_codes)

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.stored}

    def column(self, name: str) -> Column:
        return self._by_name[name]

    def dtype(self, name: str) -> Dtype:
        return self.dtypes.get(name, INFERRED)

    def select(self, names: Iterable[str]) -> "Schema":
        """Only these columns, in the schema's order. A table that is read like it needs no others."""
        wanted = set(names)
        return replace(
            self, columns=tuple(c for c in self.columns if c.name in wanted), carried=(), dtypes={}
        )

    def without(self, names: Container[str]) -> "Schema":
        """As if these columns had been left out of the build. Only `layout` still names them."""
        return replace(
            self,
            columns=tuple(column for column in self.columns if column.name not in names),
            carried=tuple(column for column in self.carried if column.name not in names),
            styles={name: style for name, style in self.styles.items() if name not in names},
            lenient=tuple(name for name in self.lenient if name not in names),
            dtypes={name: dtype for name, dtype in self.dtypes.items() if name not in names},
            time=None if self.time in names else self.time,
        )

    def derived_from(self, name: str) -> list[str]:
        """The columns for which "history" stands, or a related table's name, or TABLE.COLUMN."""
        return [
            column
            for column, each in self.derived.items()
            if name.casefold()
            in ((each.table or HISTORY).casefold(), f"{each.table}.{each.column}".casefold())
        ]

    def with_dependents(self, names: Iterable[str]) -> set[str]:
        """These columns, and the derived ones that read their present or their past values."""
        found = set(names)
        for column, each in self.derived.items():
            if found & each.sources:
                found.add(column)
        return found

    def updated(self, columns: Iterable[Column]) -> "Schema":
        """With these columns in the places of those that have their names."""
        new = {column.name: column for column in columns}
        return replace(
            self,
            columns=tuple(new.get(column.name, column) for column in self.columns),
            carried=tuple(new.get(column.name, column) for column in self.carried),
        )

    def joined(self, other: "Schema") -> "Schema":
        """This schema's columns and then the other's, so that ours keep their places in a block."""
        ours = {*self._by_name, self.target, self.id}
        if taken := [column.name for column in other.stored if column.name in ours]:
            raise TableError(
                f"There is a column {taken[0]!r} already. Rename the new one, or use {option('drop')}."
            )
        layout = dict.fromkeys([*(self.layout or self._by_name), *other._by_name])
        return replace(
            self,
            columns=self.columns + other.columns,
            layout=tuple(layout),
            styles=self.styles | other.styles,
            dtypes=self.dtypes
            | {name: each for name, each in other.dtypes.items() if name in other._by_name},
            lenient=tuple(sorted({*self.lenient, *other.lenient})),
            carried=self.carried + other.carried,
            row_cells=self.row_cells and self.row_cells + (other.row_cells or len(other.columns)),
        )

    def to_json(self) -> dict[str, Any]:
        record = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "rules"} | {
            "types": self.rules.name,
            "columns": [column.to_json() for column in self.columns],
            "carried": [column.to_json() for column in self.carried],
            "layout": list(self.layout),
            "lenient": list(self.lenient),
            "styles": dict(self.styles),
            "dtypes": {name: dtype.to_json() for name, dtype in self.dtypes.items()},
        }
        if not self.dtypes:  # So a layer of format 2 that is fitted again has its old checksum.
            del record["dtypes"]
        if self.time is None:
            del record["time"], record["gap"]
        return record

    @classmethod
    def from_json(cls, record: Any) -> "Schema":
        """The schema in a record that came from a file, and so may hold anything."""
        try:
            schema = cls(
                columns=tuple(map(Column.from_json, record["columns"])),
                layout=_texts(record["layout"]),
                lenient=_texts(record["lenient"]),
                carried=tuple(map(Column.from_json, record.get("carried", ()))),
                rules=RULES[record.get("types", FORMAT_1.name)],
                row_cells=record.get("row_cells") and float(record["row_cells"]),
                null_label=record.get("null_label"),
                dtypes={name: Dtype.from_json(each) for name, each in record.get("dtypes", {}).items()},
                time=record.get("time"),
                gap=float(record.get("gap", 0)),
                **{name: record[name] for name in ("target", "headerless", "styles", "id")},
            )
            sound = schema._is_sound()
        except (KeyError, TypeError, ValueError, AttributeError):
            sound = False
        if not sound:
            raise TableError("The record of the table's columns is damaged.")
        return schema

    def _is_sound(self) -> bool:
        names = _texts([column.name for column in self.stored])
        return (
            bool(self.stored)
            and (self.rules.all_kinds or all(column._is_basic() for column in self.columns))
            and set(names) - self.derived.keys() <= set(self.layout or names)
            and isinstance(self.time, str | None)
            and {self.target, self.id} <= {None, *self.layout}
            and isinstance(self.headerless, bool)
            and isinstance(self.null_label, str | None)
            and set(self.styles.values()) <= set(STYLES)
        )


def _numbered(columns: Iterable[Column]) -> dict[str, int]:
    return {column.name: place for place, column in enumerate(columns)}


def _texts(values: Any) -> tuple[str, ...]:
    if not isinstance(values, list) or set(map(type, values)) - {str} or len(set(values)) < len(values):
        raise TypeError("expected a list of distinct texts")
    return tuple(values)


@dataclass(frozen=True)
class Target:
    """The column to predict. `labels` are the user's own values, sorted; empty for regression."""

    name: str
    task: Task
    labels: tuple[Any, ...] = ()
