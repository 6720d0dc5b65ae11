import pytest

import bitstore
from tests.samples import mixed_table


def test_more_nodes_than_the_table_needed_means_all_of_them(tmp_path, caplog):
    store = bitstore.build(mixed_table(), tmp_path / "store", target="flag")
    (result,) = bitstore.evaluate(store, "knn", nodes=8192, folds=2)
    assert result["nodes"] == store.n_nodes < 8192
    assert "all of them are used" in caplog.text
    assert bitstore.copy(store, tmp_path / "copy", nodes=8192).n_nodes == store.n_nodes


def test_more_nodes_than_the_user_built_are_refused(tmp_path):
    store = bitstore.build(mixed_table(), tmp_path / "store", target="flag", nodes=200)
    with pytest.raises(bitstore.BitstoreError, match="widen"):
        bitstore.evaluate(store, "knn", nodes=8192)
