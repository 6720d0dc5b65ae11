"""The objects of a model file, between reading their fields and becoming instances of their classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bitstore.learners.registry import all_paths, resolve
from bitstore.learners.saveable import Saveable, require


@dataclass
class Saved:
    """A class's name and its fields, as the file gives them. Nothing in it has been checked."""

    name: str
    fields: dict[str, Any]


def objects_in(value: Any) -> Iterator[Saved]:
    """Every saved object in a value, each after the ones that it holds."""
    if isinstance(value, Saved):
        yield from objects_in(value.fields)
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from objects_in(item)


def learner_class(saved: Any) -> type[Saveable]:
    """The class of a file's outermost object. Importing it also registers the classes of its parts."""
    paths = {path.rsplit(".", 1)[1]: path for path in all_paths()}
    require(isinstance(saved, Saved) and saved.name in paths, "it holds no learner that bitstore knows")
    resolve(paths[saved.name])
    return Saveable.classes[saved.name]


def restore(saved: Saved) -> Saveable:
    """The learner, with all its parts checked."""
    learner_class(saved)
    return _restored(saved)


def _restored(value: Any) -> Any:
    if isinstance(value, Saved):
        require(value.name in Saveable.classes, f"it holds an object of the unknown class {value.name!r}")
        instance = object.__new__(Saveable.classes[value.name])
        instance.restore_state(_restored(value.fields))
        return instance
    if isinstance(value, dict):
        return {key: _restored(item) for key, item in value.items()}
    return type(value)(map(_restored, value)) if isinstance(value, list | tuple) else value
