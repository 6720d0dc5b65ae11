import re
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given, settings, strategies as st

import bitstore
from bitstore import BitstoreError, Layer, RandomLayer
from bitstore.layer.encoders.text import Fragments, Words
from bitstore.layer.mixed import COMPARISON
from bitstore.layer.rules import rule_of
from bitstore.tables import open_table
from tests.layer import mixed_oracle
from tests.layer.samples import WORDS, fitted, rich_table
from tests.samples import mixed_table


@pytest.fixture(scope="module")
def table():
    return rich_table()


@pytest.fixture(scope="module")
def layer(table):
    return fitted(table)


@pytest.fixture(scope="module")
def new_rows():
    rows = rich_table(60, seed=1)
    rows.loc[0, ["colour", "size", "count", "job", "city"]] = ["purple", 1e300, np.nan, "Chief Pilot", "c999"]
    return rows


def distances(bits):
    """The mean Hamming distance between two rows that each node adds."""
    return 2 * bits.mean(axis=0) * (1 - bits.mean(axis=0))


def test_every_type_of_column_gets_its_features(layer):
    read = np.unique(layer.node_features())
    found = {
        (layer.schema.columns[f.column].name, f.kind) for f in (layer.features[at] for at in read[read >= 0])
    }
    assert found >= {
        *(("seen", kind) for kind in ("seconds", "month", "day", "weekday", "hour")),
        *(("size", "number"), ("colour", "levels"), ("flag", "levels"), ("city", "levels")),
        *(
            ("job", "levels"),
            ("job", "words"),
            ("job", "fragments"),
            ("review", "words"),
            ("review", "length"),
        ),
        *(("tags", "items"), ("embedding", "vector"), ("term", "number"), ("term", "levels")),
    }
    assert not layer.nodes_reading(["constant", "empty"]).any()


def test_bits_equal_the_oracle_within_and_past_the_default_width(table, layer, new_rows):
    wide = fitted(table, layer.n_nodes + 1500)
    expected = mixed_oracle.mixed_bits(wide, new_rows, range(wide.n_nodes))
    np.testing.assert_array_equal(wide.transform(new_rows).bits(), expected)
    np.testing.assert_array_equal(layer.transform(new_rows).bits(), expected[:, : layer.n_nodes])


@settings(max_examples=10)
@given(st.integers(2, 150), st.sampled_from([1, 63, 64, 65, 300]), st.integers(0, 2**64 - 1))
def test_bits_of_small_tables_equal_the_oracle(n_rows, n_nodes, seed):
    layer, rows = fitted(mixed_table(n_rows, seed % 7), n_nodes, random_state=seed), mixed_table(70, seed=8)
    np.testing.assert_array_equal(
        layer.transform(rows).bits(), mixed_oracle.mixed_bits(layer, rows, range(n_nodes))
    )


def holds(rule, rows, layer):
    """The truth of a printed rule on each row, by the conventions of the manual."""
    moments = rows["seen"].dt
    columns = {name: rows[name].fillna("").tolist() for name in ("colour", "city", "job")}
    columns |= {name: rows[name].tolist() for name in ("size", "stamp", "count", "embedding")}
    columns |= {
        f"{part}(seen)": getattr(moments, part.replace("weekday", "day_of_week")).tolist()
        for part in ("month", "day", "weekday")
    }
    columns["hour(seen)"] = (moments.hour + moments.minute / 60).tolist()
    columns["seen"] = rows["seen"].tolist()
    columns["flag"] = [str(cell).lower() for cell in rows["flag"]]
    columns["term"] = pd.to_numeric(rows["term"], errors="coerce").tolist()
    columns["word(term)"] = ["" if cell.isdigit() else cell for cell in rows["term"]]
    columns["fragments(job)"] = [mixed_oracle.fragments(cell) for cell in rows["job"]]
    if re.fullmatch(r".* in (job|review|tags)", rule.text):
        name = rule.text.split()[-1]
        columns[name] = [
            (mixed_oracle.items if name == "tags" else mixed_oracle.words)(c) for c in rows[name]
        ]
    for name in re.findall(r"length\((\w+)\)", rule.text):
        columns[f"length({name})"] = [len(cell) if hasattr(cell, "__len__") else 0 for cell in rows[name]]
    for name in re.findall(r"count\((\w+)\)", rule.text):
        counts = rich_table()[name].fillna("").value_counts()
        columns[f"count({name})"] = [counts.get(cell, 1) for cell in rows[name].fillna("")]

    def python(text):
        text = re.sub(r"(month|day|weekday|hour|word|fragments|length|count)\((\w+)\)", r"\1_\2", text)
        return re.sub(r"'\d{4}-\d\d-[^']+'", r"time(\g<0>)", text)

    vector = [feature.kind for feature in layer.features].index("vector")
    functions = {
        "time": pd.Timestamp,
        "empty": pd.isna,
        "days": lambda when, origin: (when - origin) / pd.Timedelta(days=1),
        "dot": lambda cell, weights: 0 if cell is None else np.dot(cell, weights),
        "direction": cache(lambda index: mixed_oracle.direction(layer.seed, vector, index, 24)),
    }
    stand_ins = {python(name): eval(python(value), functions) for name, value in rule.empty.items()}
    code = compile(python(rule.text), "rule", "eval")
    used = {python(name): cells for name, cells in columns.items() if python(name) in code.co_names}
    return [
        eval(
            code,
            functions
            | {n: stand_ins[n] if n in stand_ins and pd.isna(c[row]) else c[row] for n, c in used.items()},
        )
        for row in range(len(rows))
    ]


def test_the_printed_rules_of_every_feature_and_of_pairs_give_their_bits(layer, new_rows):
    rows, features = new_rows.iloc[1:].reset_index(drop=True), layer.node_features()
    bits, is_pair = layer.transform(rows).bits(), features[:, 1] >= 0
    own = [np.flatnonzero((features[:, 0] == feature) & ~is_pair) for feature in range(len(layer.features))]
    nodes = [*(node for some in own for node in (*some[:3], *some[-2:])), *np.flatnonzero(is_pair)[:80]]
    for node in nodes:
        rule = rule_of(layer, int(node))
        assert holds(rule, rows, layer) == bits[:, node].astype(bool).tolist(), str(rule)


def test_rules_read_as_people_write_them(layer):
    alone = layer.nodes_reading(["seen", "review", "colour"]) & (layer.node_features()[:, 1] < 0)
    texts = {rule_of(layer, int(node)).text for node in np.flatnonzero(alone)}
    assert texts >= {"weekday(seen) > 4.5", "'refund' in review", "'москва' in review", "colour == 'red'"}


def test_any_nodes_can_be_encoded_from_the_columns_that_they_read(table, layer):
    bits = layer.transform(table).bits()
    nodes = np.random.default_rng(0).permutation(
        np.flatnonzero(~layer.nodes_reading(["size", "review", "seen"]))
    )
    nodes = np.append(nodes[:700], nodes[:5])
    narrow = table.drop(columns=["size", "review", "seen"])
    np.testing.assert_array_equal(layer.transform(narrow, nodes=nodes).bits(), bits[:, nodes])
    np.testing.assert_array_equal(layer.transform(table, nodes=range(70, 333)).bits(), bits[:, 70:333])
    with pytest.raises(BitstoreError, match="no node"):
        layer.transform(table, nodes=np.array([layer.n_nodes]))


@pytest.mark.parametrize("kind", ["mixed", "pairs"])
def test_a_node_changes_with_no_column_but_those_that_it_names(table, layer, kind):
    table = table if kind == "mixed" else mixed_table()
    layer = layer if kind == "mixed" else fitted(table, 500, kind)
    bits = layer.transform(table).bits()
    for name in table.columns.drop(["constant", "empty"]):
        changed = (layer.transform(table.assign(**{name: table[name][::-1].array})).bits() != bits).any(
            axis=0
        )
        reads = layer.nodes_reading([name])
        assert not changed[~reads].any()
        assert changed[reads].mean() > 0.5


def test_a_dense_layer_says_why_its_nodes_name_no_columns():
    with pytest.raises(BitstoreError, match="weighs every column"):
        fitted(mixed_table(), 64, "dense").node_columns()


def test_bits_of_every_type_do_not_depend_on_blocks_and_survive_a_record(table, layer):
    copy, words = Layer.from_record(*layer.to_record()), layer.transform(table).words()
    blocks = open_table(table, like=copy.schema).blocks(37)
    np.testing.assert_array_equal(np.vstack([copy.encode(block) for block in blocks]), words)


def test_a_short_prefix_covers_every_column(layer):
    assert set(np.unique(layer.prefix(128).node_columns())) >= set(np.unique(layer.node_columns()))


@pytest.mark.parametrize("n_nodes", [500, None, 20_000])
def test_no_column_drowns_the_others(table, n_nodes):
    letters = str.maketrans("0123456789", "aeioubdklm")
    long = [
        " ".join(f"w{n}".translate(letters) for n in np.random.default_rng(row).zipf(1.2, 250) % 999)
        for row in range(400)
    ]
    table = table.assign(review=long)
    layer = fitted(table, n_nodes)
    columns, added = layer.node_columns(), distances(layer.transform(table).bits())
    shares = np.zeros(len(layer.schema.columns) + 1)
    np.add.at(shares, columns, (added / (columns >= 0).sum(axis=1) / added.sum())[:, None])
    shares = dict(zip((column.name for column in layer.schema.columns), shares, strict=False))
    assert max(shares.values()) < 0.25
    assert shares["flag"] > shares["size"] / 2


def test_the_default_width_follows_the_table():
    rng = np.random.default_rng(0)
    widths = [fitted(rng.normal(size=(300, n_columns))).n_nodes for n_columns in (2, 20, 1500)]
    assert widths[0] <= 1024 < widths[1] <= 6144 < 12_000 < widths[2]


def test_a_float32_copy_has_the_same_bits_and_no_row_lies_on_a_threshold():
    rng = np.random.default_rng(0)
    few = {"dose": rng.choice([0.1, 0.2, 0.3, 0.7], 3000), "rate": rng.choice([1.1, 2.2, 3.3], 3000)}
    table = pd.DataFrame(few | {"height": rng.normal(170, 9, 3000), "cost": rng.lognormal(0, 3, 3000)})
    layer = fitted(table)
    np.testing.assert_array_equal(
        layer.transform(table.astype("float32")).words(), layer.transform(table).words()
    )
    layer = fitted(table := pd.DataFrame(few))
    np.testing.assert_array_equal(*(layer.transform(table + nudge).words() for nudge in (-1e-6, 1e-6)))


def test_every_level_has_bits_of_its_own():
    codes = np.random.default_rng(0).zipf(1.3, 20_000) % 5000
    table = pd.DataFrame({"shop": pd.Categorical([f"s{code}" for code in codes]), "x": codes % 2})
    layer = fitted(table)
    levels = [feature.kind for feature in layer.features].index("levels")
    nodes = np.flatnonzero((layer.node_features() == [levels, -1]).all(axis=1))
    assert len(np.unique(layer.transform(table, nodes=nodes).words(), axis=0)) == len(np.unique(codes))


def test_whole_numbers_get_bits_of_a_hash_if_they_are_codes_and_not_if_they_are_amounts():
    rng = np.random.default_rng(0)
    products = rng.permutation(10**5)[rng.zipf(1.2, 9000) % 600].astype(float)
    table = pd.DataFrame({"product": products, "amount": rng.poisson(9000, 9000)}).mask(
        rng.random((9000, 2)) < 0.1
    )
    layer = fitted(table)
    [feature] = [at for at, feature in enumerate(layer.features) if feature.kind == "hash"]
    nodes = np.flatnonzero(layer.node_features()[:, 0] == feature)
    assert rule_of(layer, int(nodes[1])).text == "hash(product) >> 1 & 1"
    assert len(np.unique(layer.transform(table, nodes=nodes).words())) == table["product"].nunique(
        dropna=False
    )
    for some in (nodes, nodes[::-3]):
        expected = mixed_oracle.mixed_bits(layer, table[:200], some.tolist())
        np.testing.assert_array_equal(layer.transform(table[:200], nodes=some).bits(), expected)


def test_like_columns_are_compared_in_their_own_units():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(0, 900, 500), "D")
    table = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(rng.integers(0, 9, 500), "D")})
    table = table.assign(
        a=rng.integers(1, 14, 500), b=rng.integers(1, 14, 500), price=rng.normal(900, 99, 500)
    )
    table = table.mask(rng.random(table.shape) < 0.03)
    layer = fitted(table)
    nodes = np.flatnonzero(layer.groups[0].owners == COMPARISON)
    bits = layer.transform(table, nodes=nodes).bits()
    np.testing.assert_array_equal(bits, mixed_oracle.mixed_bits(layer, table, nodes.tolist()))
    found = {rule_of(layer, int(node)).text: own for node, own in zip(nodes, bits.T, strict=True)}
    assert not any("price" in text for text in found)
    whole = table.notna().all(axis=1)
    for text, truth in {
        "a - b > 0.5": table.a > table.b,
        "a - b > -0.5": table.a >= table.b,
        "days(start, end) > -3.5": (table.end - table.start).dt.days <= 3,
    }.items():
        np.testing.assert_array_equal(found[text][whole], truth[whole])
    copy = Layer.from_record(*layer.to_record())
    np.testing.assert_array_equal(copy.transform(table, nodes=nodes).bits(), bits)


def test_a_common_far_value_has_a_cut_and_leaves_the_others_their_pairs():
    table = np.random.default_rng(0).normal(size=(300, 2))
    table[100:, 0], table[200:, 1] = np.finfo(float).min, np.finfo(float).max
    layer = fitted(table)
    bits, features = layer.transform(table).bits(), layer.node_features()
    assert (bits[:100, features[:, 1] >= 0].std(axis=0) > 0).mean() > 0.95
    assert ((table[:, 1] > 1e300) == bits.T).all(axis=1).any()


@pytest.mark.parametrize("size", [2, 256, 257, 768])
def test_any_nodes_of_a_vector_equal_the_oracle(size):
    rng = np.random.default_rng(size)
    # Tenths give many projections near 0, where only the same roundings give the same sign.
    table = pd.DataFrame({"embedding": [*(rng.integers(-2, 3, (34, size)) / 10).tolist(), None]})
    layer, nodes = fitted(table, 10**6), np.append(rng.permutation(2100), 10**6 - 1)
    expected = mixed_oracle.mixed_bits(layer, table, nodes.tolist())
    np.testing.assert_array_equal(layer.transform(table, nodes=nodes).bits(), expected)


def test_the_directions_of_a_vector_are_at_right_angles():
    directions = np.array([mixed_oracle.direction(0, 0, index, 256) for index in range(256, 264)])
    np.testing.assert_array_equal(directions @ directions.T, 256**3 * np.eye(8))
    table = pd.DataFrame({"embedding": np.eye(256).tolist()})
    np.testing.assert_array_equal(fitted(table).transform(table).bits()[:, 256:264], directions.T > 0)


@pytest.mark.parametrize("size", [2, 32, 384])
def test_hamming_distance_between_vectors_follows_their_angle(size):
    vectors = np.random.default_rng(0).normal(size=(60, size))
    vectors[1] = 1000 * vectors[0]
    table = pd.DataFrame({"embedding": vectors.tolist()})
    bits, unit = (
        fitted(table).transform(table).bits(),
        vectors / np.linalg.norm(vectors, axis=1, keepdims=True),
    )
    angles = np.arccos((unit @ unit[0]).clip(-1, 1)) / np.pi
    np.testing.assert_allclose((bits != bits[0]).mean(axis=1), angles, atol=0.03)


@settings(max_examples=25)
@given(
    st.lists(st.none() | st.text() | st.lists(st.sampled_from([*WORDS, " ", "。"])).map("".join), min_size=1)
)
def test_any_text_splits_as_the_oracle_does(texts):
    for kind, oracle in ((Words, mixed_oracle.words), (Fragments, mixed_oracle.fragments)):
        split = kind.split(pa.array(["skipped", *texts], pa.string())[1:])
        found = [{*map(split.text, range(*ends))} for ends in zip([0, *split.ends], split.ends, strict=False)]
        assert found == [oracle(text) for text in texts]


def test_typical_rows_are_like_the_table_in_each_column(table, layer):
    rows = layer.typical_rows(64)
    sizes = rows.numbers[:, layer.schema.number_index["size"]]
    assert np.nanmedian(sizes) == pytest.approx(table["size"].median(), abs=0.1)
    assert np.isnan(sizes).mean() == pytest.approx(table["size"].isna().mean(), abs=0.02)
    real, made_up = (
        layer.transform(table).bits(),
        np.unpackbits(layer.encode(rows).view(np.uint8), 1, bitorder="little"),
    )
    for name in ("size", "colour", "seen", "job", "review", "tags", "embedding"):
        own = layer.nodes_reading([name])
        assert distances(made_up[:, own]).sum() == pytest.approx(distances(real[:, own]).sum(), rel=0.25), (
            name
        )


def test_fitting_and_encoding_at_once_gives_the_same_bits(table, layer):
    np.testing.assert_array_equal(RandomLayer().fit_transform(table).words(), layer.transform(table).words())


def test_a_rare_column_of_a_vast_table_gets_few_cuts_and_one_tells_it_from_zero():
    table = scipy.sparse.random_array((1000, 2100), density=0.004, rng=0, format="csr")
    layer = fitted(table)
    assert layer.n_nodes < 4 * 2100
    alone = layer.node_columns()
    for column in range(5):
        bits = layer.transform(table, nodes=np.flatnonzero((alone == [column, -1]).all(axis=1))).bits()
        np.testing.assert_array_equal(bits.any(axis=1), table[:, [column]].toarray().ravel() > 0)


@pytest.mark.parametrize(("centre", "spread"), [(40.7, 0.03), (-122.3, 0.01), (101325, 5), (1.7e9, 1e5)])
def test_a_float32_copy_of_a_column_far_from_zero_has_the_same_bits(centre, spread):
    table = pd.DataFrame(np.random.default_rng(0).normal(centre, spread, (500, 2)), columns=["a", "b"])
    layer = bitstore.RandomLayer().fit(table).layer_
    bits = layer.transform(table)
    np.testing.assert_array_equal(layer.transform(table.astype("float32")).words(), bits.words())
    assert len(np.unique(bits.words(), axis=0)) > 0.99 * len(table)


@pytest.mark.parametrize("factor", [2.0**-200, 2.0**-140, 2.0**125, 2.0**300])
def test_vectors_of_any_magnitude_keep_their_direction_and_their_values(factor, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(40, 12))
    usual, extreme = (pd.DataFrame({"v": [*rows, None]}) for rows in (vectors, vectors * factor))
    store, plain = (bitstore.build(t, tmp_path / str(i), nodes=256) for i, t in enumerate((extreme, usual)))
    np.testing.assert_array_equal(store.bits.words(), plain.bits.words())
    np.testing.assert_array_equal(plain.layer.transform(extreme).words(), plain.bits.words())
    np.testing.assert_array_equal(np.stack(store.table()["v"][:40]), vectors * factor)
    with pytest.raises(bitstore.TableError, match="too small or too large for float32"):
        bitstore.append(plain.location, extreme)


def test_a_text_of_megabytes_has_the_terms_at_the_borders_of_its_pieces():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(["red", "green", "blue", "grey", "pink", "tan"], 9)) for _ in range(300)]
    layer = bitstore.RandomLayer().fit(pd.DataFrame({"text": texts})).layer_
    nodes = np.flatnonzero([layer.features[at].kind == "words" for at in layer.node_features()[:, 0]])
    long = [f"tan {'z ' * (2**19 - shift)}red green {'z ' * 2**19}blue" for shift in range(2, 6)]
    bits = layer.transform(
        pd.DataFrame({"text": ["tan z red green z blue", *long, None]}), nodes=nodes
    ).bits()
    assert bits[0].any() and (bits[1:-1] == bits[0]).all() and not bits[-1].any()
