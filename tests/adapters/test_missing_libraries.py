import sys

import pytest

import bitstore
from bitstore import BitstoreError
from bitstore.adapters import xgboost
from tests.model.test_released import MODELS, RECORDED


def test_without_xgboost_training_gives_the_command_and_a_saved_model_predicts(problem, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(BitstoreError, match="pip install xgboost"):
        bitstore.XGBClassifier().fit(problem.train, problem.y("two"))
    predicted = bitstore.load(MODELS / "format1/xgboost_two.model").predict(MODELS / "format1/rows.csv")
    assert predicted.tolist() == RECORDED["format1/xgboost_two"]["predict"]


def test_xgboost_without_openmp_gives_the_command(problem, monkeypatch):
    def fail(name):
        raise ValueError("XGBoost Library (libxgboost.dylib) could not be loaded.")

    monkeypatch.setattr(xgboost, "import_module", fail)
    with pytest.raises(BitstoreError, match="brew install libomp"):
        bitstore.XGBRegressor().fit(problem.train, problem.y("number"))
