"""The fetch, through scikit-learn's client, against a stand-in for OpenML on this machine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import urlopen

import pandas as pd
import pytest
from sklearn.datasets import _openml

from bitstore import TableError
from pipelines.paper.datasets import folder_sets
from pipelines.paper.fetching import CATALOGUE, fetch

COLUMNS = {"id": "numeric", "class": "{yes,no}", "size": "numeric", "grade": "{1,2,3}"}
ARFF = "\n".join(
    [
        "@relation toy",
        *(f"@attribute {name} {kind}" for name, kind in COLUMNS.items()),
        "@data",
        *(f"{row},{'yes' if row % 2 else 'no'},{row / 2},{row % 4 or '?'}" for row in range(40)),
    ]
).encode()


def pages_of(root, number):
    description = {
        "id": str(number),
        "name": "toy",
        "version": "1",
        "status": "active",
        "format": "ARFF",
        "description": "",
        "file_id": str(number),
        "url": f"{root}/download/{number}",
        "md5_checksum": hashlib.md5(ARFF).hexdigest(),
    }
    features = [
        {
            "index": str(index),
            "name": name,
            "data_type": "numeric" if kind == "numeric" else "nominal",
            "is_target": json.dumps(name == "class"),
            "is_row_identifier": json.dumps(name == "id"),
            "is_ignore": "false",
            "number_of_missing_values": "10" if name == "grade" else "0",
        }
        for index, (name, kind) in enumerate(COLUMNS.items())
    ]
    pages = {
        "info": {"data_set_description": description},
        "features": {"data_features": {"feature": features}},
        "qualities": {"data_qualities": {"quality": [{"name": "NumberOfInstances", "value": "40"}]}},
    }
    return {f"/{kind}/{number}": json.dumps(page).encode() for kind, page in pages.items()} | {
        f"/download/{number}": ARFF
    }


@pytest.fixture
def openml(monkeypatch):
    """The pages that the server has, and the list of those that were asked for."""
    pages, asked = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if self.path in pages else 412)  # OpenML's answer to an unknown id
            self.end_headers()
            self.wfile.write(pages.get(self.path, b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        root = f"http://127.0.0.1:{server.server_port}"
        pages |= pages_of(root, 1) | pages_of(root, 2)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for kind in ("info", "features", "qualities"):
            monkeypatch.setattr(_openml, f"_DATA_{kind.upper()}", f"{root}/{kind}/{{}}")
        # Before version 1.7, scikit-learn puts its host before each of those, and before this one.
        monkeypatch.setattr(_openml, "_OPENML_PREFIX", "", raising=False)
        monkeypatch.setattr(_openml, "_DATA_FILE", f"{root}/download/{{}}", raising=False)

        def open_only_the_stand_in(request, *arguments, **options):
            assert request.full_url.startswith(f"{root}/")
            return urlopen(request, *arguments, **options)

        monkeypatch.setattr(_openml, "urlopen", open_only_the_stand_in)
        threading.Thread(target=server.serve_forever).start()
        yield pages, asked
        server.shutdown()


@pytest.mark.filterwarnings("ignore:Invalid cache")
@pytest.mark.parametrize("fault", ["absent", "damaged"])
def test_a_fetch_that_fails_keeps_what_it_has_and_goes_on(tmp_path, openml, fault):
    (pages, asked), catalogue, folder = openml, tmp_path / "catalogue.tsv", tmp_path / "cache"
    catalogue.write_text("name\topenml_id\nfirst\t1\nsecond\t2\n")
    whole = dict(pages)
    if fault == "absent":
        del pages["/info/2"]
    else:
        pages["/download/2"] = ARFF[:-40]
    with pytest.raises(TableError, match=r"did not give second \(id 2\)"):
        fetch(catalogue, folder)
    assert [path.name for path in folder.iterdir()] == ["first.parquet"]

    pages |= whole
    asked.clear()
    first, second = folder_sets(fetch(catalogue, folder), 1000)
    assert {path[-1] for path in asked} == {"2"} and first.digest == second.digest
    size, grade = first.frame["x0"], first.frame["x1"]
    assert first.frame.shape == (40, 2) and sorted(size) == [row / 2 for row in range(40)]
    assert set(grade.dropna()) == {"1", "2", "3"} and grade.isna().sum() == 10
    assert first.y[size % 1 == 0].std() == 0 < first.y.std()


def test_every_set_of_the_catalogue_has_its_own_id_and_a_credit():
    catalogue = pd.read_csv(CATALOGUE, sep="\t")
    assert (
        catalogue["name"].is_unique and catalogue["openml_id"].is_unique and catalogue.notna().all(axis=None)
    )


def test_the_catalogue_credits_the_cohort(shared_data):
    columns = ["name", "uci_title", "credit"]
    index = pd.read_csv(shared_data / "cohort" / "INDEX.tsv", sep="\t")
    pd.testing.assert_frame_equal(pd.read_csv(CATALOGUE, sep="\t")[columns], index[columns])
