"""Declared fields: the types and shapes that an object from a model file must have."""

from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin, get_type_hints

import numpy as np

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


class Plain:
    """A dataclass that is saved as its fields, and loaded without running code from the file.

    A field holds None, booleans, numbers, text, NumPy arrays, lists, tuples, dicts, ranges, a `Layer`, a
    `BitMatrix`, a `Target` or another `Plain`. One with a default may be absent from a file. A new class is
    listed in `bitstore.model.file`, and a renamed class or field needs a step in `bitstore.model.migrations`.
    """

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """The object that a file describes, or a ValueError."""
        kind: type = cls
        check_fields(kind, declared_fields(kind), fields)
        vars(instance := object.__new__(cls)).update(fields)
        instance.check_state()
        return instance

    def check_state(self) -> None:
        """Override this to `require` of a loaded object what its annotations cannot say."""


@cache
def declared_fields(kind: type) -> dict[str, Any]:
    """The public annotations of a class."""
    return {
        name: hint
        for name, hint in get_type_hints(kind, include_extras=True).items()
        if not name.startswith("_") and ClassVar not in (hint, get_origin(hint))
    }


def check_fields(kind: type, hints: dict[str, Any], fields: dict[str, Any]) -> None:
    """Raise ValueError unless the fields are the declared ones, with their types and shapes."""
    unknown, sizes = fields.keys() - hints.keys(), dict[str, int]()
    require(not unknown, f"its {kind.__name__} has unknown fields: {unknown}")
    for name, hint in hints.items():
        if name in fields:
            require(_fits(fields[name], hint, sizes), f"{kind.__name__}.{name} has the wrong type or shape")
        else:
            is_optional = hasattr(kind, name) or IF_SET in getattr(hint, "__metadata__", ())
            require(is_optional, f"{kind.__name__}.{name} is missing")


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
