import json

import numpy as np
import pytest

from bitstore import BitstoreError, Layer
from bitstore.runtime import Plan
from tests.layer.samples import fitted, rich_table
from tests.layer.test_growth import grown, month, names_read, reader


def bits(layer, table):
    return np.unpackbits(layer.transform(table).words().view(np.uint8), 1, layer.n_nodes, "little")


def reloaded(layer):
    record, arrays = layer.to_record()
    return Layer.from_record(json.loads(json.dumps(record)), arrays)


@pytest.mark.parametrize("names", [["city"], ["review", "seen"], ["embedding", "job", "term", "tags"]])
def test_the_other_nodes_give_the_same_bits_without_the_columns(names):
    whole, rows = fitted(rich_table()), rich_table(60, 1)
    layer, kept = whole.without(names)
    assert np.array_equal(kept, np.flatnonzero(~whole.nodes_reading(names)))
    assert np.array_equal(bits(reloaded(layer), rows.drop(columns=names)), bits(whole, rows)[:, kept])
    assert layer.kind == "mixed" and reloaded(layer).former == (whole.identity,)
    assert ("city" in names) != ('"c17"' in json.dumps(layer.to_record()[0]))


@pytest.mark.parametrize("kind", ["mixed", "pairs"])
def test_a_layer_that_lost_a_column_still_grows_widens_and_takes_it_again(kind):
    whole, rows = grown(fitted(month(1), 1000, kind), month(2)), month(3)
    narrow, kept = whole.without(["price"])
    layer = grown(narrow, rows)
    layer = layer.widened(layer.n_nodes + 100, reader(rows, layer.schema), Plan.of())
    schema = layer.schema.joined(whole.schema.select(["price"]))
    layer = reloaded(layer.added(schema, reader(rows, schema), Plan.of()))
    assert {"price", "size"} <= names_read(layer, range(len(kept), layer.n_nodes))
    assert np.array_equal(bits(layer, rows)[:, : len(kept)], bits(whole, rows)[:, kept])


def test_a_dense_layer_cannot_lose_a_column():
    with pytest.raises(BitstoreError, match="cannot lose one"):
        fitted(month(1), 64, "dense").without(["price"])
