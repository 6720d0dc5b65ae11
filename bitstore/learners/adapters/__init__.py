"""Other libraries' learners, fed from a `BitMatrix` inside a memory budget."""

from bitstore.learners.adapters.liblinear import LiblinearClassifier, LiblinearRegressor
from bitstore.learners.adapters.unpacked import Unpacked
from bitstore.learners.adapters.xgboost import XGBClassifier, XGBRegressor

__all__ = ["LiblinearClassifier", "LiblinearRegressor", "Unpacked", "XGBClassifier", "XGBRegressor"]
