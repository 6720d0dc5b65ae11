"""What a model file says of itself. It can be read without loading the model or the heavy libraries."""

import json
import os
from typing import Any
from zipfile import BadZipFile, ZipFile

DESCRIPTION = "description.json"
_MOST_BYTES = 2**26
_LOCAL_PARAMETERS = ("checkpoint", "memory")


def describe(model: Any) -> dict[str, Any]:
    """A fitted model as plain data for JSON. It holds no local path."""
    layer, target = model.layer_, getattr(model, "target_", None)
    training = getattr(model, "training_", None) or {}
    names = getattr(model, "columns_", None)
    if names is None:
        names = [column.name for column in layer.schema.columns] if layer else []
    kinds = {column.name: column.kind for column in layer.schema.columns} if layer else {}
    classes = model.classes_.tolist() if hasattr(model, "classes_") else []
    thresholds = getattr(model, "thresholds_", None)
    kind = model.__sklearn_tags__().estimator_type
    description = {
        "model": type(model).__name__,
        "target": target.name if target else None,
        "task": {"classifier": "classification", "regressor": "regression", "clusterer": "clustering"}.get(
            kind
        ),
        "labels": classes,
        "thresholds": None if thresholds is None else thresholds.tolist(),
        "columns": names,
        "types": {name: kinds[name] for name in names},
        "parameters": {
            name: value
            for name, value in model.get_params().items()
            if name.rpartition("__")[2] not in _LOCAL_PARAMETERS
        },
        "validation_error": getattr(model, "validation_error_", None),
        "nodes": len(getattr(model, "nodes_", range(layer.n_nodes if layer else 0))),
        "layer": layer.identity if layer else None,
    }
    for key in ("rows", "selection", "trivial_error", "optimized", "store", "version"):
        description[key] = training.get(key)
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
