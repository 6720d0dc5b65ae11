"""The layer as a transformer, and what learners take by scikit-learn's conventions."""

from typing import Annotated, Any, cast

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.layer import DEFAULT_KIND, Layer, fit_and_encode, fit_layer, rules_for
from bitstore.matrix import BitMatrix
from bitstore.model.fields import IF_SET, Array
from bitstore.model.fitted import Model
from bitstore.model.predictor import Predictor
from bitstore.runtime import Memory, Plan, tell
from bitstore.tables import ReadOptions, Table, open_table


def seed_from(random_state: Any) -> int:
    """An integer seed from any of scikit-learn's forms of `random_state`."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    from sklearn.utils import check_random_state

    return int(check_random_state(random_state).randint(2**31))


def check_fitted(learner: Any, attribute: str) -> None:
    if not hasattr(learner, attribute):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(learner, attribute)


def _is_plain_array(X: Any) -> bool:
    named = hasattr(X, "columns") or hasattr(X, "dask")
    return not named and (hasattr(X, "__array__") or isinstance(X, list | tuple) or hasattr(X, "tocsr"))


def checked_table(estimator: Any, X: Any, reset: bool) -> Any:
    """Hold arrays to scikit-learn's contract. Tables with named columns are matched by name instead."""
    if not _is_plain_array(X):
        return X
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # keeps numbers from becoming text beside a column of words
    if getattr(X, "dtype", None) == np.uint64:
        raise BitstoreError(
            "A uint64 array looks like packed words: wrap it with BitMatrix.from_words(words, n_nodes). "
            "If it is a table, convert it to float."
        )
    from sklearn.utils.validation import validate_data

    return validate_data(estimator, X, reset=reset, dtype=None, accept_sparse="csr", ensure_all_finite=False)


def _open_for_fitting(estimator: Any, X: Any, memory: Memory, kind: str) -> Table:
    """Open a raw table, and note its columns on the estimator."""
    X = checked_table(estimator, X, reset=True)
    options = ReadOptions(drop_identifiers=not _is_plain_array(X))
    table = open_table(X, options=options, memory=memory, rules=rules_for(kind), quiet=True, every_row=True)
    for note in table.notes:
        tell(note)
    if hasattr(X, "columns"):
        estimator.n_features_in_ = len(X.columns)
        if all(isinstance(name, str) for name in X.columns):
            estimator.feature_names_in_ = np.array(X.columns, object)
    elif not _is_plain_array(X):  # a file
        estimator.n_features_in_ = len(table.schema.columns)
    return table


def default_bits(estimator: Any, X: Any, memory: Memory, keeps_cells: bool = False) -> BitMatrix:
    """The bits of a raw training table, under the default layer for it."""
    return fit_and_encode(_open_for_fitting(estimator, X, memory, DEFAULT_KIND), X, memory, keeps_cells)


class RandomLayer:
    """Pass a table through random threshold nodes. `transform` gives a `BitMatrix` in memory.

    Columns need no preprocessing. `kind` is "mixed", "pairs" or "dense". With no `n_nodes`, a mixed
    layer's width follows the table, and the others have 8,192 nodes. `scale=False` leaves the numbers
    of a dense layer as they are. The target is never used.
    """

    layer_: Layer
    n_features_in_: Annotated[int, IF_SET]
    feature_names_in_: Annotated[np.ndarray, Array("O", "input columns"), IF_SET]

    def __init__(
        self,
        n_nodes: int | None = None,
        kind: str = DEFAULT_KIND,
        random_state: Any = 0,
        scale: bool = True,
        memory: Memory = None,
    ) -> None:
        self.n_nodes = n_nodes
        self.kind = kind
        self.random_state = random_state
        self.scale = scale
        self.memory = memory

    def _settings(self) -> dict[str, Any]:
        seed = seed_from(self.random_state)
        return {"n_nodes": self.n_nodes, "kind": self.kind, "seed": seed, "scale": self.scale}

    def fit(self, X: Any, y: Any = None) -> "RandomLayer":
        table = _open_for_fitting(self, X, self.memory, self.kind)
        self.layer_ = fit_layer(table, plan=Plan.of(self.memory), **self._settings())
        return self

    def fit_transform(self, X: Any, y: Any = None) -> BitMatrix:
        bits = fit_and_encode(
            _open_for_fitting(self, X, self.memory, self.kind), X, self.memory, **self._settings()
        )
        self.layer_ = cast(Layer, bits.layer)
        return bits

    def transform(self, X: Any) -> BitMatrix:
        check_fitted(self, "layer_")
        return self.layer_.transform(checked_table(self, X, reset=False), self.memory)

    def to_model(self) -> Model:
        check_fitted(self, "layer_")
        return Model(Predictor(), self.layer_, range(self.layer_.n_nodes))
