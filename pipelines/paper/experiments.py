"""Each experiment as a list of arms. An arm is one learner on one view of the data.

Arms that recur in several experiments are measured once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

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
WORDS, EVERY_BIT, BITSTORE = "paper: 64-bit words", "paper: every bit", "bitstore"
SVM, KNN, DEFAULT_MODEL = "SVM", "5-NN", "default model"
KMEANS, FEW_LABELS, HALF_LABELS = "k-means", "propagation, 90 % hidden", "propagation, 50 % hidden"

WORD_VARIANTS = {
    WORDS: (DENSE, False),
    f"{WORDS}, unscaled layer": (UNSCALED, False),
    f"{WORDS} as integers": (DENSE, True),
    f"{WORDS} as integers, unscaled layer": (UNSCALED, True),
}
"""The paper does not say whether it scales the columns or the words, so all four ways are tried.

Each value is the layer, and whether the words are used as integers.
"""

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
    settings: Settings,
    nodes: int,
    name: str = WORDS,
    layer: LayerKind = DENSE,
    as_integers: bool = False,
    size: int = 64,
) -> Arm:
    # Words come divided by 2^size, which a C that is 4^size times as large undoes. Even the smallest C of the
    # grid then leaves no regularisation, so there is nothing to search.
    C = POWERS_OF_TEN[0] * 4.0**size if as_integers else None
    learner = bitstore.LiblinearClassifier(
        C, encoding=f"words{size}", random_state=settings.seed, memory=settings.memory
    )
    return _svm(name, Bits(layer, nodes), learner)


def _svm_on_every_bit(settings: Settings, nodes: int) -> Arm:
    """liblinear would hold 16 bytes for each set bit. `LinearSVC` minimises the same objective."""
    learner = bitstore.LinearSVC(POWERS_OF_TEN, random_state=settings.seed, memory=settings.memory)
    return _svm(EVERY_BIT, Bits(DENSE, nodes), learner)


def _svm_on_pairs(settings: Settings, nodes: int = PAIRS_BITS.nodes) -> Arm:
    return _svm(
        BITSTORE, Bits(PAIRS, nodes), bitstore.LinearSVC(random_state=settings.seed, memory=settings.memory)
    )


def _default_model(settings: Settings, nodes: int = PAIRS_BITS.nodes) -> Arm:
    return Arm(
        DEFAULT_MODEL,
        BITSTORE,
        Classify(Bits(PAIRS, nodes), bitstore.KernelClassifier(memory=settings.memory)),
    )


def _knn_on_columns() -> list[Arm]:
    return [Arm(KNN, name, Classify(view, KNeighborsClassifier(5))) for name, view in COLUMNS.items()]


def _knn_on_words(settings: Settings, nodes: int) -> Arm:
    learner = bitstore.Unpacked(KNeighborsClassifier(5), "words64", memory=settings.memory)
    return Arm(KNN, WORDS, Classify(Bits(DENSE, nodes), learner))


def _knn_on_bits(settings: Settings, name: str, view: Bits) -> Arm:
    return Arm(KNN, name, Classify(view, bitstore.KNeighborsClassifier(5, memory=settings.memory)))


def encodings(settings: Settings) -> list[Arm]:
    return [
        *_svm_on_columns(),
        _svm_on_every_bit(settings, settings.nodes),
        *(
            _svm_on_words(settings, settings.nodes, f"paper: {size}-bit words", size=size)
            for size in (8, 16, 32)
        ),
        *(_svm_on_words(settings, settings.nodes, name, *variant) for name, variant in WORD_VARIANTS.items()),
        _svm_on_pairs(settings),
        _default_model(settings),
    ]


def width(settings: Settings) -> list[Arm]:
    curves = (_svm_on_words, _svm_on_every_bit, _svm_on_pairs)
    return [*_svm_on_columns(), *(arm(settings, nodes) for arm in curves for nodes in settings.widths)]


def million(settings: Settings) -> list[Arm]:
    both = (settings.nodes, settings.most_nodes)
    return [
        *_svm_on_columns(),
        *(
            arm(settings, nodes)
            for arm in (_svm_on_words, _svm_on_every_bit, _svm_on_pairs)
            for nodes in both
        ),
        *_knn_on_columns(),
        *(_knn_on_words(settings, nodes) for nodes in both),
        *(_knn_on_bits(settings, EVERY_BIT, Bits(DENSE, nodes)) for nodes in both),
        *(_knn_on_bits(settings, BITSTORE, Bits(PAIRS, nodes)) for nodes in both),
        *(_default_model(settings, nodes) for nodes in both),
    ]


def _numeric_views(settings: Settings) -> dict[str, Columns | Words]:
    """The views that go to other libraries' learners."""
    return {**COLUMNS, WORDS: Words(DENSE, settings.nodes)}


def clustering(settings: Settings) -> list[Arm]:
    theirs = KMeans(n_init=settings.restarts, random_state=settings.seed)
    ours = bitstore.KMeans(n_init=settings.restarts, random_state=settings.seed, memory=settings.memory)
    return [
        *(
            Arm(KMEANS, name, Cluster(view, theirs, settings.cluster_counts))
            for name, view in _numeric_views(settings).items()
        ),
        Arm(KMEANS, BITSTORE, Cluster(PAIRS_BITS, ours, settings.cluster_counts)),
    ]


def _propagation(settings: Settings) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """The learner that spreads labels and the one that predicts from them: scikit-learn's pair, and ours."""
    ours = (
        bitstore.LabelPropagation(memory=settings.memory),
        bitstore.KNeighborsClassifier(memory=settings.memory),
    )
    return (LabelPropagation(kernel="knn"), KNeighborsClassifier()), ours


def few_labels(settings: Settings) -> list[Arm]:
    theirs, ours = _propagation(settings)
    sides = {name: (view, theirs) for name, view in _numeric_views(settings).items()} | {
        BITSTORE: (PAIRS_BITS, ours)
    }
    return [
        Arm(group, name, Propagate(view, *pair, settings.neighbor_counts, hidden))
        for group, hidden in ((FEW_LABELS, 0.9), (HALF_LABELS, 0.5))
        for name, (view, pair) in sides.items()
    ]


def _xgboost(**parameters: Any) -> Any:
    from xgboost import XGBClassifier  # an extra, which only two experiments need

    return XGBClassifier(n_jobs=1, **parameters)


def classifiers(settings: Settings) -> list[Arm]:
    def on_all(group: str, theirs: Any, ours: Any) -> list[Arm]:
        arms = [Arm(group, name, Classify(view, theirs)) for name, view in _numeric_views(settings).items()]
        return [*arms, Arm(group, BITSTORE, Classify(PAIRS_BITS, ours))]

    mlp = MLPClassifier((100,), random_state=settings.seed)
    return [
        *_svm_on_columns(),
        _svm_on_words(settings, settings.nodes),
        _svm_on_pairs(settings),
        *on_all("XGBoost", _xgboost(), bitstore.XGBClassifier(memory=settings.memory)),
        *on_all(
            "MLP",
            mlp,
            bitstore.Unpacked(mlp, standardize=True, random_state=settings.seed, memory=settings.memory),
        ),
        *_knn_on_columns(),
        _knn_on_words(settings, settings.nodes),
        _knn_on_bits(settings, BITSTORE, PAIRS_BITS),
        _default_model(settings),
    ]


def peers(settings: Settings) -> list[Arm]:
    """Each starts from the table, so its time includes the layer or the encoding of the columns."""
    models = {
        BITSTORE: Classify(Table(), bitstore.KernelClassifier(memory=settings.memory)),
        "XGBoost": Classify(Categories(), _xgboost(enable_categorical=True)),
        **({"CatBoost": Classify(Table(), CatBoost(settings.seed))} if settings.catboost else {}),
        "random forest": Classify(COLUMNS[RAW], RandomForestClassifier(random_state=settings.seed)),
        "tuned RBF SVM": Classify(COLUMNS[STANDARDISED], TunedRbfSVM()),
    }
    return [Arm(DEFAULT_MODEL, name, trial) for name, trial in models.items()]


def learners(settings: Settings) -> list[Arm]:
    """The learners that go by distance, with no choice of k."""
    columns = COLUMNS[STANDARDISED]
    their_means = KMeans(n_init=10, random_state=settings.seed)
    our_means = bitstore.KMeans(random_state=settings.seed, memory=settings.memory)
    theirs, ours = _propagation(settings)
    return [
        Arm(KNN, STANDARDISED, Classify(columns, KNeighborsClassifier(5))),
        _knn_on_bits(settings, BITSTORE, PAIRS_BITS),
        Arm(KMEANS, STANDARDISED, Cluster(columns, their_means, ())),
        Arm(KMEANS, BITSTORE, Cluster(PAIRS_BITS, our_means, ())),
        Arm(FEW_LABELS, STANDARDISED, Propagate(columns, *theirs, (7,), 0.9)),
        Arm(FEW_LABELS, BITSTORE, Propagate(PAIRS_BITS, *ours, (7,), 0.9)),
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
