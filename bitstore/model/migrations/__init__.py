"""Bringing the objects of an older model format up to date, so that classes and fields can change freely.

A step edits one `Saved` object in place, after the objects that it holds. The models in
`tests/fixtures/models` go through every step.
"""

from collections.abc import Callable
from typing import Any

from bitstore.learners.saveable import declared_fields, parameters_of, require
from bitstore.model.migrations import default_model
from bitstore.model.objects import Saved, learner_class, objects_in

STEPS: dict[int, dict[str, Callable[[Saved], None]]] = {1: default_model.FORMAT_1}
"""For each older format, the step to the next one for each class whose name or fields changed."""


def migrate(model: Saved, version: int) -> dict[str, Any]:
    """Edit the model in place. Returns the attributes that a user added, which format 1 saved too."""
    require(type(version) is int and version >= 1, "its format has no number")
    if version not in STEPS:
        return {}
    for steps in (steps for older, steps in STEPS.items() if older >= version):
        for saved in objects_in(model):
            if saved.name in steps:
                steps[saved.name](saved)
    kind = learner_class(model)
    model.fields = parameters_of(kind) | model.fields  # a parameter that was added since has its default
    unknown = model.fields.keys() - declared_fields(kind).keys()
    return {name: model.fields.pop(name) for name in unknown if version == 1 and not hasattr(kind, name)}
