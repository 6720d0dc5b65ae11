"""How well models do on rows that they were not trained on."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.learners.base import encode_classes, encode_numbers
from bitstore.matrix import BitMatrix
from bitstore.runtime import Memory, tell, track
from bitstore.store import Store
from bitstore.tables import Target, check_labels
from bitstore.tables.schema import Task
from bitstore.workflows.catalogue import make_models
from bitstore.workflows.labels import as_store, first_nodes, target_of
from bitstore.workflows.scoring import ClassScores, NumberScores
from bitstore.workflows.splits import Split, forward_folds, shuffled_folds


def evaluate(
    store: Any,
    models: Any = "kernel",
    *,
    nodes: int | Sequence[int] | None = None,
    folds: int = 5,
    test: Any = None,
    y: Any = None,
    task: Task | None = None,
    groups: Any = None,
    times: Any = None,
    seed: int = 0,
    memory: Memory = None,
    parameters: dict[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Scores for each model (a name or a learner) at each number of `nodes`, beside the trivial guess.

    Folds are shuffled and stratified, and each model is tuned on its training rows alone. `groups` keeps
    rows of equal value on one side; `times` tests each stretch of time on all that came before; `test` is
    another store of the same layer. `y`, with its `task`, stands in for the stored target.
    """
    store = as_store(store)
    if sum(option is not None for option in (test, groups, times)) > 1:
        raise BitstoreError("A test store, groups and time order are three ways to split. Choose one.")
    if y is None:
        y, target = target_of(store, task=task)
        task = target.task
    elif test is not None:
        raise BitstoreError("A test store is scored on its own target, so other labels cannot be given.")
    elif task is None:
        raise BitstoreError('Say what `y` holds, with task="classification" or task="regression".')
    widths = [first_nodes(store, width).n_nodes for width in np.atleast_1d(np.array(nodes, object))]
    learners = make_models(
        models if isinstance(models, list | tuple) else [models], task, memory, seed, parameters or {}
    )

    tested = store if test is None else _test_store(store, as_store(test), max(widths))
    if test is not None:
        y = np.concatenate([np.asarray(y, object), target_of(tested)[0]])
    n_rows = store.n_rows + tested.n_rows * (test is not None)
    labels, y = encode_classes(y, n_rows) if task == "classification" else (None, encode_numbers(y, n_rows))
    usable = ~np.isnan(y) if labels is None else y >= 0
    _check_target(usable, labels, store.n_rows)

    def splits() -> Iterator[Split]:
        if test is not None:
            training = np.arange(n_rows) < store.n_rows
            return iter([(usable & training, usable & ~training)])
        if times is not None:
            return forward_folds(encode_numbers(times, n_rows), usable, folds)
        strata = np.zeros(n_rows, np.int8) if labels is None else y
        return shuffled_folds(
            strata, usable, None if groups is None else _group_codes(groups, n_rows), folds, seed
        )

    def fresh_scores() -> ClassScores | NumberScores:
        return NumberScores() if labels is None else ClassScores(labels)

    guess = fresh_scores()
    for train, held_out in splits():
        guess.add_guess(y[train], y[held_out])
    results = []
    with track("Evaluating", len(learners) * len(widths) * (folds if test is None else 1)) as advance:
        for name, learner in learners:
            for width in widths:
                scores, began = fresh_scores(), time.perf_counter()
                bits = (store.bits[:, :width], tested.bits[:, :width])
                _score(learner, bits, y, labels, splits(), scores, advance)
                seconds = round(time.perf_counter() - began, 3)
                results.append(
                    {
                        "model": name,
                        "nodes": width,
                        **scores.result(),
                        "seconds": seconds,
                        "trivial": guess.result(),
                    }
                )
    return results


def _score(
    learner: Any,
    bits: tuple[BitMatrix, BitMatrix],
    y: np.ndarray,
    labels: np.ndarray | None,
    splits: Iterator[Split],
    scores: ClassScores | NumberScores,
    advance: Callable[[], None],
) -> None:
    """A test store's rows follow the training store's in `y` and in the masks."""
    X, tested = bits
    for train, test in splits:
        if labels is not None and not np.ptp(y[train]):  # a rare class fell wholly among the test rows
            scores.add_guess(y[train], y[test])
        else:
            model = clone(learner).fit(X[train[: len(X)]], y[train] if labels is None else labels[y[train]])
            scores.add(model, tested[test[-len(tested) :]], y[test])
            del model
        advance()


def _test_store(store: Store, test: Store, n_nodes: int) -> Store:
    if test.layer.identity != store.layer.identity or test.n_nodes < n_nodes:
        raise LayerMismatchError(
            f"The test store does not hold the {n_nodes:,} nodes of the training store's layer. Build it "
            f"with --like {store.location}."
        )
    ours, theirs = store.target_info, test.target_info
    if ours is None or theirs is None or ours.task != theirs.task:
        raise BitstoreError(
            "The test store needs the same kind of target. Build it with --like and --target."
        )
    present = Target(
        theirs.name,
        theirs.task,
        tuple(pd.unique(pd.Series(test.target).dropna()).tolist()) if theirs.labels else (),
    )
    if new := check_labels(present, ours):
        tell(f"The test store has classes that training never saw, which count as errors: {new[:10]}.")
    return test


def _check_target(usable: np.ndarray, labels: np.ndarray | None, n_training: int) -> None:
    if not usable[:n_training].any() or (len(usable) > n_training and not usable[n_training:].any()):
        raise BitstoreError("No row has a target, so there is nothing to score. Check --target.")
    if labels is not None and len(labels) < 2:
        raise BitstoreError(
            f"The target has one class only, {labels.tolist()[0]!r}, and training needs two or more."
        )
    if not usable.all():
        tell(f"Left out {len(usable) - usable.sum():,} of {len(usable):,} rows, whose target is empty.")


def _group_codes(groups: Any, n_rows: int) -> np.ndarray:
    """A row with no group is a group of its own."""
    codes = pd.factorize(np.asarray(groups).ravel())[0]
    if len(codes) != n_rows:
        raise BitstoreError(f"There are {len(codes):,} groups for {n_rows:,} rows. Give one for each row.")
    return np.where(codes < 0, ~np.arange(n_rows), codes)
