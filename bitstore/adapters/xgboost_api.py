"""One run of XGBoost: its data iterator, the memory that it takes, and its trees as plain arrays."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from bitstore.io.scratch import scratch_directory, scratch_folder
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import (
    as_integers,
    as_numbers,
    count_features,
    load,
    plan_width,
    slab_bytes,
    slab_rows,
    word_batches,
)
from bitstore.messages import parameter
from bitstore.model.libraries import Forest, Tree
from bitstore.model.links import Link
from bitstore.runtime import Plan, format_size, tell, track
from bitstore.runtime.progress import Advance

# XGBoost's sketch of a feature grows with the rows, so the bins of words come from this many.
SKETCH_ROWS = 2048
# A page of bits is this many slabs, since a bit stays one byte.
PAGE_SLABS = 4
# Below this many cells for each, OpenMP's threads spend longer waiting for one another than working.
THREAD_CELLS = 2**22


class _Pages(xgboost.DataIter):
    def __init__(self, rows: TrainingData, encoding: str, plan: Plan, cache: Path | None) -> None:
        super().__init__(cache_prefix=str(cache) if cache else None)
        self.rows, self.encoding, self.plan = rows, encoding, plan
        self.reset()

    def reset(self) -> None:
        X = self.rows.X
        size = slab_rows(count_features(X.n_nodes, self.encoding)) * (
            PAGE_SLABS if self.encoding == "bits" else 1
        )
        self.pages: Iterator[tuple[slice, np.ndarray]] = word_batches(X, size, self.plan)

    def next(self, input_data: Callable[..., None]) -> bool:
        X, y, weights = self.rows.X, self.rows.y, self.rows.weights
        for rows, words in self.pages:
            unpack = as_integers if self.encoding == "bits" else as_numbers
            input_data(
                data=unpack(words, X.n_nodes, self.encoding), label=y[rows], weight=weights[rows].copy()
            )
            return True
        return False


class _Progress(xgboost.callback.TrainingCallback):
    def __init__(self, advance: Advance) -> None:
        self.advance = advance

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.advance()
        return False


@dataclass(frozen=True)
class XGBoostRun:
    training: TrainingData
    validation: TrainingData | None
    encoding: str
    settings: dict[str, Any]
    rounds: int
    patience: int | None

    @property
    def n_rows(self) -> int:
        return len(self.training) + (len(self.validation) if self.validation else 0)

    def need(self, n_nodes: int) -> float:
        """Bytes on one thread, with the rows on disk."""
        n_features, n_scores = count_features(n_nodes, self.encoding), self.settings.get("num_class", 1)
        leaves = min(2 ** min(self.settings["max_depth"], 40), self.n_rows)
        model = self.rounds * n_scores * (2 * leaves * 160 + 2000)
        sketch = 0 if self.encoding == "bits" else 80 * min(SKETCH_ROWS, self.n_rows)
        per_feature = 1500 + sketch + 16 * self._bins * leaves
        pages = (6 if self.encoding == "bits" else 2) * slab_bytes(n_nodes, self.encoding)
        return (
            model
            + n_features * per_feature
            + self._thread_bytes(n_nodes)
            + pages
            + self.n_rows * (96 + 32 * n_scores)
        )

    @property
    def _bins(self) -> int:
        return min(self.settings["max_bin"], self.n_rows, SKETCH_ROWS)

    def _thread_bytes(self, n_nodes: int) -> int:
        """A histogram of its own, and a block of rows to predict."""
        return count_features(n_nodes, self.encoding) * (48 * self._bins + 300)

    def run(self, plan: Plan) -> tuple[Forest, np.ndarray | None, bool]:
        """The trees, the validation loss of each round, and whether the rows went to disk."""
        X = self.training.X
        way_out = f"lower {parameter('max_depth')} or {parameter('n_estimators')}"
        plan = plan_width(plan, X, self.need, "XGBoost", way_out)
        cells, per_thread = (
            self.n_rows * count_features(X.n_nodes, self.encoding),
            self._thread_bytes(X.n_nodes),
        )
        threads = min(plan.workers, max(1, cells // THREAD_CELLS), 1 + plan.spare // per_thread)
        plan = plan.reserve((threads - 1) * per_thread, "XGBoost's threads")
        # Each cell's bin is kept twice, by rows and by columns.
        binned = cells * (2 if self._bins <= 256 else 4)
        if 1.1 * binned <= plan.spare:
            return *self._train(plan.reserve(1.1 * binned, "XGBoost's bins"), threads, None), False
        with scratch_directory(binned, "XGBoost's cache") as folder:
            tell(f"The rows exceed the budget: XGBoost keeps {format_size(binned)} in {scratch_folder()}.")
            return *self._train(plan, threads, folder), True

    def _train(self, plan: Plan, threads: int, folder: Path | None) -> tuple[Forest, np.ndarray | None]:
        options = {"max_bin": self.settings["max_bin"], "nthread": threads}
        kind = xgboost.ExtMemQuantileDMatrix if folder else xgboost.QuantileDMatrix

        def matrix(name: str, rows: TrainingData, bins: xgboost.DMatrix) -> xgboost.DMatrix:
            return kind(_Pages(rows, self.encoding, plan, folder and folder / name), ref=bins, **options)

        with track("Binning", None):
            training = matrix("training", self.training, self._binning(plan, options))
            watched = [(matrix("validation", self.validation, training), "held")] if self.validation else []
        history: dict[str, Any] = {}
        with track("Boosting", self.rounds) as advance:
            booster = xgboost.train(
                self.settings | options,
                training,
                self.rounds,
                evals=watched,
                early_stopping_rounds=self.patience,
                evals_result=history,
                verbose_eval=False,
                callbacks=[_Progress(advance)],
            )
        losses = np.array(*history["held"].values()) if watched else None
        return _plain_trees(booster, booster.best_iteration + 1 if self.patience else self.rounds), losses

    def _binning(self, plan: Plan, options: dict[str, int]) -> xgboost.DMatrix:
        """A small matrix whose bins serve for all the rows."""
        X, weights = self.training.X, self.training.weights
        if self.encoding == "bits":
            return xgboost.QuantileDMatrix(
                np.repeat(np.array([[0], [1]], np.uint8), X.n_nodes, axis=1), **options
            )
        generator = np.random.default_rng(self.settings["seed"])
        rows = np.sort(generator.choice(len(X), min(len(X), SKETCH_ROWS), replace=False))
        features = as_numbers(load(X[rows], Plan(plan.budget, 1)), X.n_nodes, self.encoding)
        return xgboost.QuantileDMatrix(features, weight=weights[rows], **options)


def _plain_trees(booster: xgboost.Booster, rounds: int) -> Forest:
    trees: list[Tree] = []
    for number in range(rounds):  # the whole model as JSON would take many times its size
        record = json.loads(booster[number].save_raw("json"))
        stage = record["learner"]["gradient_booster"]["model"]
        trees += map(_plain_tree, stage["trees"], stage["tree_info"])
    # Each release stores the intercept its own way, so it is read as the prediction of leaves that hold 0.
    for tree in stage["trees"]:
        tree["split_conditions"] = [0.0] * len(tree["split_conditions"])
    blank = xgboost.Booster({"nthread": 1}, model_file=bytearray(json.dumps(record), "ascii"))
    start = blank.inplace_predict(np.zeros((1, booster.num_features()), np.float32), predict_type="margin")
    return Forest.of(trees, start.ravel(), link=Link("identity"), n_features=booster.num_features())


def _plain_tree(record: dict[str, Any], position: int) -> Tree:
    left, right = (np.array(record[f"{side}_children"], np.int32) for side in ("left", "right"))
    numbers = np.array(record["split_conditions"], np.float32)  # a fork's cut, or a leaf's value
    return Tree(
        tests=np.where(left < 0, -1, record["split_indices"]).astype(np.int32),
        cuts=np.nextafter(numbers, np.float32(-np.inf)),  # XGBoost's test is <, and ours is <=
        children=(left, right),
        values=np.where(left < 0, numbers, 0)[:, None],
        masses=np.array(record["sum_hessian"], np.float32),
        first_score=position,
    )
