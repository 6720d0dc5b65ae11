"""Models that a released version wrote must keep giving what they gave then."""

import io
import json
import re
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

import bitstore
from bitstore.model.file import CLASSES, FORMAT_VERSION, MANIFEST

MODELS = Path(__file__).parents[1] / "fixtures" / "models"
RECORDED = {
    f"{path.parent.name}/{name}": results
    for path in sorted(MODELS.glob("format*/recorded.json"))
    for name, results in json.loads(path.read_text(encoding="utf-8")).items()
}


@pytest.mark.parametrize("name", RECORDED)
def test_a_released_model_gives_the_recorded_results_also_when_saved_again(name, tmp_path):
    released, rows = bitstore.load(MODELS / f"{name}.model"), (MODELS / name).with_name("rows.csv")
    bitstore.save(released, tmp_path / "again.model")
    for model in (released, bitstore.load(tmp_path / "again.model")):
        assert repr(model).startswith(type(model).__name__)
        for method, expected in RECORDED[name].items():
            found = np.asarray(getattr(model, method)(rows))
            if found.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
            else:
                assert found.tolist() == expected


def test_the_released_models_have_every_class_that_a_file_can_name():
    found = set()
    for path in MODELS.glob(f"format{FORMAT_VERSION}/*.model"):
        with ZipFile(path) as archive:
            found.update(re.findall(r'"object": ?\["(\w+)"', archive.read(MANIFEST).decode()))
    assert found == set(CLASSES)


def test_a_released_model_keeps_the_positive_class_that_its_weights_gave(tmp_path):
    released, weighted = MODELS / "format2" / "logistic_two.model", io.BytesIO()
    counts = bitstore.load(released).class_counts_
    np.save(weighted, counts[::-1])
    with ZipFile(released) as source, ZipFile(tmp_path / "model", "w") as edited:
        fields = dict(json.loads(source.read("bitstore-model.json"))["model"]["object"][1]["dict"])
        for name in source.namelist():
            is_counts = name == fields["class_counts_"]["array"]
            edited.writestr(name, weighted.getvalue() if is_counts else source.read(name))
    for path, code in ((released, counts.argmin()), (tmp_path / "model", counts.argmax())):
        flagged = bitstore.predict(path, released.with_name("rows.csv"), threshold=1e-9)["prediction"]
        assert (flagged == ["no", "yes"][code]).all()


def test_an_attribute_that_a_user_added_comes_back_from_format_1(tmp_path):
    with (
        ZipFile(MODELS / "format1" / "ridge_numbers.model") as released,
        ZipFile(tmp_path / "model", "w") as edited,
    ):
        for name in released.namelist():
            edited.writestr(name, released.read(name).replace(b'["coef_"', b'["note", "mine"], ["coef_"'))
    assert bitstore.load(tmp_path / "model").note == "mine"
