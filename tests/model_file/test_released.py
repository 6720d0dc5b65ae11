"""Models that a released version wrote must keep giving what they gave then."""

import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

import bitstore

FOLDER = Path(__file__).parents[1] / "fixtures" / "models" / "format1"
ROWS = FOLDER / "rows.csv"
RECORDED = json.loads((FOLDER / "recorded.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", RECORDED)
def test_a_released_model_gives_the_recorded_results_also_when_saved_again(name, tmp_path):
    released = bitstore.load(FOLDER / f"{name}.model")
    bitstore.save(released, tmp_path / "again.model")
    for model in (released, bitstore.load(tmp_path / "again.model")):
        assert repr(model).startswith(type(model).__name__)
        for method, expected in RECORDED[name].items():
            found = np.asarray(getattr(model, method)(ROWS))
            if found.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
            else:
                assert found.tolist() == expected


def test_an_attribute_that_a_user_added_comes_back_from_format_1(tmp_path):
    with ZipFile(FOLDER / "ridge_numbers.model") as released, ZipFile(tmp_path / "model", "w") as edited:
        for name in released.namelist():
            edited.writestr(name, released.read(name).replace(b'["coef_"', b'["note", "mine"], ["coef_"'))
    assert bitstore.load(tmp_path / "model").note == "mine"
