import pandas as pd
import pytest

import bitstore
from bitstore import BitstoreError
from bitstore.workflows.labels import groups_of, target_of


def store_with(ids, folder):
    table = pd.DataFrame({"key": ids, "size": [0.5, 2.5, 1.5, 4.5], "y": list("abab")})
    return bitstore.build(table, folder / "store", "y", id="key", nodes=64)


def labels(text, folder):
    (folder / "labels.csv").write_text(text)
    return folder / "labels.csv"


def test_names_match_whatever_their_case(tmp_path):
    store = store_with(["k1", "k2", "k3", "k4"], tmp_path)
    table = labels("Key,Y,Size\nk4,d,1\nk3,c,2\nk2,b,3\nk1,a,4\n", tmp_path)
    assert target_of(store, table)[0].tolist() == list("abcd")
    assert groups_of(store, None, "KEY").tolist() == ["k1", "k2", "k3", "k4"]
    with pytest.raises(BitstoreError, match="fed this store's layer"):
        target_of(store, table, "Size")


@pytest.mark.parametrize("ids", [["7", "07", "7.0", "8"], ["1", "2", "NA", "4"], ["no", "No", "yes", "y"]])
def test_ids_match_by_their_text(ids, tmp_path):
    rows = [f"{key},{label}" for key, label in zip(ids, "abcd", strict=True)]
    table = labels("\n".join(["key,y", *reversed(rows)]), tmp_path)
    assert target_of(store_with(ids, tmp_path), table)[0].tolist() == list("abcd")


def test_an_empty_id_matches_no_row(tmp_path):
    store = store_with(["k1", None, None, "k4"], tmp_path)
    assert target_of(store, labels("key,y\nk1,a\n,b\n,c\nk4,d\n", tmp_path))[0].tolist() == list("abcd")
    with pytest.raises(BitstoreError, match=r"Row 2 .* has no 'key'"):
        target_of(store, labels("key,y\nk4,d\n,b\n", tmp_path))
