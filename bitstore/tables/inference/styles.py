"""Which decimal mark or date order a column is written in, and the cells that do not fit it."""

from dataclasses import dataclass

from bitstore.errors import TableError
from bitstore.messages import quote
from bitstore.schema import DATE_ORDERS, DECIMAL_MARKS, Kind, Schema
from bitstore.tables.inference.centuries import may_start_with_year
from bitstore.tables.inference.profile import Example, Profile
from bitstore.tables.options import ReadOptions


@dataclass
class StyleChooser:
    """Chooses by the option, the column's cells, the other columns or the training table, in that order."""

    profiles: dict[str, Profile]
    options: ReadOptions
    like: Schema | None
    semicolons: bool

    def __post_init__(self) -> None:
        clean = [p for p in self.profiles.values() if max(p.n_numbers, p.n_dates) == p.n_filled]
        self.proven = {p.proven(styles) for p in clean for styles in (DECIMAL_MARKS, DATE_ORDERS)}
        self.grouped = {_mark_beside_thousands(p) for p in clean if p.grouping.is_certain}

    def choose(self, name: str, kind: Kind) -> str | None:
        """The style, or None if every style gives the same values."""
        profile, options = self.profiles[name], self.options
        styles: tuple[str, ...] = DECIMAL_MARKS if kind == "number" else DATE_ORDERS[:2]
        trained = self.like.styles if self.like else {}
        order = None if options.dayfirst is None else DATE_ORDERS[not options.dayfirst]
        style = (options.decimal if kind == "number" else order) or profile.proven(styles)
        if kind == "date":
            as_times, as_dates = profile.fits["time of day"], max(profile.fits[style] for style in styles)
            if as_times > as_dates or (as_times == as_dates and trained.get(name) == "time of day"):
                style = "time of day"
        if kind == "date" and order is None and not self.like:
            _check_not_year_first(name, profile)
        if style is None and kind in profile.ambiguous:
            own = {_mark_beside_thousands(profile)} if profile.grouping.is_certain else set()
            for evidence in (own, self.proven, {trained.get(name)}, set(trained.values()), self.grouped):
                if style is None and len(found := evidence.intersection(styles)) == 1:
                    style = found.pop()
            style = style or self._last_resort(name, kind)
        return style

    def _last_resort(self, name: str, kind: Kind) -> str:
        profile = self.profiles[name]
        example = profile.ambiguous[kind]
        if kind == "date":
            raise TableError(
                f"Column {quote(name)} has dates that could be day first or month first, such as {example}. "
                "Say which with --day-first or --month-first."
            )
        doubtful = self.semicolons or (profile.grouping.is_likely and profile.rules.strict)
        if "." in example.text and not doubtful:
            return "."
        raise TableError(
            f"Column {quote(name)} has {example}, where the mark could be a decimal mark or a thousands "
            "separator. Name the decimal mark with --decimal . or --decimal ,"
        )


def _check_not_year_first(name: str, profile: Profile) -> None:
    if profile.rules.strict and may_start_with_year(profile.times.short_days, profile.times.short_years):
        raise TableError(
            f"Column {quote(name)} has dates that seem to start with a two-digit year, such as "
            f"{profile.first['date']}. Write the years in full or, if they do come last, use --day-first or "
            "--month-first."
        )


def _mark_beside_thousands(profile: Profile) -> str | None:
    """The decimal mark of a column whose only marks separate thousands."""
    if not profile.rules.strict or profile.proven(DECIMAL_MARKS) or "number" not in profile.ambiguous:
        return None
    return "," if "." in profile.ambiguous["number"].text else "."


def check_style(name: str, profile: Profile, kind: Kind, style: str) -> None:
    """Refuse a column that is written in two styles."""
    if example := profile.clash.get(style):
        written = f"with the decimal mark {style!r}" if kind == "number" else style
        flags = "--decimal" if kind == "number" else "--day-first or --month-first"
        raise TableError(
            f"Column {quote(name)} is read as {kind}s written {written}, but has {example}. "
            f"Write the whole column in one way, and name it with {flags} if need be."
        )


def check_finite(name: str, profile: Profile) -> None:
    if profile.infinite:
        raise TableError(
            f"Column {quote(name)} has an infinite value: {profile.infinite}. "
            "Replace it, or leave the cell empty."
        )


def check_one_currency(name: str, profile: Profile) -> None:
    if len(profile.currencies) > 1 and profile.rules.strict:
        raise TableError(
            f"Column {quote(name)} has amounts in {' and '.join(sorted(profile.currencies))}. Convert them "
            f"to one currency, or use --numeric {quote(name)} to ignore the signs."
        )


def first_stray(profile: Profile, kind: Kind) -> Example | None:
    """The first word in a column of numbers or dates, or else the first cell of the other kind."""
    return profile.first.get("word") or profile.first.get("date" if kind == "number" else "number")
