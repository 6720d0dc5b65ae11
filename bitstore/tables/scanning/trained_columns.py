"""Checking a table against the columns of a training table, which may also take in its new levels."""

from dataclasses import replace
from itertools import zip_longest

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.messages import listing, quote
from bitstore.schema import FULL, Column, DateForm, Schema
from bitstore.tables import limits
from bitstore.tables.cells.arrays import is_missing
from bitstore.tables.cells.levels import Coder
from bitstore.tables.inference.categories import find_levels, unseen_counts
from bitstore.tables.inference.distinct import Distinct
from bitstore.tables.inference.kinds import FEW, count_words
from bitstore.tables.inference.profile import Profile
from bitstore.tables.scanning.decisions import Decisions, form_of
from bitstore.tables.scanning.new_columns import carried_column, typed_column


def trained_schema(decisions: Decisions, like: Schema, values: bool, grow: bool) -> Schema:
    """Check the cells against the columns of `like`. With `grow`, the columns take in new levels."""
    columns = tuple(_trained(decisions, column, grow, False) for column in like.columns)
    carried = like.carried
    if values:
        carried = tuple(_trained(decisions, column, True, True) for column in carried)
        new = decisions.roles.carry - {column.name for column in carried}
        carried += tuple(carried_column(decisions, name) for name in decisions.roles.names if name in new)
    if all(new is old for new, old in zip_longest(columns + carried, like.stored)):
        return like
    added = tuple(column.name for column in carried if like.layout and column.name not in like.layout)
    styles = decisions.styles | like.styles
    return replace(like, columns=columns, carried=carried, layout=like.layout + added, styles=styles)


def _trained(decisions: Decisions, column: Column, grow: bool, carried: bool) -> Column:
    name, profile = column.name, decisions.profiles.get(column.name)
    decisions.remarks[name] = ("carried" if carried else column.kind, "")
    if profile is None or name == decisions.roles.target:
        return column
    if grow and column.is_empty and (profile.n_filled or profile.levels.n_cells):
        return carried_column(decisions, name) if carried else typed_column(decisions, name, profile)
    if column.is_numeric:
        if profile.arrow_types == {pa.bool_()}:
            return column
        lenient = name in (*(decisions.like.lenient if decisions.like else ()), *decisions.roles.numeric)
        few_words = len(profile.words) <= FEW and 2 * count_words(profile) < profile.n_filled
        expected = bool(column.levels) or column.was_text
        words = not lenient and (expected or (grow and few_words and profile.rules.all_kinds))
        style = decisions.check_values(name, profile, column.kind, lenient, words, "")
        if column.kind == "date" and profile.n_dates and profile.rules.strict:
            _check_form(column, profile, form_of(profile, style))
        if column.kind == "date" and column.form == "moment" and not carried:
            _check_zone(decisions, column, profile)
        return _with_new_levels(decisions, column, _words_of(profile), grow) if words else column
    if len(column.null_means) > 1 and decisions.typed and profile.levels.n_cells < decisions.scan.n_rows:
        _mention_nulls(decisions, column, profile)
    return _with_new_levels(decisions, column, profile.levels, grow)


def _mention_nulls(decisions: Decisions, column: Column, profile: Profile) -> None:
    """A frame that still has a word such as None did not lose it to pandas."""
    if set(column.null_means).isdisjoint(profile.levels.texts()):
        words = " from ".join(quote(word) if word else "an empty cell" for word in column.null_means[::-1])
        decisions.notes.append(
            f"The nulls of column {quote(column.name)} count as missing, since this frame cannot tell "
            f"{words}. Give the file itself, or read it with keep_default_na=False."
        )


def _check_form(column: Column, profile: Profile, form: DateForm) -> None:
    """A time of day is a duration since midnight, but neither is a date."""
    if (form == "moment") != (column.form == "moment"):
        had = {"moment": "dates", "time of day": "times of day", "duration": "durations"}[column.form]
        raise TableError(
            f"Column {quote(column.name)} held {had} in training, but has {profile.first['date']}. "
            f"Give it {had} here too."
        )


def _check_zone(decisions: Decisions, column: Column, profile: Profile) -> None:
    name, times, reads_clock = quote(column.name), profile.times, profile.rules.local_clock
    zones = [times.named_zone] if times.named_zone else times.offsets.minutes
    # Where UTC was a local time in training, +00:00 may be one again. A frame's zone is that of all its rows.
    in_utc = zones == ["UTC"] or (zones == [0] and column.zone != "+00:00")
    if column.many_zones and reads_clock and in_utc:
        raise TableError(
            f"Column {name} had times of several zones in training, and the layer reads their local hours. "
            "These times are in UTC, which does not tell those. Give them as text, each with its own offset."
        )
    if zones and not in_utc and not column.zone:
        clock = "on their own clock" if reads_clock else "in UTC"
        decisions.notes.append(f"Column {name} had no time zone in training, so its times are read {clock}.")


def _with_new_levels(decisions: Decisions, column: Column, found: Distinct, grow: bool) -> Column:
    new = unseen_counts(Coder.of(column, decisions.like.rules if decisions.like else FULL), found)
    if column.is_numeric:
        new = {text: count for text, count in new.items() if not is_missing(text)}
    if new and grow and len(column.levels) + len(new) <= limits.MAX_LEVELS:
        return replace(column, levels=column.levels + find_levels(new)[0])
    if new and not column.with_text:
        decisions.notes.append(
            f"Column {quote(column.name)} has values that the layer does not know: {listing(new, 4)}."
        )
    return column


def _words_of(profile: Profile) -> Distinct:
    return profile.words if profile.n_numbers + profile.n_dates else profile.levels
