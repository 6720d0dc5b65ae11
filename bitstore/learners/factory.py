"""Unfitted learners from their names and parameters."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import clone

from bitstore.errors import BitstoreError
from bitstore.learners.registry import MODELS, find_model, resolve
from bitstore.runtime import Memory
from bitstore.schema import Task


def _named(name: str, task: Task) -> Any:
    if task not in ("classification", "regression"):
        raise BitstoreError(f'The task must be "classification" or "regression", not {task!r}.')
    if (path := find_model(name).path(task)) is None:
        suited = ", ".join(other for other, model in MODELS.items() if model.path(task))
        raise BitstoreError(f"The model {name!r} does not do {task}. Choose from: {suited}.")
    return resolve(path)()


def parameter_paths(model: Any) -> dict[str, str]:
    """Each name that sets a parameter. A wrapped estimator's parameters may go without their prefix."""
    paths = [path for path in model.get_params() if not path.endswith("estimator")]
    # Where a wrapper and its estimator share a name, the wrapper's comes last and wins.
    short = {path.rsplit("__", 1)[-1]: path for path in sorted(paths, key=lambda path: -path.count("__"))}
    return short | {path: path for path in paths}


def make_models(
    models: Sequence[Any], task: Task, memory: Memory, seed: int, parameters: dict[str, Any]
) -> list[tuple[str, Any]]:
    """Named, unfitted learners from names or learners. A parameter goes to each one that has it."""
    named = [(m, _named(m, task)) if isinstance(m, str) else (type(m).__name__, clone(m)) for m in models]
    valid = {name for _, model in named for name in parameter_paths(model)}
    if unknown := [name for name in parameters if name not in valid]:
        raise BitstoreError(
            f"{' and '.join(repr(name) for name, _ in named)} cannot take the parameter {unknown[0]!r}. "
            f"Choose from: {', '.join(sorted(name for name in valid if '__' not in name))}."
        )
    for given, (_, model) in zip(models, named, strict=True):
        paths = parameter_paths(model)
        settings: dict[str, Any] = {
            path: seed for path in paths.values() if path.endswith("random_state") and isinstance(given, str)
        }
        settings |= {} if memory is None else {"memory": memory}
        model.set_params(
            **settings | {paths[name]: value for name, value in parameters.items() if name in paths}
        )
    return named


def make_model(name: str, /, task: Task, memory: Memory = None, seed: int = 0, **parameters: Any) -> Any:
    """The unfitted learner that `--model NAME` trains for "classification" or "regression"."""
    return make_models([name], task, memory, seed, parameters)[0][1]
