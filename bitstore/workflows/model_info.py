"""`model_info`: what a colleague needs to know of a model."""

import os
from typing import Any

from bitstore.model.description import describe, read_description


def model_info(model: Any) -> dict[str, Any]:
    """Describe a model file or a fitted model: its target, columns, parameters, score and origin."""
    if isinstance(model, str | os.PathLike) and (description := read_description(model)):
        return description
    from bitstore.workflows.inputs.models import as_model  # loads scikit-learn, which takes a second

    return describe(as_model(model))
