"""The steps for `KernelClassifier`, `KernelRegressor` and their parts."""

from collections.abc import Callable

from bitstore.model_file.objects import Saved

FORMAT_1: dict[str, Callable[[Saved], None]] = {}
