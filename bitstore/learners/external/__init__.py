"""Other libraries' learners, fed from a `BitMatrix` inside a memory budget."""

from bitstore.learners.external.liblinear import LiblinearClassifier, LiblinearRegressor
from bitstore.learners.external.unpacked import Unpacked
from bitstore.learners.external.xgboost import XGBClassifier, XGBRegressor

__all__ = ["LiblinearClassifier", "LiblinearRegressor", "Unpacked", "XGBClassifier", "XGBRegressor"]
