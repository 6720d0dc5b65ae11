import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, strategies as st

from bitstore import BitstoreError, BudgetError, Layer, RandomLayer
from bitstore.tables import open_table
from tests.layer import oracle
from tests.layer.mixed_oracle import mixed_bits
from tests.samples import mixed_table

KINDS = ["mixed", "pairs", "dense"]


def fitted(table, n_nodes=200, kind="pairs", **settings):
    return RandomLayer(n_nodes, kind, **settings).fit(table).layer_


def with_unseen(table):
    return table.assign(colour=["purple", *table["colour"][1:]], size=[1e300, *table["size"][1:]])


@given(st.integers(1, 150), st.sampled_from([1, 63, 64, 65, 130]), st.integers(0, 2**64 - 1))
def test_pair_bits_equal_the_oracle(n_rows, n_nodes, seed):
    layer = fitted(mixed_table(), n_nodes, random_state=seed)
    new = with_unseen(mixed_table(n_rows, seed=1))
    for table in (new, mixed_table()):
        np.testing.assert_array_equal(
            layer.transform(table).bits(), oracle.pair_bits(layer, table, range(n_nodes))
        )


@pytest.mark.parametrize("n_columns, n_nodes", [(1, 33), (3, 1100), (37, 513)])
def test_pair_bits_of_numbers_equal_the_oracle_where_few_rows_lack_one(n_columns, n_nodes):
    table = pd.DataFrame(np.random.default_rng(0).integers(9, size=(1100, n_columns)) / 7).add_prefix("x")
    table.iloc[600, -1] = np.nan
    layer = fitted(table, n_nodes)
    np.testing.assert_array_equal(
        layer.transform(table).bits(), oracle.pair_bits(layer, table, range(n_nodes))
    )


@given(st.integers(2, 150), st.sampled_from([1, 63, 64, 65, 700]), st.integers(0, 2**64 - 1), st.booleans())
def test_dense_bits_equal_the_oracle(n_rows, n_nodes, seed, scale):
    layer = fitted(mixed_table(), n_nodes, kind="dense", random_state=seed, scale=scale)
    new = with_unseen(mixed_table(n_rows, seed=1))
    margins = oracle.dense_projections(layer, new, range(n_nodes)) - layer.groups[0].thresholds
    clear = np.abs(margins) > 1e-4
    assert clear.mean() > 0.9
    np.testing.assert_array_equal(layer.transform(new).bits()[clear], (margins > 0)[clear])


def test_dense_thresholds_are_midpoints_of_consecutive_standardised_rows():
    table = mixed_table()
    layer = fitted(table, kind="dense")
    projections = oracle.dense_projections(layer, table, range(200))
    assert (
        np.abs((projections[1:] + projections[:-1]) / 2 - layer.groups[0].thresholds).min(axis=0).max() < 1e-5
    )
    assert (layer.groups[0].centres[0], layer.groups[0].scales[0]) == pytest.approx(
        (table["size"].mean(), table["size"].std(ddof=0))
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_narrow_layer_is_a_prefix_of_a_million_and_one_nodes(kind):
    table = mixed_table(9)
    wide, narrow = (fitted(table, n_nodes, kind=kind) for n_nodes in (1_000_001, 65))
    X = wide.transform(table)
    assert wide.identity == narrow.identity == wide.prefix(3).identity
    np.testing.assert_array_equal(X[:, :65].words(), narrow.transform(table).words())
    assert X.source.array.shape == (9, 15_626)
    assert X.source.array[:, -1].max() <= 1
    last = range(999_900, 1_000_001)
    if kind == "mixed":
        np.testing.assert_array_equal(X[:, 999_900:].bits(), mixed_bits(wide, table, last))
    elif kind == "pairs":
        np.testing.assert_array_equal(X[:, 999_900:].bits(), oracle.pair_bits(wide, table, last))
    else:
        margins = oracle.dense_projections(wide, table, last) - wide.groups[0].thresholds[999_900:]
        np.testing.assert_array_equal(
            X[:, 999_900:].bits()[abs(margins) > 1e-4], (margins > 0)[abs(margins) > 1e-4]
        )


@pytest.mark.parametrize("kind", KINDS)
def test_bits_do_not_depend_on_blocks_node_ranges_or_workers(kind):
    frame = mixed_table(9000)
    with dask.config.set(num_workers=1):
        layer = fitted(frame, kind=kind, memory="520MB")
    with dask.config.set(num_workers=3):
        other = fitted(frame, kind=kind)
        words = other.transform(frame).words()
    assert other.identity == layer.identity
    for block in open_table(frame, like=layer.schema).blocks(1237):
        parts = [layer.encode(block, nodes) for nodes in (range(128), range(128, 200))]
        np.testing.assert_array_equal(np.hstack(parts), words[block.start : block.start + len(block)])


def test_a_pairs_layer_ignores_the_order_of_rows_and_follows_its_seed():
    table = mixed_table(6000)
    assert fitted(table.sample(frac=1, random_state=0)).identity == fitted(table).identity
    assert fitted(table, random_state=1).identity != fitted(table).identity


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shift, unit", [(1e9, 0.001), (0, 1e-200), (0, 1e200)])
def test_numbers_of_any_size_keep_their_differences(kind, shift, unit):
    table = (shift + unit * np.random.default_rng(0).permutation(30))[:, None] * [1.0, -1.0]
    assert len(np.unique(fitted(table, 4096, kind=kind).transform(table).words(), axis=0)) > 20


@pytest.mark.parametrize("kind", KINDS)
def test_a_column_that_was_empty_in_training_may_hold_anything(kind):
    layer = fitted(mixed_table(), kind=kind)
    words = [layer.transform(mixed_table().assign(empty=value)).words() for value in ("Y", 1e6, "1,234")]
    assert (words[0] == words[1]).all()
    assert (words[0] == words[2]).all()


def test_a_level_in_other_capitals_is_that_level_unless_that_is_ambiguous():
    layer = fitted(pd.DataFrame({"word": ["dark red", "us", "US", "a"] * 3}))
    new = ["dark red", "Dark  Red.", "never seen", "Us", "A"]
    words = layer.transform(pd.DataFrame({"word": new})).words().tolist()
    assert words[0] == words[1] != words[2] == words[3] == words[4]


def test_one_far_outlier_does_not_blur_the_other_values():
    table = np.append(np.arange(20) / 100, 1e15)[:, None]
    assert len(np.unique(fitted(table, 1024).transform(table).words(), axis=0)) == 21


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("column", [[1.0], [np.nan, np.nan], ["a", "a"], [1.0, np.nan]])
def test_tables_with_nothing_or_little_to_tell_apart(kind, column):
    table = pd.DataFrame({"x": column, "y": 0.5})
    words = fitted(table, kind=kind).transform(table).words()
    assert len(np.unique(words, axis=0)) == (table["x"].nunique(dropna=False) if kind != "dense" else 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("density", [0.02, 0.9])
def test_sparse_rows_give_the_bits_of_their_dense_form(kind, density):
    table = scipy.sparse.random_array((300, 500), density=density, rng=0, format="csr")
    table.data[::50] = np.nan
    sparse, dense = fitted(table, 3000, kind), fitted(table.toarray(), 3000, kind)
    np.testing.assert_array_equal(sparse.transform(table).words(), dense.transform(table.toarray()).words())


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_gives_the_layer_back_and_a_changed_one_is_refused(kind):
    table = mixed_table()
    layer = fitted(table, kind=kind)
    record, arrays = layer.to_record()
    np.testing.assert_array_equal(
        Layer.from_record(record, arrays).transform(table).words(), layer.transform(table).words()
    )
    for name in (name for name, array in arrays.items() if len(array)):
        with pytest.raises(ValueError, match="layer"):
            Layer.from_record(record, {**arrays, name: arrays[name][:-1]})
    for change in ({"seed": 1}, {"n_nodes": 10**12}, {"kind": "other"}, {"seed": "0"}):
        with pytest.raises(ValueError, match="layer"):
            Layer.from_record({**record, **change}, arrays)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"n_nodes": 0}, "from 1 to"),
        ({"kind": "pair"}, "dense, mixed, pairs"),
        ({"random_state": -1}, "seed"),
        ({"scale": False}, "dense"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(BitstoreError, match=message):
        RandomLayer(**settings).fit(mixed_table())


def test_bits_that_outgrow_the_budget_are_refused_with_the_way_out():
    with pytest.raises(BudgetError, match=r"memory='\d+MB'.*build a store"):
        fitted(mixed_table(), 10**8).transform(mixed_table(), memory="1GB")
