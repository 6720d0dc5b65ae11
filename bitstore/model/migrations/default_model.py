"""The steps for `KernelClassifier`, `KernelRegressor` and their parts.

In format 1 the model was a readout: an exact kernel, or forests and perhaps a kernel. Those read the nodes
in groups of 2,048, after a first group that repeated the nodes listed in `lone`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bitstore.learners.boosting import TreeEnsemble
from bitstore.learners.saveable import require
from bitstore.matrix import BitMatrix
from bitstore.model.objects import Saved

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
