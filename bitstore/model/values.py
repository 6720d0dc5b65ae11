"""A model's attributes as JSON, with arrays and bits as entries of the archive beside it."""

import math
from itertools import count
from typing import Any, get_args
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from bitstore.errors import ModelError
from bitstore.layer import Layer
from bitstore.learners.saveable import Saveable, require
from bitstore.matrix import BitMatrix
from bitstore.model.objects import Saved
from bitstore.model.packed import read_matrix, write_matrix
from bitstore.runtime import Plan
from bitstore.schema import Task
from bitstore.tables import Target


class Writer:
    """Plain values stand for themselves; any other is an object with one key, which names its type."""

    def __init__(self, archive: ZipFile, plan: Plan) -> None:
        self.archive = archive
        self.plan = plan
        self.numbers = count()

    def __call__(self, value: Any) -> Any:
        match value:
            case np.generic():
                return self(value.item())
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self(item) for item in value]
            case tuple():
                return {"tuple": self(list(value))}
            case dict():
                return {"dict": [[self(key), self(item)] for key, item in value.items()]}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case bytes() | bytearray():
                return {"bytes": self(np.frombuffer(value, np.uint8))}
            case np.ndarray() if value.dtype == object:
                return {"objects": [list(value.shape), self(value.ravel().tolist())]}
            case np.ndarray():
                name = f"arrays/{next(self.numbers)}.npy"
                with self.archive.open(name, "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, value, allow_pickle=False)
                return {"array": name}
            case BitMatrix():
                folder = f"bits/{next(self.numbers)}"
                write_matrix(self.archive, folder, value, self.plan)
                return {"bits": [folder, *value.shape]}
            case Layer():
                record, arrays = value.to_record()
                return {"layer": [record, self(arrays)]}
            case Target():
                return {"target": self(vars(value))}
            case np.random.RandomState():
                return None  # a generator has done its work once the model is fitted
            case Saveable() if Saveable.classes.get(type(value).__name__) is type(value):
                return {"object": [type(value).__name__, self(value.saved_state())]}
        raise ModelError(
            f"A {type(value).__name__} cannot be saved: model files hold bitstore's own learners."
        )


class Reader:
    """The reverse of `Writer`, except that an object comes as a `Saved`, for migrations to edit."""

    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive

    def __call__(self, record: Any) -> Any:
        match record:
            case None | bool() | int() | float() | str():
                return record
            case list():
                return [self(item) for item in record]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(self(items))
            case {"dict": items}:
                return {self(key): self(item) for key, item in items}
            case {"range": limits}:
                return range(*limits)
            case {"bytes": array}:
                return self(array).tobytes()
            case {"objects": [shape, items]}:
                return np.fromiter(self(items), object).reshape(shape)
            case {"array": name}:
                with self.open(name) as entry:
                    return np.lib.format.read_array(entry, allow_pickle=False)
            case {"bits": [folder, n_rows, n_nodes]}:
                return read_matrix(self.archive, folder, n_rows, n_nodes)
            case {"layer": [layer, arrays]}:
                return Layer.from_record(layer, self(arrays))
            case {"target": fields}:
                return _checked_target(Target(**self(fields)))
            case {"object": [name, state]}:
                return Saved(name, {**self(state)})
        raise ValueError("it holds a value of an unknown type")

    def open(self, name: str) -> Any:
        # Uncompressed entries cannot grow past the size of the file.
        if self.archive.getinfo(name).compress_type != ZIP_STORED:
            raise ValueError(f"{name} is compressed")
        return self.archive.open(name)


def _checked_target(target: Target) -> Target:
    is_sound = (
        isinstance(target.name, str) and isinstance(target.labels, tuple) and target.task in get_args(Task)
    )
    require(is_sound, "its target is malformed")
    return target
