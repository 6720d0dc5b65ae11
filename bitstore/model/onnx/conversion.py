"""A graph's outputs, and what it says of itself."""

import json
from importlib.metadata import version
from numbers import Real
from typing import Any

import numpy as np
import onnx

from bitstore.model.fitted import Model
from bitstore.model.onnx.columns import Columns
from bitstore.model.onnx.graph import Graph, Tensor
from bitstore.model.onnx.predictors import outputs

NO_ANSWER = {"f": np.nan, "i": -(2**63), "O": ""}
"""The prediction for a row that the graph cannot read as bitstore does, by the kind of its type."""
SECOND_OUTPUTS = {"probability": "probabilities", "distance": "distances"}


def labels_of(model: Model) -> np.ndarray:
    """The classes in a type that ONNX has. False and True are 0 and 1."""
    labels = model.labels
    if all(isinstance(label, int) and abs(label) < 2**63 for label in labels):
        return np.array(labels, np.int64)
    if all(isinstance(label, Real) and float(label) == label for label in labels):
        return np.array(labels, np.float64)
    return np.array([*map(str, labels)], object)


def to_onnx(model: Model) -> onnx.ModelProto:
    """The model's predictor must be one of `predictors.EXPORTED`."""
    graph = Graph()
    columns = Columns(graph, model.schema)
    matrix = outputs(columns, model)
    if model.output == "number":
        prediction = matrix.reshape(-1)
    elif model.output == "distance":
        prediction = matrix.op("ArgMin", axis=1, keepdims=0)
    else:
        scores = matrix if model.thresholds is None else matrix / model.thresholds
        prediction = scores.op("ArgMax", axis=1, keepdims=0).of(labels_of(model))
    flagged = columns.flagged()
    results: dict[str, tuple[Tensor, list[Any]]] = {}
    results["prediction"] = flagged.choose(NO_ANSWER[prediction.dtype.kind], prediction), ["N"]
    if name := SECOND_OUTPUTS.get(model.output or ""):
        results[name] = flagged.expand().choose(np.nan, matrix), ["N", len(model.labels) or "clusters"]
    proto = graph.finish(results, producer_name="bitstore", producer_version=version("bitstore"))
    about = {"inputs": json.dumps({name: each.doc_string for name, each in graph.inputs.items()})}
    about |= {"target": model.target.name} if model.target else {}
    about |= {"labels": json.dumps(labels_of(model).tolist())} if model.labels else {}
    onnx.helper.set_model_props(proto, about)
    return proto
