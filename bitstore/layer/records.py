"""A layer's groups as JSON and flat arrays, for stores and model files.

The first group's fields and arrays stand at the top level, as they do in format 1, which has no other
group. Later groups are listed under `groups`, and the names of their arrays start with their number.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bitstore.layer.dense import DenseGroup
from bitstore.layer.group import Arrays, NodeGroup
from bitstore.layer.mixed import MixedGroup
from bitstore.layer.pairs import PairsGroup
from bitstore.layer.summary import Summary
from bitstore.tables import Column, Schema

KINDS: dict[str, type[NodeGroup]] = {kind.kind: kind for kind in (MixedGroup, PairsGroup, DenseGroup)}
MAX_NODES = 2**27


def to_record(schema: Schema, groups: Sequence[NodeGroup]) -> tuple[dict[str, Any], Arrays]:
    arrays: Arrays = {}
    records, start = [], 0
    for number, group in enumerate(groups):
        record, own = group.to_record()
        record |= {name: getattr(group, name) for name in ("kind", "seed", "scale", "identity")}
        if group.schema.columns != schema.columns:
            record["own_schema"] = replace(group.schema, carried=()).to_json()
        if group.summary:
            own |= {f"summary_{name}": array for name, array in group.summary.to_arrays(group.schema).items()}
        records.append(record | {"start": start} if number else record)
        arrays |= {_prefix(number) + name: array for name, array in own.items()}
        start += group.n_nodes
    later = {"groups": records[1:]} if len(records) > 1 else {}
    return records[0] | later | {"n_nodes": start, "schema": schema.to_json()}, arrays


def from_record(record: dict[str, Any], arrays: Arrays) -> tuple[Schema, tuple[NodeGroup, ...]]:
    """Read an untrusted record, or raise ValueError. Groups past its `n_nodes` are left out."""
    try:
        schema, width, later = Schema.from_json(record["schema"]), record["n_nodes"], record.get("groups", [])
        if type(width) is not int or not 1 <= width <= MAX_NODES:
            raise ValueError("its width is out of range")
        entries = [record, *(entry for entry in later if entry["start"] < width)]
        edges = [0, *(entry["start"] for entry in entries[1:]), width]
        groups = tuple(
            _read_group(
                entry, _own_arrays(arrays, _prefix(number)), schema, edges[number + 1] - edges[number]
            )
            for number, entry in enumerate(entries)
        )
        if len(groups) > 1 or groups[0].schema is not schema:
            _check_columns(schema, groups)
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        reason = error if type(error) is ValueError else repr(error)
        raise ValueError(f"the layer's record is malformed: {reason}") from None
    return schema, groups


def _prefix(number: int) -> str:
    return f"g{number}_" if number else ""


def _own_arrays(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _read_group(record: dict[str, Any], arrays: Arrays, schema: Schema, n_nodes: int) -> NodeGroup:
    kind, seed = KINDS[record["kind"]], record["seed"]
    schema = Schema.from_json(record["own_schema"]) if "own_schema" in record else schema
    summary = Summary.from_arrays(own, schema) if (own := _own_arrays(arrays, "summary_")) else None
    group = kind(schema, n_nodes, seed, record["scale"], summary, **kind.fields_from(record, arrays, schema))
    if isinstance(group, DenseGroup):
        group = group.resized(n_nodes)
    is_sound = (
        type(seed) is type(n_nodes) is int and 0 <= seed < 2**64 and n_nodes > 0 and group.is_consistent()
    )
    if not is_sound or group.identity != record["identity"]:
        raise ValueError("its arrays do not match it")
    return group


def _check_columns(schema: Schema, groups: Sequence[NodeGroup]) -> None:
    """Every column that a node reads must be in the layer's schema, at most with more levels."""
    columns = {column.name: column for column in schema.columns}
    for group in groups:
        if isinstance(group, DenseGroup):
            raise ValueError("a dense group cannot have others beside it")
        for own in {id(feature.column): feature.column for feature in group.features}.values():
            if not own.is_empty and not _extends(columns[own.name], own):
                raise ValueError(f"its groups disagree on the column {own.name!r}")


def _extends(now: Column, own: Column) -> bool:
    parts = ("kind", "size", "has_numbers", "has_text")
    same_parts = all(getattr(now, part) == getattr(own, part) for part in parts)
    return same_parts and now.levels[: len(own.levels)] == own.levels
