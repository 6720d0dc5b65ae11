from .adapters import (
    LiblinearClassifier as LiblinearClassifier,
    LiblinearRegressor as LiblinearRegressor,
    Unpacked as Unpacked,
    XGBClassifier as XGBClassifier,
    XGBRegressor as XGBRegressor,
)
from .errors import (
    BitstoreError as BitstoreError,
    BudgetError as BudgetError,
    LayerMismatchError as LayerMismatchError,
    ModelError as ModelError,
    StoreError as StoreError,
    TableError as TableError,
)
from .layer import Layer as Layer
from .learners.distances import hamming_distances as hamming_distances
from .learners.estimators import (
    LMNN as LMNN,
    BoostClassifier as BoostClassifier,
    BoostRegressor as BoostRegressor,
    KernelClassifier as KernelClassifier,
    KernelRegressor as KernelRegressor,
    KMeans as KMeans,
    KNeighborsClassifier as KNeighborsClassifier,
    KNeighborsRegressor as KNeighborsRegressor,
    LabelPropagation as LabelPropagation,
    LinearSVC as LinearSVC,
    LogisticRegression as LogisticRegression,
    NearestNeighbors as NearestNeighbors,
    RandomLayer as RandomLayer,
    Ridge as Ridge,
    RidgeClassifier as RidgeClassifier,
)
from .learners.registry import make_model as make_model
from .learners.saving import load as load, save as save
from .matrix import BitMatrix as BitMatrix
from .store import Store as Store, View as View, open as open
from .store.description import versions as versions
from .store.operations import (
    add as add,
    append as append,
    build as build,
    compact as compact,
    copy as copy,
    delete as delete,
    drop as drop,
    update as update,
    verify as verify,
    widen as widen,
)
from .tables import ReadOptions as ReadOptions
from .workflows.clustering import cluster as cluster
from .workflows.evaluation import evaluate as evaluate
from .workflows.explanation import (
    column_importance as column_importance,
    explain as explain,
    rules as rules,
    tree_rules as tree_rules,
)
from .workflows.export import export as export
from .workflows.model_info import model_info as model_info
from .workflows.neighbors import neighbors as neighbors, propagate as propagate
from .workflows.plots import plot_importance as plot_importance
from .workflows.prediction import predict as predict
from .workflows.reasons import reasons as reasons
from .workflows.scoring import score as score
from .workflows.showing import show as show
from .workflows.training import train as train
