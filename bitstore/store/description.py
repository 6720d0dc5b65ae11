"""What `bitstore info` and `versions` say of a store. They need its record and log, and no heavy library."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from bitstore.errors import StoreError
from bitstore.runtime import format_size
from bitstore.store.backends.files import KEPT
from bitstore.store.backends.locations import Location, for_reading
from bitstore.store.format.earlier import stamps
from bitstore.store.format.record import MALFORMED
from bitstore.store.format.version import Version, open_version


def n_bytes(version: Version) -> int | None:
    """The size of the store's files, or None where they cannot be listed, as over HTTP."""
    return sum(size for _, size in version.files.sizes()) or None


def versions(location: Location) -> list[dict[str, Any]]:
    """A store's versions from the oldest on, with `version`, `time`, `command`, `rows`, `nodes` and `bytes`.

    `bytes` is the size of the files that no later version needs, or None where files cannot be listed.
    """
    version = open_version(for_reading(location))
    sizes = Counter[str]()
    for key, size in version.files.sizes():
        sizes[key.split("/")[2] if key.startswith(f"{KEPT}/") else str(version.number + 1)] += size
    return [
        stamp._asdict()
        | {
            "time": stamp.time and stamp.time.isoformat(timespec="microseconds"),
            "command": stamp.command or None,
            "bytes": sizes[str(stamp.version + 1)] if sizes else None,
        }
        for stamp in stamps(version.files.store, version.newest)
    ][::-1]


def _kinds(version: Version) -> tuple[dict[str, str], dict[str, str]]:
    """The type of each column that feeds the layer, and of each carried one."""
    try:
        schema = version.layer_fields()["schema"]
        features, carried = (
            {column["name"]: column["kind"] for column in columns}
            for columns in (schema["columns"], schema.get("carried", []))
        )
    except MALFORMED:
        raise StoreError(f"The layer of {version.files} is malformed. Build the store again.") from None
    return features, carried


def _relations(version: Version) -> dict[str, Any]:
    """The time, the gap, and the names of the derived columns by what they come from."""
    schema, derived = version.layer_fields()["schema"], dict[str, list[str]]()
    for column in (*schema["columns"], *schema.get("carried", ())):
        if "derived" in column:
            derived.setdefault(column["derived"]["table"] or "history", []).append(column["name"])
    return {"time": schema.get("time"), "gap": schema.get("gap"), "derived": derived}


def info(version: Version) -> dict[str, Any]:
    record, target = version.record, version.record.target
    features, carried = _kinds(version)
    return {
        "location": str(version.files),
        "version": version.number,
        "rows": record.rows,
        "nodes": record.nodes,
        "columns": list(features),
        "carried": list(carried),
        "types": features | carried,
        **_relations(version),
        "has_columns": bool(record.columns),
        "target": target and target.name,
        "task": target and target.task,
        "labels": list(target.sorted_labels) if target else [],
        "id": record.id,
        "kind": record.layer.kind,
        "seed": record.layer.seed,
        "layer": record.layer.identity,
        "batches": [batch.rows for batch in record.batches],
        "bytes": n_bytes(version),
        "packed_bytes": 8 * record.rows * record.words,
        "format": record.format,
    }


def summary(version: Version) -> dict[str, str]:
    """A few lines for people, with the user's own text quoted and escaped."""
    record, target = version.record, version.record.target
    features, carried = _kinds(version)
    time, gap, derived = _relations(version).values()
    is_dated = (features | carried).get(time) == "date"
    after = f", with a gap of {timedelta(seconds=gap) if is_dated else f'{gap:g}'}" if gap else ""
    lines = {
        "rows": f"{record.rows:,}" + (f" in {len(record.batches):,} batches" if record.batches[1:] else ""),
        "nodes": f"{record.nodes:,} ({record.layer.kind}, seed {record.layer.seed})",
        "bits": format_size(8 * record.rows * record.words),
        "columns": _some(list(features)) + ("" if record.columns else ", whose values are not stored"),
        "carried": _some(list(carried)) if carried else "",
        "time": "" if time is None else f"{time!r:.60}{after}",
        "derived": ", ".join(f"{len(names):,} from {table!r:.40}" for table, names in derived.items()),
        "target": "none",
        "id": "" if record.id is None else f"{record.id!r:.60}",
        "layer": record.layer.identity[:16],
        "version": str(version.number),
    }
    if target:
        values = _some(target.sorted_labels, " classes") if target.task == "classification" else "numbers"
        lines["target"] = f"{target.name!r:.60}, {values}"
    return {name: text for name, text in lines.items() if text}


def _some(values: Sequence[Any], unit: str = "", most: int = 6) -> str:
    shown = [f"{value!r:.40}" for value in values[:most]] + ["…"] * (len(values) > most)
    return f"{len(values):,}{unit} ({', '.join(shown)})"
