"""Other libraries' learners, fed from a `BitMatrix` inside a memory budget."""

from bitstore.adapters.liblinear import LiblinearClassifier, LiblinearRegressor
from bitstore.adapters.unpacked import Unpacked
from bitstore.adapters.xgboost import XGBClassifier, XGBRegressor

__all__ = ["LiblinearClassifier", "LiblinearRegressor", "Unpacked", "XGBClassifier", "XGBRegressor"]
