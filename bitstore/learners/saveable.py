"""The closed set of classes that a model file may hold, and the checks of their declared fields."""

from inspect import signature
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
from sklearn.base import BaseEstimator

from bitstore.errors import ModelError

IF_SET = object()
"""`Annotated[T, IF_SET]` declares an attribute that an object does not always have."""


class Array:
    """`Annotated[np.ndarray, Array("f4 f8", "rows", 3)]` declares an array's types and its shape.

    An axis has a fixed size or a name, and a name stands for one size throughout an object. `dtypes` is
    None for any type. The shape of a `BitMatrix` or a range can be declared in the same way.
    """

    def __init__(self, dtypes: str | None, *axes: int | str, finite: bool = True) -> None:
        self.dtypes = None if dtypes is None else [np.dtype(name) for name in dtypes.split()]
        self.axes = axes
        self.finite = finite

    def admits(self, value: Any, sizes: dict[str, int]) -> bool:
        if isinstance(value, np.ndarray):
            if self.dtypes is not None and value.dtype not in self.dtypes:
                return False
            if self.finite and value.dtype.kind == "f" and not np.isfinite(value).all():
                return False
        shape = (len(value),) if isinstance(value, range) else value.shape
        return len(shape) == len(self.axes) and all(
            size == (sizes.setdefault(axis, size) if isinstance(axis, str) else axis)
            for axis, size in zip(self.axes, shape, strict=True)
        )


def require(condition: Any, fault: str) -> None:
    """Refuse a loaded state. `fault` completes the sentence "The file is damaged: ..."."""
    if not condition:
        raise ValueError(fault)


class Saveable:
    """An object that is saved as its declared fields, and loaded without running code from the file.

    The fields are the class's public annotations and, in an estimator, the constructor's parameters. They
    may hold None, booleans, numbers, text, bytes, NumPy arrays, lists, tuples, dicts, ranges, a `Layer`, a
    `BitMatrix`, a `Target` or another `Saveable`. A field with a default in the class may be absent from a
    file. Renaming a class or a field needs a step in `bitstore.model.migrations`.
    """

    classes: ClassVar[dict[str, type["Saveable"]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("bitstore.") and not cls.__name__.startswith("_"):
            other = Saveable.classes.get(cls.__name__, cls)
            if other.__module__ != cls.__module__:
                raise TypeError(f"{other.__module__} already has a saveable class named {cls.__name__}.")
            Saveable.classes[cls.__name__] = cls

    def saved_state(self) -> dict[str, Any]:
        """The fields by name. Override this to convert one that holds a type of its own."""
        fields = declared_fields(type(self))
        for name in vars(self):
            if name.endswith("_") and not name.startswith("_") and name not in fields:
                raise ModelError(
                    f"{type(self).__name__} has no field {name!r} to save. Delete that attribute."
                )
        return {name: getattr(self, name) for name in fields if hasattr(self, name)}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Take the fields that a file holds, or raise ValueError."""
        kind, fields, sizes = type(self), declared_fields(type(self)), dict[str, int]()
        require(
            state.keys() <= fields.keys(), f"its {kind.__name__} has unknown fields: {state.keys() - fields}"
        )
        for name, hint in fields.items():
            if name in state:
                require(
                    _fits(state[name], hint, sizes), f"{kind.__name__}.{name} has the wrong type or shape"
                )
            else:
                optional = hasattr(kind, name) or IF_SET in getattr(hint, "__metadata__", ())
                require(optional and name not in parameters_of(kind), f"{kind.__name__}.{name} is missing")
        vars(self).update(state)
        self.check_state()

    def check_state(self) -> None:
        """Override this to `require` of a loaded object what its declarations cannot say."""


def parameters_of(kind: type) -> dict[str, Any]:
    """The parameters of an estimator's constructor, with their defaults. Other classes have none."""
    if not issubclass(kind, BaseEstimator):
        return {}
    return {name: parameter.default for name, parameter in signature(kind).parameters.items()}


def declared_fields(kind: type) -> dict[str, Any]:
    fields = {
        name: hint
        for name, hint in get_type_hints(kind, include_extras=True).items()
        if not name.startswith("_") and ClassVar not in (hint, get_origin(hint))
    }
    if issubclass(kind, BaseEstimator):
        fields["n_features_in_"] = Annotated[int, IF_SET]
        fields["feature_names_in_"] = Annotated[np.ndarray, Array("O", "input columns"), IF_SET]
    # A parameter is whatever the user passed, so `check_state` checks those that prediction reads.
    return fields | dict.fromkeys(parameters_of(kind), Any)


def _fits(value: Any, hint: Any, sizes: dict[str, int]) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        shapes = [part for part in parts[1:] if isinstance(part, Array) and value is not None]
        return _fits(value, parts[0], sizes) and all(shape.admits(value, sizes) for shape in shapes)
    if origin in (Union, UnionType):
        return any(_fits(value, part, sizes) for part in parts)
    if origin is Literal:
        return any(type(value) is type(part) and value == part for part in parts)
    if origin is not None and not isinstance(value, origin):
        return False
    if origin is dict:
        return all(
            _fits(key, parts[0], sizes) and _fits(item, parts[1], sizes) for key, item in value.items()
        )
    if origin is tuple and parts[-1] is not ...:
        return len(value) == len(parts) and all(map(_fits, value, parts, [sizes] * len(parts)))
    if origin in (list, tuple):
        return all(_fits(item, parts[0], sizes) for item in value)
    if hint in (int, float):
        return isinstance(value, (int, hint)) and not isinstance(value, bool)
    return origin is not None or hint is Any or isinstance(value, NoneType if hint is None else hint)
