"""Bringing the objects of an older model format up to date, so that classes and fields can change freely.

A step edits one `Saved` object in place, after the objects that it holds. The result is checked like any
other file. The models in `tests/fixtures/models` go through every step.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bitstore.matrix import BitMatrix
from bitstore.model.fields import require
from bitstore.model.trees import TreeEnsemble

Fields = dict[str, Any]


@dataclass
class Saved:
    """A class's name and its fields, as the file gives them. Nothing in it has been checked."""

    name: str
    fields: dict[str, Any]


def objects_in(value: Any) -> Iterator[Saved]:
    """Every saved object in a value, each after the ones that it holds."""
    if isinstance(value, Saved):
        yield from objects_in(value.fields)
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from objects_in(item)


def migrate(saved: Saved, version: int) -> tuple[Saved, str, Fields]:
    """From an estimator of format 1 or 2: its `Model`, its class's name, and its other fields."""
    for steps in (FORMAT_1, FORMAT_2)[version - 1 :]:
        for part in objects_in(saved):
            if part.name in steps:
                steps[part.name](part)
    require(saved.name in PREDICTORS, "it holds no learner that bitstore knows")
    fields = saved.fields
    if saved.name == "RandomLayer":
        fields["nodes_"] = range(fields["layer_"].n_nodes)
    model = {"predictor": PREDICTORS[saved.name](fields)}
    for name in (
        "layer",
        "nodes",
        "classes",
        "class_counts",
        "thresholds",
        "intervals",
        "target",
        "training",
    ):
        if f"{name}_" in fields:
            model[name] = fields.pop(f"{name}_")
    return Saved("Model", model), saved.name, fields


def _link(name: str, **constants: float) -> Saved:
    return Saved("Link", {"name": name, **constants})


# Format 1 to 2. The default model was a readout: an exact kernel, or forests and perhaps a kernel. Those read
# the nodes in groups, after a first group that repeated the nodes listed in `lone`.

GROUP_NODES = 2048


def _classes(saved: Saved) -> None:
    saved.name = "LogLoss"


def _numbers(saved: Saved) -> None:
    saved.name, saved.fields = (
        "SquaredError",
        {"center": saved.fields["centre"], "scale": saved.fields["spread"]},
    )


def _blend(saved: Saved, trees: Saved | None, kernel: dict[str, Any] | None, n_outputs: int) -> None:
    saved.name, saved.fields = (
        "Blend",
        {
            "scale": Saved("Scale", {"loss": saved.fields["objective"], "log": None}),
            "means": None,
            "trees": trees,
            "log_trees": None,
            "kernel": kernel and Saved("KernelExpansion", kernel),
            "weights": saved.fields["mix"],
            "bias": np.zeros(n_outputs),
        },
    )


def _exact_readout(saved: Saved) -> None:
    kernel = {name: saved.fields[name] for name in ("centres", "decay", "coefficients", "means")}
    kernel["nodes"] = np.arange(kernel["centres"].n_nodes)
    _blend(saved, None, kernel, len(kernel["means"]))


def _blended_readout(saved: Saved) -> None:
    lone, baseline = saved.fields["lone"], saved.fields["start"][:, 0]

    def nodes_at(places: np.ndarray) -> np.ndarray:
        nodes = places.astype(np.int64) - GROUP_NODES
        nodes[nodes < 0] = lone[places[nodes < 0]]
        return nodes

    parts = [TreeEnsemble.constant(baseline)]
    for forest in (each.fields for each in saved.fields["forests"]):
        splits, offsets = forest["splits"].astype(np.int64), forest["offsets"]
        require(offsets[0] == 0, "its trees are malformed")
        splits[:, 0] = nodes_at(GROUP_NODES * forest["group"] + splits[:, 0])
        # The gains were not kept, so every split counts alike.
        parts.append(TreeEnsemble(splits, offsets, forest["leaves"], np.ones(len(splits)), 0 * baseline))
    kernel = saved.fields["expansion"] and saved.fields["expansion"].fields
    if kernel:
        kernel["nodes"] = nodes_at(np.sort(kernel["nodes"]))
        kernel["centres"] = BitMatrix.from_words(kernel["centres"], len(kernel["nodes"]))
    _blend(saved, Saved("TreeEnsemble", vars(TreeEnsemble.concatenate(parts))), kernel, len(baseline))


def _estimator(saved: Saved) -> None:
    saved.fields["blend_"] = saved.fields.pop("readout_")


FORMAT_1: dict[str, Callable[[Saved], None]] = {
    "Classes": _classes,
    "Numbers": _numbers,
    "ExactReadout": _exact_readout,
    "BlendedReadout": _blended_readout,
    "KernelClassifier": _estimator,
    "KernelRegressor": _estimator,
}


# Format 2 to 3. A file held the estimator itself, with losses in the place of links.


def _log_loss(saved: Saved) -> None:
    saved.name, saved.fields = "Link", {"name": "logit"}


def _number_loss(saved: Saved) -> None:
    saved.name = "Link"
    saved.fields = {"name": "identity", "center": saved.fields["center"], "scale": saved.fields["scale"]}


def _poisson_loss(saved: Saved) -> None:
    saved.name, saved.fields = "Link", {"name": "log", "scale": saved.fields["scale"], "bound": 25.0}


def _scale(saved: Saved) -> None:
    saved.name, saved.fields["main"] = "BlendLinks", saved.fields.pop("loss")


def _blend_links(saved: Saved) -> None:
    saved.fields["links"] = saved.fields.pop("scale")


def _array_model(saved: Saved) -> None:
    output, temperature = saved.fields.pop("output"), saved.fields.pop("temperature", 1.0)
    link = _link({"number": "identity", "log number": "log"}.get(output, output), scale=1 / temperature)
    saved.name, saved.fields["link"] = "Forest" if saved.name == "Trees" else saved.name, link


FORMAT_2: dict[str, Callable[[Saved], None]] = {
    "LogLoss": _log_loss,
    **dict.fromkeys(("SquaredError", "PinballLoss", "HuberLoss"), _number_loss),
    "PoissonLoss": _poisson_loss,
    "Scale": _scale,
    "Blend": _blend_links,
    **dict.fromkeys(("Trees", "Network"), _array_model),
}


def _boosted_trees(fields: Fields) -> Saved:
    return Saved("BoostedTrees", {"trees": fields.pop("trees_"), "link": fields.pop("loss_")})


def _linear(link: str, fields: Fields) -> Saved:
    weights, intercepts = np.atleast_2d(fields.pop("coef_")).T, np.atleast_1d(fields.pop("intercept_"))
    return Saved("Linear", {"weights": weights, "intercepts": intercepts, "link": _link(link)})


def _neighbors(name: str, fields: Fields) -> Saved:
    own = {key: fields.pop(f"{key}_", None) for key in ("bits", "rows", "index")}
    return Saved(name, own | {"k": fields["n_neighbors"]})


def _vote(fields: Fields) -> Saved:
    vote = _neighbors("NeighborVote", fields)
    vote.fields |= {key: fields.pop(f"{key}_", None) for key in ("targets", "sample_weights")}
    vote.fields |= {"weighting": fields["weights"], "class_count": len(fields.get("classes_", ()))}
    if "weights_" in fields:
        metric = {"encoding": fields["encoding"], "weights": fields.pop("weights_")}
        vote.fields["metric"] = Saved("NodeWeights", metric)
    return vote


def _propagated_labels(fields: Fields) -> Saved:
    labels = _neighbors("PropagatedLabels", fields)
    labels.fields["distributions"] = fields.pop("label_distributions_")
    return labels


def _library(fields: Fields, model: Saved, **scaling: Any) -> Saved:
    features = Saved(
        "Features", {"n_nodes": len(fields["nodes_"]), "encoding": fields["encoding"], **scaling}
    )
    return Saved("LibraryPredictor", {"features": features, "model": model})


def _liblinear(fields: Fields) -> Saved:
    network = fields.pop("predictor_")
    if fields.get("loss") == "logistic":
        network.fields["link"] = _link("one_vs_rest")
    return _library(fields, network, dtype="float64")


def _unpacked(fields: Fields) -> Saved:
    library = _library(
        fields, fields.pop("estimator_"), dtype=fields.pop("dtype_"), centres=fields.pop("centres_")
    )
    center, scale = fields.pop("target_centre_"), fields.pop("target_scale_")
    if (center, scale) != (0, 1):
        library.fields["target"] = _link("identity", center=center, scale=scale)
    return library


PREDICTORS: dict[str, Callable[[Fields], Saved]] = {
    **dict.fromkeys(("KernelClassifier", "KernelRegressor"), lambda fields: fields.pop("blend_")),
    **dict.fromkeys(("BoostClassifier", "BoostRegressor"), _boosted_trees),
    **dict.fromkeys(("LinearSVC", "RidgeClassifier"), partial(_linear, "margin")),
    "LogisticRegression": partial(_linear, "one_vs_rest"),
    "Ridge": partial(_linear, "identity"),
    "KMeans": lambda fields: Saved("Centres", {"centres": fields.pop("cluster_centers_").T}),
    "NearestNeighbors": partial(_neighbors, "Neighbors"),
    **dict.fromkeys(("KNeighborsClassifier", "KNeighborsRegressor", "LMNN"), _vote),
    "LabelPropagation": _propagated_labels,
    **dict.fromkeys(("LiblinearClassifier", "LiblinearRegressor"), _liblinear),
    **dict.fromkeys(
        ("XGBClassifier", "XGBRegressor"), lambda fields: _library(fields, fields.pop("predictor_"))
    ),
    "Unpacked": _unpacked,
    "RandomLayer": lambda _: Saved("Predictor", {}),
}
"""For each estimator, the function that takes its predictor out of its fields."""
