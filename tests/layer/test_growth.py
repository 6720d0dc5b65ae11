import numpy as np
import pandas as pd
import pytest

from bitstore import BitstoreError, Layer, LayerMismatchError
from bitstore.layer import rules_for
from bitstore.layer.rules import rule_of
from bitstore.runtime import Plan
from bitstore.schema import FULL
from bitstore.tables import open_table
from tests.layer.samples import fitted, rich_table
from tests.samples import mixed_table


def month(number, n_rows=300):
    rng = np.random.default_rng(number)
    return pd.DataFrame(
        {
            "day": pd.Timestamp(2024, number, 1) + pd.to_timedelta(rng.integers(0, 28, n_rows), "D"),
            "price": rng.uniform(0, 10 * number, n_rows).round(1),
            "shop": rng.choice(["north", "south", "east", "west"][: 1 + number], n_rows),
            "promotion": rng.integers(0, number, n_rows),
            "channel": rng.choice(["web", "app", "phone"][:number], n_rows),
            "rating": rng.integers(1, 6, n_rows) if number > 1 else np.nan,
            "size": rng.integers(0, 9, n_rows),
        }
    )


def grown(layer, rows):
    return layer.grown(open_table(rows, like=layer.schema, grow=True), Plan.of())


def reader(table, schema, asked=None):
    def read(names):
        (asked if asked is not None else []).extend(names)
        return open_table(table, like=schema.select(names))

    return read


def names_read(layer, nodes):
    return {
        layer.schema.columns[column].name for column in np.unique(layer.node_columns(nodes)) if column >= 0
    }


@pytest.mark.parametrize("kind", ["mixed", "pairs"])
def test_growth_gives_nodes_to_new_values_and_keeps_the_old_bits(kind):
    old = fitted(month(1), 1000, kind)
    new, both = grown(old, month(2)), pd.concat([month(1), month(2)])
    added, bits = range(old.n_nodes, new.n_nodes), new.transform(both).bits()
    np.testing.assert_array_equal(bits[:, : old.n_nodes], old.transform(both).bits())
    assert not bits[:300, old.n_nodes :][:, ~new.nodes_reading(["rating"])[old.n_nodes :]].any()
    assert bits[:, old.n_nodes :].any(axis=0).all()
    expected = {"day", "price", "promotion"} | ({"shop", "channel", "rating"} if kind == "mixed" else set())
    assert expected <= names_read(new, added) <= set(both.columns) - {"size"}
    if kind == "mixed":
        assert {"shop == 'east'", "month(day) > 1.5", "promotion > 0.5"} <= {
            rule_of(new, n).text for n in added
        }
    assert new.identity == old.identity
    assert grown(new, month(2)) is new
    copy = Layer.from_record(*new.to_record())
    np.testing.assert_array_equal(copy.transform(both).bits(), bits)


def test_daily_batches_add_few_nodes_and_still_tell_the_months_apart():
    def days(numbers):
        return pd.DataFrame({"day": pd.Timestamp(2020, 1, 1) + pd.to_timedelta(np.repeat(numbers, 5), "D")})

    layer = first = fitted(days(np.arange(400)))
    for day in range(400, 520):
        layer = grown(layer, days([day]))
    assert len(layer.groups) <= 6
    assert layer.n_nodes - first.n_nodes < 100
    later = layer.transform(days([399, 430, 460, 490, 519]), nodes=range(first.n_nodes, layer.n_nodes))
    assert len(np.unique(later.words(), axis=0)) == 5


def test_rows_like_the_old_ones_add_no_node():
    layer = fitted(rich_table(2000))
    assert grown(layer, rich_table(500, seed=1)) is layer


@pytest.mark.parametrize("kind", ["mixed", "pairs"])
def test_added_columns_get_their_own_nodes_and_pairs_with_a_few_old_ones(kind):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 31))).add_prefix("x")
    old, asked = fitted(table.iloc[:, :30], 1000, kind), []
    schema = old.schema.joined(open_table(table[["x30"]], rules=rules_for(kind)).schema)
    new = old.added(schema, reader(table, schema, asked), Plan.of())
    added, bits = range(old.n_nodes, new.n_nodes), new.transform(table).bits()
    np.testing.assert_array_equal(bits[:, : old.n_nodes], old.transform(table).bits())
    np.testing.assert_array_equal(np.flatnonzero(new.nodes_reading(["x30"])), added)
    assert asked == ["x30"]
    read = [*names_read(new, added)]
    assert len(read) == 9
    np.testing.assert_array_equal(Layer.from_record(*new.to_record()).transform(table).bits(), bits)
    np.testing.assert_array_equal(new.transform(table[read], nodes=added).bits(), bits[:, old.n_nodes :])
    assert len(new.prefix(old.n_nodes).schema.columns) == 30

    wide = new.widened(new.n_nodes + 3000, reader(table, schema), Plan.of())
    np.testing.assert_array_equal(wide.transform(table).bits()[:, : new.n_nodes], bits)
    assert names_read(wide, range(new.n_nodes, wide.n_nodes)) == set(table.columns)


def test_columns_of_every_type_can_be_added_to_a_layer_that_has_grown():
    table = pd.concat([month(1), month(2)], ignore_index=True)
    old, extra = grown(fitted(month(1)), month(2)), rich_table(600).drop(columns="size")
    schema, table = old.schema.joined(open_table(extra, rules=FULL).schema), table.join(extra)
    new = old.added(schema, reader(table, schema), Plan.of())
    copy, bits = Layer.from_record(*new.to_record()), new.transform(table).bits()
    np.testing.assert_array_equal(bits[:, : old.n_nodes], old.transform(table).bits())
    np.testing.assert_array_equal(copy.transform(table).bits(), bits)
    assert names_read(new, range(old.n_nodes, new.n_nodes)) >= set(extra.columns) - {"constant", "empty"}
    assert len(np.unique(copy.encode(copy.typical_rows(16)), axis=0)) == 16


def test_layers_agree_on_the_groups_that_they_share():
    first = fitted(month(1), 1024)
    one, other, wide = grown(first, month(2)), grown(first, month(3)), fitted(month(1), 4096)
    assert one.agrees_with(other, range(1024))
    assert first.agrees_with(wide)
    assert one.prefix(1030).agrees_with(one)
    assert not one.agrees_with(other, np.array([3, 1024]))
    assert not one.agrees_with(wide)
    assert not wide.agrees_with(first)
    assert not first.agrees_with(fitted(month(1), 1024, random_state=1))


@pytest.mark.parametrize("kind", ["mixed", "pairs", "dense"])
def test_a_widened_layer_is_the_one_that_was_fitted_wide(kind):
    table, narrow = mixed_table(), fitted(mixed_table(), 100, kind)
    wide = narrow.widened(9000, reader(table, narrow.schema), Plan.of())
    np.testing.assert_array_equal(
        wide.transform(table).words(), fitted(table, 9000, kind).transform(table).words()
    )


def test_a_dense_layer_neither_grows_nor_takes_columns_nor_widens_on_other_rows():
    layer = fitted(month(1), 64, "dense")
    assert grown(layer, month(2)) is layer
    with pytest.raises(BitstoreError, match="cannot take new ones"):
        layer.added(layer.schema, reader(month(1), layer.schema), Plan.of())
    with pytest.raises(LayerMismatchError, match="rows that it was fitted on"):
        layer.widened(128, reader(month(1)[::-1], layer.schema), Plan.of())
