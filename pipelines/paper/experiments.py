"""Each experiment as a list of arms. Arms that recur in several experiments are measured once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import xgboost
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.semi_supervised import LabelPropagation

import bitstore
from pipelines.paper.peers import POWERS_OF_TEN, CatBoost, TunedLinearSVM, TunedRbfSVM
from pipelines.paper.settings import Settings
from pipelines.paper.trials import Classify, Cluster, Propagate, Trial
from pipelines.paper.views import DENSE, PAIRS, UNSCALED, Bits, Categories, Columns, LayerKind, Table, Words

RAW, STANDARDISED = "columns as they are", "columns, standardised"
WORDS, EVERY_BIT, DEFAULT = "paper: 64-bit words", "paper: every bit", "bitstore"
SVM, KNN, KERNEL = "SVM", "5-NN", "default model"
MEANS, FEW, HALF = "k-means", "propagation, 90 % hidden", "propagation, 50 % hidden"

READINGS = {
    WORDS: (DENSE, False),
    f"{WORDS}, unscaled layer": (UNSCALED, False),
    f"{WORDS} as integers": (DENSE, True),
    f"{WORDS} as integers, unscaled layer": (UNSCALED, True),
}
"""The paper does not say that it scales the columns, or the words: (the layer, whether words stay whole)."""

COLUMNS = {RAW: Columns(standardised=False), STANDARDISED: Columns(standardised=True)}
PAIRS_BITS = Bits(PAIRS, 8192)


class Arm(NamedTuple):
    group: str
    """The learner or the task, within which arms are compared."""
    name: str
    trial: Trial

    @property
    def nodes(self) -> int:
        return getattr(self.trial.view, "nodes", 0)


@dataclass(frozen=True)
class Experiment:
    title: str
    arms: Callable[[Settings], list[Arm]]
    original_classes: bool = False
    """Five folds of the whole table, instead of the paper's two classes and 90/10 splits."""
    first_split_only: bool = False


def _svm(name: str, view: Any, learner: Any) -> Arm:
    return Arm(SVM, name, Classify(view, learner, training_error=True))


def _svm_on_columns() -> list[Arm]:
    return [_svm(name, view, TunedLinearSVM()) for name, view in COLUMNS.items()]


def _svm_on_words(
    s: Settings, nodes: int, name: str = WORDS, layer: LayerKind = DENSE, whole: bool = False, size: int = 64
) -> Arm:
    # Words come divided by 2^size, which a C that is 4^size times as large undoes. Even the smallest C of the
    # grid then leaves no regularisation, so there is nothing to search.
    C = POWERS_OF_TEN[0] * 4.0**size if whole else None
    learner = bitstore.LiblinearClassifier(C, encoding=f"words{size}", random_state=s.seed, memory=s.memory)
    return _svm(name, Bits(layer, nodes), learner)


def _svm_on_every_bit(s: Settings, nodes: int) -> Arm:
    """liblinear would hold 16 bytes for each set bit. `LinearSVC` minimises the same objective."""
    learner = bitstore.LinearSVC(POWERS_OF_TEN, random_state=s.seed, memory=s.memory)
    return _svm(EVERY_BIT, Bits(DENSE, nodes), learner)


def _svm_on_pairs(s: Settings, nodes: int = PAIRS_BITS.nodes) -> Arm:
    return _svm(DEFAULT, Bits(PAIRS, nodes), bitstore.LinearSVC(random_state=s.seed, memory=s.memory))


def _default_model(s: Settings, nodes: int = PAIRS_BITS.nodes) -> Arm:
    return Arm(KERNEL, DEFAULT, Classify(Bits(PAIRS, nodes), bitstore.KernelClassifier(memory=s.memory)))


def _knn_on_columns() -> list[Arm]:
    return [Arm(KNN, name, Classify(view, KNeighborsClassifier(5))) for name, view in COLUMNS.items()]


def _knn_on_words(s: Settings, nodes: int) -> Arm:
    learner = bitstore.Unpacked(KNeighborsClassifier(5), "words64", memory=s.memory)
    return Arm(KNN, WORDS, Classify(Bits(DENSE, nodes), learner))


def _knn_on_bits(s: Settings, name: str, view: Bits) -> Arm:
    return Arm(KNN, name, Classify(view, bitstore.KNeighborsClassifier(5, memory=s.memory)))


def encodings(s: Settings) -> list[Arm]:
    return [
        *_svm_on_columns(),
        _svm_on_every_bit(s, s.nodes),
        *(_svm_on_words(s, s.nodes, f"paper: {size}-bit words", size=size) for size in (8, 16, 32)),
        *(_svm_on_words(s, s.nodes, name, *reading) for name, reading in READINGS.items()),
        _svm_on_pairs(s),
        _default_model(s),
    ]


def width(s: Settings) -> list[Arm]:
    curves = (_svm_on_words, _svm_on_every_bit, _svm_on_pairs)
    return [*_svm_on_columns(), *(arm(s, nodes) for arm in curves for nodes in s.widths)]


def million(s: Settings) -> list[Arm]:
    both = (s.nodes, s.most_nodes)
    return [
        *_svm_on_columns(),
        *(arm(s, nodes) for arm in (_svm_on_words, _svm_on_every_bit, _svm_on_pairs) for nodes in both),
        *_knn_on_columns(),
        *(_knn_on_words(s, nodes) for nodes in both),
        *(_knn_on_bits(s, EVERY_BIT, Bits(DENSE, nodes)) for nodes in both),
        *(_knn_on_bits(s, DEFAULT, Bits(PAIRS, nodes)) for nodes in both),
        *(_default_model(s, nodes) for nodes in both),
    ]


def _numbers(s: Settings) -> dict[str, Columns | Words]:
    """The views that go to other libraries' learners."""
    return {**COLUMNS, WORDS: Words(DENSE, s.nodes)}


def clustering(s: Settings) -> list[Arm]:
    theirs = KMeans(n_init=s.restarts, random_state=s.seed)
    ours = bitstore.KMeans(n_init=s.restarts, random_state=s.seed, memory=s.memory)
    return [
        *(Arm(MEANS, name, Cluster(view, theirs, s.cluster_counts)) for name, view in _numbers(s).items()),
        Arm(MEANS, DEFAULT, Cluster(PAIRS_BITS, ours, s.cluster_counts)),
    ]


def _propagation(s: Settings) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """scikit-learn's spreader and voter, and ours."""
    ours = bitstore.LabelPropagation(memory=s.memory), bitstore.KNeighborsClassifier(memory=s.memory)
    return (LabelPropagation(kernel="knn"), KNeighborsClassifier()), ours


def few_labels(s: Settings) -> list[Arm]:
    theirs, ours = _propagation(s)
    sides = {name: (view, theirs) for name, view in _numbers(s).items()} | {DEFAULT: (PAIRS_BITS, ours)}
    return [
        Arm(group, name, Propagate(view, *pair, s.neighbor_counts, hidden))
        for group, hidden in ((FEW, 0.9), (HALF, 0.5))
        for name, (view, pair) in sides.items()
    ]


def classifiers(s: Settings) -> list[Arm]:
    def on_all(group: str, theirs: Any, ours: Any) -> list[Arm]:
        arms = [Arm(group, name, Classify(view, theirs)) for name, view in _numbers(s).items()]
        return [*arms, Arm(group, DEFAULT, Classify(PAIRS_BITS, ours))]

    mlp = MLPClassifier((100,), random_state=s.seed)
    return [
        *_svm_on_columns(),
        _svm_on_words(s, s.nodes),
        _svm_on_pairs(s),
        *on_all("XGBoost", xgboost.XGBClassifier(n_jobs=1), bitstore.XGBClassifier(memory=s.memory)),
        *on_all("MLP", mlp, bitstore.Unpacked(mlp, standardize=True, random_state=s.seed, memory=s.memory)),
        *_knn_on_columns(),
        _knn_on_words(s, s.nodes),
        _knn_on_bits(s, DEFAULT, PAIRS_BITS),
        _default_model(s),
    ]


def peers(s: Settings) -> list[Arm]:
    """Each starts from the table, so its time includes the layer or the encoding of the columns."""
    models = {
        DEFAULT: Classify(Table(), bitstore.KernelClassifier(memory=s.memory)),
        "XGBoost": Classify(Categories(), xgboost.XGBClassifier(enable_categorical=True, n_jobs=1)),
        **({"CatBoost": Classify(Table(), CatBoost(s.seed))} if s.catboost else {}),
        "random forest": Classify(COLUMNS[RAW], RandomForestClassifier(random_state=s.seed)),
        "tuned RBF SVM": Classify(COLUMNS[STANDARDISED], TunedRbfSVM()),
    }
    return [Arm(KERNEL, name, trial) for name, trial in models.items()]


def learners(s: Settings) -> list[Arm]:
    """The learners that go by distance, with no choice of k."""
    columns = COLUMNS[STANDARDISED]
    their_means = KMeans(n_init=10, random_state=s.seed)
    our_means = bitstore.KMeans(random_state=s.seed, memory=s.memory)
    theirs, ours = _propagation(s)
    return [
        Arm(KNN, STANDARDISED, Classify(columns, KNeighborsClassifier(5))),
        _knn_on_bits(s, DEFAULT, PAIRS_BITS),
        Arm(MEANS, STANDARDISED, Cluster(columns, their_means, ())),
        Arm(MEANS, DEFAULT, Cluster(PAIRS_BITS, our_means, ())),
        Arm(FEW, STANDARDISED, Propagate(columns, *theirs, (7,), 0.9)),
        Arm(FEW, DEFAULT, Propagate(PAIRS_BITS, *ours, (7,), 0.9)),
    ]


EXPERIMENTS = {
    "encodings": Experiment("Encodings", encodings),
    "width": Experiment("Width, under a linear SVM", width),
    "million": Experiment("A million nodes", million),
    "clustering": Experiment("Clustering, at the best k", clustering, first_split_only=True),
    "few-labels": Experiment("Few labels, at the best k", few_labels),
    "classifiers": Experiment("Classifiers", classifiers),
    "peers": Experiment(
        "The default model and its peers, on the original classes", peers, original_classes=True
    ),
    "learners": Experiment(
        "Learners that go by distance, on the original classes", learners, original_classes=True
    ),
}
