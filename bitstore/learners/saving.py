"""`save` and `load`: between a fitted estimator and its model file."""

import os
from dataclasses import fields
from inspect import signature
from typing import Any

from bitstore.errors import BitstoreError, ModelError
from bitstore.learners.base import BitLearner
from bitstore.learners.random_layer import RandomLayer
from bitstore.learners.registry import all_paths, resolve
from bitstore.model.description import describe
from bitstore.model.fields import check_fields, declared_fields, require
from bitstore.model.file import DAMAGE, SavedLearner, damaged, read_model, write_model
from bitstore.model.fitted import Model
from bitstore.model.libraries import LibraryPredictor
from bitstore.runtime import Plan

_MODEL_ATTRIBUTES = {f"{field.name}_": field.name for field in fields(Model)}


def save(model: Any, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a fitted learner with its layer. An older file is replaced only once the new one is whole."""
    if _is_pipeline(model) and len(model) == 2 and isinstance(model[0], RandomLayer):
        model = model[1]  # it carries the layer, and reads raw rows by itself
    kind = type(model)
    if not any(_class_named(kind.__name__, is_bare) is kind for is_bare in (True, False)):
        raise ModelError(f"A {kind.__name__} cannot be saved: model files hold bitstore's own learners.")
    plain = model.to_model()
    if isinstance(library := plain.predictor, LibraryPredictor):
        plain.predictor = LibraryPredictor(library.features, library.arrays(), library.target)
    learner = SavedLearner(kind.__name__, _saved_fields(model))
    write_model(plain, learner, description_of(model), path, overwrite, Plan.of(model.memory))


def load(path: str | os.PathLike[str]) -> Any:
    """Read a learner from a path or a URL. Bits beyond 64 MiB stay in the file until they are needed."""
    model, learner = read_model(path)
    try:
        return restore_learner(model, learner)
    except DAMAGE as error:
        raise damaged(path, error) from None


def as_learner(given: Any) -> BitLearner:
    """The learner itself, the last step of a pipeline, or the winner of a search."""
    given = getattr(given, "best_estimator_", given)
    if _is_pipeline(given):
        return as_learner(given[-1])
    if not isinstance(given, BitLearner):
        raise BitstoreError(f"Give a model file or a fitted bitstore learner, not a {type(given).__name__}.")
    return given


def description_of(learner: Any) -> dict[str, Any]:
    error = getattr(learner, "validation_error_", None)
    return describe(learner.to_model(), type(learner).__name__, learner.get_params(), error)


def _is_pipeline(given: Any) -> bool:
    return hasattr(given, "named_steps")


def _class_named(name: str, is_bare: bool = False) -> Any:
    """One of the registry's estimators, or None."""
    paths = {path.rsplit(".", 1)[1]: path for path in all_paths()}
    kind = resolve(paths[name], is_bare) if name in paths else None
    return kind if isinstance(kind, type) else None


def _attributes(kind: type) -> dict[str, Any]:
    return {name: hint for name, hint in declared_fields(kind).items() if name.endswith("_")}


def _saved_fields(learner: Any) -> dict[str, Any]:
    """The parameters, and the fitted attributes that the `Model` does not hold."""
    declared = _attributes(type(learner))
    attributes = {name: value for name, value in vars(learner).items() if name[-1] == "_" and name[0] != "_"}
    if unknown := attributes.keys() - declared.keys():
        raise ModelError(
            f"{type(learner).__name__} has no field {min(unknown)!r} to save. Delete that attribute."
        )
    parameters = learner.saved_parameters() if isinstance(learner, BitLearner) else learner.get_params()
    return parameters | {name: value for name, value in attributes.items() if name not in _MODEL_ATTRIBUTES}


def restore_learner(model: Model, saved: SavedLearner) -> Any:
    """The estimator around a model, or one of `DAMAGE`."""
    kind = _class_named(saved.name)
    require(
        kind and saved.fields.keys().isdisjoint(_MODEL_ATTRIBUTES), "it holds no learner that bitstore knows"
    )
    names, declared = signature(kind).parameters, _attributes(kind)
    learner = kind(**{name: value for name, value in saved.fields.items() if name in names})
    attributes = {name: value for name, value in saved.fields.items() if name not in names}
    if saved.format_version == 1:  # it also saved the attributes that a user had added
        unknown = {name: attributes.pop(name) for name in attributes.keys() - declared.keys()}
        vars(learner).update({name: value for name, value in unknown.items() if not hasattr(kind, name)})
    for attribute, name in _MODEL_ATTRIBUTES.items():
        if attribute in declared and (name != "classes" or model.classes is not None):
            attributes[attribute] = getattr(model, name)
    check_fields(kind, declared, attributes)
    vars(learner).update(attributes)
    require(isinstance(learner.memory, int | float | str | None), "its memory budget is malformed")
    if isinstance(learner, BitLearner):
        learner.finish_loading()
    return learner
