"""What a model file says of itself. It can be read without loading the model or the heavy libraries."""

import json
import os
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile

if TYPE_CHECKING:
    from bitstore.model.fitted import Model

DESCRIPTION = "description.json"
_MOST_BYTES = 2**26
_LOCAL_PARAMETERS = ("checkpoint", "memory")
_TASKS = {"number": "regression", "distance": "clustering", None: None}


def describe(
    model: "Model", learner: str, parameters: dict[str, Any], validation_error: float | None
) -> dict[str, Any]:
    """A model and the learner that fitted it, as plain data for JSON. It holds no local path."""
    columns = model.schema.columns if model.layer else ()
    description = {
        "model": learner,
        "target": model.target.name if model.target else None,
        "task": _TASKS.get(model.output, "classification"),
        "labels": model.labels,
        "thresholds": None if model.thresholds is None else model.thresholds.tolist(),
        "columns": [column.name for column in columns],
        "types": {column.name: column.kind for column in columns},
        "offset": model.offset and {"column": model.offset.column, "link": model.offset.link},
        "parameters": {
            name: value
            for name, value in parameters.items()
            if name.rpartition("__")[2] not in _LOCAL_PARAMETERS
        },
        "validation_error": validation_error,
        "nodes": len(model.nodes),
        "layer": model.layer.identity if model.layer else None,
    }
    for key in (
        "rows",
        "selection",
        "monotone",
        "trivial_error",
        "optimized",
        "store",
        "store_version",
        "version",
    ):
        description[key] = (model.training or {}).get(key)
    return _plain(description)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if getattr(value, "size", 101) <= 100:  # a NumPy number, or a short array
        return _plain(value.tolist())
    if isinstance(value, float) and value - value != 0:  # JSON has no infinity and no NaN
        return str(value)
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def read_description(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The description in a model file, or None if the file has none that can be read."""
    try:
        with ZipFile(path) as archive, archive.open(DESCRIPTION) as member:
            description = json.loads(member.read(_MOST_BYTES))
    except (OSError, KeyError, ValueError, RuntimeError, EOFError, BadZipFile):
        return None
    return description if isinstance(description, dict) else None
