import sys

import pytest

import bitstore
from bitstore import BitstoreError
from tests.model.test_migrations import MODELS, RECORDED


def test_without_xgboost_training_gives_the_command_and_a_saved_model_predicts(problem, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(BitstoreError, match="pip install xgboost"):
        bitstore.XGBClassifier().fit(problem.train, problem.y("two"))
    predicted = bitstore.load(MODELS / "format1/xgboost_two.model").predict(MODELS / "format1/rows.csv")
    assert predicted.tolist() == RECORDED["format1/xgboost_two"]["predict"]


def test_xgboost_without_openmp_gives_the_command(problem, monkeypatch, tmp_path):
    (tmp_path / "xgboost.py").write_text('raise ValueError("libxgboost.dylib could not be loaded.")')
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "xgboost", raising=False)
    with pytest.raises(BitstoreError, match="brew install libomp"):
        bitstore.XGBRegressor().fit(problem.train, problem.y("number"))
