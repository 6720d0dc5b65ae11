"""Which decimal mark or date order a column is written in, and the cells that do not fit it."""

from dataclasses import dataclass, field

from bitstore.errors import TableError
from bitstore.tables.cells import quote
from bitstore.tables.inference.profile import Profile
from bitstore.tables.options import ReadOptions
from bitstore.tables.schema import DATE_ORDERS, DECIMAL_MARKS, Kind, Schema


@dataclass
class Stylist:
    """Settles each numeric column's decimal mark or date order: by the option, its own cells, the other
    columns or the training table, in that order."""

    profiles: dict[str, Profile]
    options: ReadOptions
    like: Schema | None
    semicolons: bool
    styles: dict[str, str] = field(default_factory=dict)
    """Of the columns for which there was something to go by."""

    def __post_init__(self) -> None:
        clean = [p for p in self.profiles.values() if max(p.n_numbers, p.n_dates) == p.n_filled]
        self.proven = {p.proven(styles) for p in clean for styles in (DECIMAL_MARKS, DATE_ORDERS)}

    def settle(self, name: str, kind: Kind) -> str:
        profile, options = self.profiles[name], self.options
        styles: tuple[str, ...] = DECIMAL_MARKS if kind == "number" else DATE_ORDERS[:2]
        trained = self.like.styles if self.like else {}
        order = None if options.dayfirst is None else DATE_ORDERS[not options.dayfirst]
        style = (options.decimal if kind == "number" else order) or profile.proven(styles)
        if kind == "date":
            as_times, as_dates = profile.fits["time of day"], max(profile.fits[style] for style in styles)
            if as_times > as_dates or (as_times == as_dates and trained.get(name) == "time of day"):
                style = "time of day"
        if style is None and kind in profile.ambiguous:
            for evidence in (self.proven, {trained.get(name)}, set(trained.values())):
                if style is None and len(found := evidence.intersection(styles)) == 1:
                    style = found.pop()
            style = style or self._last_resort(name, kind)
        if style:
            self.styles[name] = style
        return style or styles[0]

    def _last_resort(self, name: str, kind: Kind) -> str:
        example = self.profiles[name].ambiguous[kind]
        if kind == "date":
            raise TableError(
                f"Column {quote(name)} has dates that could be day first or month first, such as {example}. "
                "Say which with --day-first or --month-first."
            )
        if "." in example.text and not self.semicolons:
            return "."
        raise TableError(
            f"Column {quote(name)} has {example}, where the mark could be a decimal mark or a thousands "
            "separator. Name the decimal mark with --decimal . or --decimal ,"
        )


def check_values(name: str, profile: Profile, kind: Kind, style: str, way_out: str | None) -> str:
    """Refuse infinities, and stray words unless there is no `way_out` to name. Returns a remark."""
    if profile.infinite:
        raise TableError(
            f"Column {quote(name)} has an infinite value: {profile.infinite}. "
            "Replace it, or leave the cell empty."
        )
    if style not in profile.misfit:
        return ""
    example = profile.misfit[style]
    if way_out is None:
        return f"words count as missing, such as {example}"
    if (profile.n_numbers if kind == "number" else profile.n_dates) == profile.n_filled:
        written = f"with the decimal mark {style!r}" if kind == "number" else style
        flags = "--decimal" if kind == "number" else "--day-first or --month-first"
        raise TableError(
            f"Column {quote(name)} is read as {kind}s written {written}, but has {example}. "
            f"Write the whole column in one way, and name it with {flags} if need be."
        )
    raise TableError(f"Column {quote(name)} holds {kind}s, but has {example}. Mend that cell, or {way_out}.")
