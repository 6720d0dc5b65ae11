"""A model as an ONNX file, which is kept only if ONNX Runtime predicts with it what the model does."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.errors import BitstoreError
from bitstore.io.outputs import whole_file
from bitstore.layer.encoders.numbers import Number
from bitstore.layer.encoders.text import Terms
from bitstore.layer.features import DAY, Feature
from bitstore.messages import option
from bitstore.model import Model, read_model
from bitstore.model.blend import Blend
from bitstore.model.trees import BoostedTrees
from bitstore.runtime import Plan, tell
from bitstore.schema import Column
from bitstore.tables.block import BlockBuilder
from bitstore.tables.cells.columns import WITH_WORDS
from bitstore.tables.cells.dates import Moments
from bitstore.tables.cells.levels import is_hidden
from bitstore.workflows.rows import as_model

TOLERANCE = 1e-4
"""Of a probability, or as a share of a number or of the usual size of the predictions."""
CHECKED_ROWS, BATCH_ROWS = 768, 128
LARGEST_FILE = 2**31 - 1
_ODD_WORDS = (
    *("", " ", "?", "NA", "none", "Yes", "0", "1.0", "-2.5", "$5k"),
    *("never seen", "Straße…", "e\u0301"),
)
_ODD_NUMBERS = (np.nan, np.nan, 0.0, -0.0, 1.0, -1.0, 0.1, 1e9, -1e300, 5e-324)
_RESPELLINGS: tuple[Callable[[str], str], ...] = (
    *(str.lower, str.upper, str.title, str.swapcase),
    *(" {}\t".format, "{}.".format, "{}.0".format, "0{}".format, "{}, 東京!".format),
    lambda text: text.replace(" ", "_"),
)


def write_onnx(given: Any, path: Path, overwrite: bool, plan: Plan) -> None:
    """`given` is a fitted model or its file."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise BitstoreError('ONNX needs an extra package. In a clone of bitstore: pip install ".[onnx]"')
    from bitstore.model.onnx.conversion import to_onnx
    from bitstore.model.onnx.predictors import EXPORTED

    if isinstance(given, str | os.PathLike):
        model, (name, *_) = read_model(given)
    else:
        model, name = as_model(given), type(given).__name__
    if not isinstance(model.predictor, EXPORTED):
        raise BitstoreError(
            f"A model of {name} cannot be exported to ONNX. The default model, boost, svm, logistic, ridge "
            f"and k-means can: train one of those, such as with {option('model', 'boost')}."
        )
    with whole_file(path, overwrite) as draft:
        plan = plan.reserve(_working_bytes(model), "exporting this model")
        if draft.write_bytes(to_onnx(model).SerializeToString()) > LARGEST_FILE:
            raise BitstoreError(
                "This model is too large for an ONNX file, which holds 2 GB. Train it on fewer "
                f"{option('nodes')}, or with fewer trees."
            )
        _check(model, draft, plan)
    if count := len(model.schema.derived):
        tell(f"The file takes {count:,} history and related columns as inputs. Read them from the store.")


def _working_bytes(model: Model) -> int:
    """The libraries, the model as protocol buffers and in the runtime, and a batch of rows."""
    predictor, schema = model.predictor, model.schema
    n_levels = sum(len(column.levels) for column in schema.columns)
    node_bytes = 40 * BATCH_ROWS + 24 * predictor.n_classes
    node_bytes += 0 if model.known_layer.has_rules else 40 * (len(schema.columns) + n_levels)
    size = 2**26 + 1000 * n_levels + node_bytes * len(model.nodes)
    forests = [predictor.trees] if isinstance(predictor, BoostedTrees) else []
    if isinstance(predictor, Blend):
        forests, kernel = predictor.forests, predictor.kernel
        size += 3 * len(kernel.centres) * len(np.unique(kernel.nodes)) if kernel else 0
    return size + sum(len(trees.leaves) * (1600 + 50 * trees.n_outputs) for trees in forests)


def _agreement(model: Model, expected: np.ndarray, predicted: np.ndarray, *matrix: np.ndarray) -> np.ndarray:
    """For each row, whether the graph's outputs are the `expected` ones of `Model.outputs`."""
    from bitstore.model.onnx.conversion import labels_of

    sizes = np.maximum(abs(expected), np.quantile(abs(expected), 0.9))
    margin = TOLERANCE * (1 if model.output == "probability" else sizes)
    if model.output == "number":
        return abs(predicted - expected) <= margin
    # Either class or cluster will do where two are level.
    thresholds = 1 if model.thresholds is None else model.thresholds
    labels, scores = (labels_of(model), expected) if model.labels else (range(expected.shape[1]), -expected)
    is_best = (scores + margin) / thresholds >= ((scores - margin) / thresholds).max(axis=1, keepdims=True)
    agrees = (is_best & (predicted[:, None] == labels)).any(axis=1)
    return agrees & (abs(matrix[0] - expected) <= margin).all(axis=1) if matrix else agrees


def _check(model: Model, path: Path, plan: Plan) -> None:
    import onnxruntime

    from bitstore.model.onnx.conversion import NO_ANSWER

    (cells, inputs), schema = _MadeUpRows(model).rows(), model.schema
    bits = model.encode(BlockBuilder(schema).build(0, CHECKED_ROWS, cells.get, None, str), schema)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = plan.workers
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    # A runtime has other code for a single row.
    edges = [0, *range(1, CHECKED_ROWS, BATCH_ROWS), CHECKED_ROWS]
    batches = [
        session.run(None, {name: values[start:stop] for name, values in inputs.items()})
        for start, stop in pairwise(edges)
    ]
    predicted, *matrix = map(np.concatenate, zip(*batches, strict=True))
    kind = predicted.dtype.kind
    answered = ~np.isnan(predicted) if kind == "f" else predicted != NO_ANSWER[kind]
    agrees = _agreement(model, model.outputs(bits, plan), predicted, *matrix)
    if n_wrong := np.count_nonzero(answered & ~agrees):
        raise BitstoreError(
            f"ONNX Runtime {onnxruntime.__version__} predicts differently from the model for {n_wrong} of "
            f"{CHECKED_ROWS} made-up rows, so the file was not kept. Upgrade onnxruntime, or predict "
            "with bitstore."
        )
    if answered[: CHECKED_ROWS // 2].mean() < 0.25:
        raise BitstoreError(
            "The file was not kept: it could not read most of the model's own levels and words, which need a "
            f"Unicode normalisation that ONNX lacks. Train {option('without')} their columns, or predict "
            "with bitstore."
        )


class _MadeUpRows:
    """The first half of the rows has the model's own values, and each later row has a few odd cells."""

    def __init__(self, model: Model) -> None:
        self.schema, self.random, layer = model.schema, np.random.default_rng(0), model.known_layer
        self.features: dict[str, list[Feature]] = {}
        for feature in (each for group in layer.groups if layer.has_rules for each in group.features):
            self.features.setdefault(feature.column.name, []).append(feature)
        self.typical = layer.typical_rows(CHECKED_ROWS)
        self.slots, self.offset = layer.schema.number_index, model.offset

    def rows(self) -> tuple[dict[str, pa.Array], dict[str, np.ndarray]]:
        """The cells for bitstore, and the same as the graph's inputs."""
        from bitstore.model.onnx.columns import offset_input, word_input

        cells, inputs = {}, {}
        for column in self.schema.columns:
            name = column.name
            if column.kind == "date":
                seconds = np.rint(self._numbers(column).clip(-1e11, 1e11))
                times, offsets = seconds.astype("m8[s]").astype("m8[us]"), None
                if offset := offset_input(column, self.schema):
                    inputs[offset] = self.random.choice([-28_800.0, 3600, 19_800], CHECKED_ROWS)
                    offsets = inputs[offset].astype("m8[s]").astype("m8[us]")
                elif column.zone:
                    offsets = np.zeros_like(times)
                cells[name], inputs[name] = Moments(times, offsets).to_arrow(), seconds
                if word := word_input(column):
                    inputs[word] = np.where(np.isnan(seconds), self._some(self._levels(column)), "")
                    words = pa.array(inputs[word], pa.string())
                    cells[name] = pa.StructArray.from_arrays([cells[name], words], WITH_WORDS)
            elif column.kind == "vector":
                inputs[name] = self.random.normal(size=(CHECKED_ROWS, column.size))
                inputs[name][self._are_odd(), :: self.random.integers(1, 3)] = np.nan
                cells[name] = pa.array(inputs[name].tolist())
            elif column.kind == "set":
                inputs[name] = np.column_stack([self._odd(self._some(self._terms(column))) for _ in range(3)])
                cells[name] = pa.array(inputs[name].tolist())
            elif self.offset and self.offset.column == name and column.has_codes:
                inputs[name] = np.array([f"{number:.15g}" for number in self._numbers(column)], object)
                cells[name] = pa.array(inputs[name])
            else:
                is_plain = column.kind == "number" and not column.levels
                inputs[name] = self._numbers(column) if is_plain else self._strings(column)
                cells[name] = pa.array(inputs[name])
        return cells, {name: values.reshape(CHECKED_ROWS, -1) for name, values in inputs.items()}

    def _some(self, values: Any, dtype: type = object) -> np.ndarray:
        return np.array(values, dtype)[self.random.integers(len(values), size=CHECKED_ROWS)]

    def _are_odd(self) -> np.ndarray:
        share = min(0.5, 2 / len(self.schema.columns))
        return (self.random.random(CHECKED_ROWS) < share) & (np.arange(CHECKED_ROWS) >= CHECKED_ROWS // 2)

    def _numbers(self, column: Column) -> np.ndarray:
        """Typical values, and values right on the cuts."""
        if self.offset and self.offset.column == column.name:
            return self._some(self.offset.quantiles, float)
        own = [f for f in self.features.get(column.name, ()) if isinstance(f, Number) and not f.is_derived]
        known = [value for f in own for value in (f.median, f.low, f.high, *f.cuts)]
        values = self._some(known or self.random.normal(size=99), float)
        if self.typical is not None:
            values[::2] = self.typical.numbers[::2, self.slots[column.name]]
        if column.kind == "date":
            values[::3] += self.random.uniform(-400, 400, len(values[::3])) * DAY
        return np.where(self._are_odd(), self._some(_ODD_NUMBERS, float), values.clip(-1e308, 1e308))

    def _levels(self, column: Column) -> list[str]:
        return [text for text in column.levels if not is_hidden(text)] or [""]

    def _terms(self, column: Column) -> list[str]:
        return [t for f in self.features.get(column.name, ()) if isinstance(f, Terms) for t in f.terms] or [
            ""
        ]

    def _strings(self, column: Column) -> np.ndarray:
        if column.kind == "text":
            ends = (" ", " ", ", ", "-", "", ".\n")
            parts = np.column_stack([self._some(self._terms(column)) + self._some(ends) for _ in range(16)])
            texts = np.array(["".join(row[: self.random.integers(17)]) for row in parts], object)
        else:
            texts = self._some(self._levels(column))
            if column.kind == "number":
                texts[::2] = [f"{number:.15g}" for number in self._numbers(column)[::2]]
        return self._odd(texts)

    def _odd(self, texts: np.ndarray) -> np.ndarray:
        respelled = [respell(text) for respell, text in zip(self._some(_RESPELLINGS), texts, strict=True)]
        odd = np.where(
            self.random.random(CHECKED_ROWS) < 0.6, np.array(respelled, object), self._some(_ODD_WORDS)
        )
        return np.where(self._are_odd(), odd, texts)
