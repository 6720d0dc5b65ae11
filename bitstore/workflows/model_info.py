"""`model_info`: what a colleague needs to know of a model."""

import os
from typing import Any

from bitstore.model.description import read_description


def model_info(model: Any) -> dict[str, Any]:
    """Describe a model file or a fitted model: its target, columns, parameters, score and origin."""
    is_file = isinstance(model, str | os.PathLike)
    if is_file and (description := read_description(model)):
        return description
    from bitstore.learners.saving import as_learner, description_of, load  # They are slow to load.

    return description_of(load(model) if is_file else as_learner(model))
