"""The measurements that a run asks for, each saved in a file that is named by all it depends on."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.paper.datasets import DataSet, TrainTest, folds, holdout_splits
from pipelines.paper.experiments import EXPERIMENTS, Arm
from pipelines.paper.settings import Settings
from pipelines.paper.trials import TrialScores


@dataclass(frozen=True, eq=False)
class Measurement:
    experiment: str
    arm: Arm
    data: DataSet
    rows: TrainTest
    settings: Settings
    folder: Path

    @cached_property
    def split_key(self) -> str:
        return _key(self.data.digest, self.rows[1].tolist(), self.settings.seed)

    @cached_property
    def path(self) -> Path:
        key = _key(self.split_key, self.arm.trial, self.settings.memory)
        return self.folder / "saved" / self.data.name / f"{key}.json"

    def save(self, scores: TrialScores) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".part")
        draft.write_text(json.dumps({"trial": self.arm.trial, "scores": scores}, default=_to_json))
        draft.replace(self.path)

    def load(self) -> TrialScores:
        return json.loads(self.path.read_text())["scores"]


def measurements(names: list[str], data: DataSet, settings: Settings, folder: Path) -> Iterator[Measurement]:
    binary = data.as_in_the_paper()
    for name in names:
        experiment = EXPERIMENTS[name]
        if experiment.original_classes:
            used, splits = data, list(folds(data.y))
        else:
            used, splits = (
                binary,
                holdout_splits(binary.y, 1 if experiment.first_split_only else settings.tested_rows),
            )
        for arm in experiment.arms(settings):
            yield from (Measurement(name, arm, used, rows, settings, folder) for rows in splits)


def _key(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=_to_json, sort_keys=True).encode()).hexdigest()[:24]


def _to_json(value: Any) -> Any:
    """Trials, views and learners as their class and all their parameters, the default ones too."""
    if isinstance(value, np.generic):
        return value.item()
    name = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
    return {name: value.get_params(deep=False) if hasattr(value, "get_params") else vars(value)}
