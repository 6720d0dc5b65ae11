"""Printed rules are run as Python on the raw rows, and compared with the bits and the predictions."""

import re

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import BitstoreError, RandomLayer, make_model
from bitstore.learners.registry import MODELS


def table(n_rows, seed, jobs="abcdefg"):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "job": rng.choice([*jobs, "it's"], n_rows),
            "age": rng.integers(18, 25, n_rows).astype(float),
            "hours per week": rng.integers(-2, 3, n_rows) * 2.5,
            "city": rng.choice(["Oslo", "Lima", "Pune", "Kyiv", "Graz"], n_rows),
            "amount": 1e9 + rng.integers(0, 500, n_rows) / 100,
            "dose": rng.lognormal(-20, 1, n_rows),
            "class": rng.choice(["x", "z"], n_rows),
            "joined": pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(0, 9, n_rows) * 36, "h"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.08)


def days(when, origin):
    return (pd.Timestamp(when) - pd.Timestamp(origin)) / pd.Timedelta(days=1)


def evaluate(line, frame):
    """The truth of a printed line on each row, by the conventions that the manual gives."""
    text, _, remark = line.partition("  # ")

    def python(code):
        return re.sub("`(.+?)`", lambda name: "_" + name[1].encode().hex(), code)

    stand_ins = eval(f"dict({python(remark.partition('if empty: ')[2])})")
    code = compile(re.sub(r"'\d{4}-\d\d-[^']+'", r"time(\g<0>)", python(text)), "rule", "eval")
    columns = {python(f"`{c}`") if f"`{c}`" in text else c: c for c in frame.columns}
    used = {name: frame[columns[name]].tolist() for name in code.co_names if name in columns}
    truths = []
    for row in range(len(frame)):
        names = {"days": days, "time": pd.Timestamp, "empty": lambda value: value == ""}
        for name, values in used.items():
            value = stand_ins.get(name, "") if pd.isna(values[row]) else values[row]
            names[name] = pd.Timestamp(value) if name in stand_ins and isinstance(value, str) else value
        truths.append(eval(code, names))
    return np.array(truths, bool)


@pytest.fixture(scope="module")
def frame():
    return table(240, 0)


@pytest.fixture(scope="module")
def bits(frame):
    return RandomLayer(400, "pairs").fit_transform(frame)


def test_every_printed_rule_gives_its_nodes_bits(frame, bits):
    rows = pd.concat([frame[:100], table(40, 1, jobs=["new", "a"])], ignore_index=True)
    expected = bits.layer.transform(rows).bits()
    printed = [str(rule) for rule in bitstore.rules(bits.layer, range(400))]
    for node, line in enumerate(printed):
        # Only `dose` has more digits than float32, so only it can round across a threshold.
        wrong = rows[evaluate(line, rows) != expected[:, node]]
        below, above = (evaluate(line, wrong.assign(dose=wrong.dose + nudge)) for nudge in (-1e-14, 1e-14))
        assert (below != above).all(), line
    for form in (
        r"^age [<>] [\d.]+  #",
        r"age - \d+ [<>] \S+ \* \(",
        r"days\(joined",
        " or ",
        r"\) > \{",
        "not in",
    ):
        assert any(re.search(form, line) for line in printed), form


@pytest.mark.parametrize("kind", ["mixed", "pairs"])
def test_a_number_of_two_values_reads_as_cases(frame, kind):
    rng = np.random.default_rng(0)
    rows = frame[["age", "city"]].assign(sex=rng.integers(1, 3, 240), owns=rng.choice([0, 2.5, np.nan], 240))
    X = RandomLayer(1024, kind).fit_transform(rows)
    columns = X.layer.node_columns()
    pairs = np.flatnonzero((columns.min(axis=1) >= 0) & (columns.max(axis=1) >= 2))[:120]
    printed = [str(rule) for rule in bitstore.rules(X.layer, pairs)]
    for bits, line in zip(X[:, pairs].bits().T, printed, strict=True):
        assert "*" not in line and ".get" not in line
        assert np.array_equal(evaluate(line, rows), bits), line
    assert any(
        re.match(r"\(sex == 1 and age . \S+\) or \(sex == 2 and age . \S+\)  #", line) for line in printed
    )
    assert any("empty(owns)" in line for line in printed)


def test_printed_rules_give_the_bits_of_real_tables(shared_data):
    wrong = total = 0
    for path in sorted((shared_data / "cohort").glob("*.csv.gz")):
        rows = pd.read_csv(path, keep_default_na=False, na_values=[""], nrows=150).drop(columns="target")
        X = RandomLayer(64, "pairs").fit_transform(rows)
        for name in (column.name for column in X.layer.schema.columns if column.kind == "boolean"):
            spelled = rows[name].map(
                lambda cell: str(str(cell).lower()[0] in "ty").lower(), na_action="ignore"
            )
            rows[name] = spelled
        printed = np.transpose([evaluate(str(rule), rows) for rule in bitstore.rules(X.layer, range(64))])
        wrong, total = wrong + (printed != X.bits()).sum(), total + printed.size
    print(f"{wrong} of {total:,} bits differ")
    assert wrong < 1e-4 * total


def run_tree(text, frame):
    """The leaf's line that each row reaches."""
    lines, reached = text.split("\n"), np.full(len(frame), None)
    masks = {0: np.ones(len(frame), bool)}
    for line in lines:
        level, code = (len(line) - len(line.lstrip())) // 4, line.strip()
        if code.startswith("if "):
            truth = evaluate(code[3:].replace(":  # ", "  # "), frame)
            masks[level + 1], masks[level, "else"] = masks[level] & truth, masks[level] & ~truth
        elif code == "else:":
            masks[level + 1] = masks[level, "else"]
        else:
            reached[masks[level]] = eval(code)
    return reached


def test_a_printed_tree_predicts_as_the_model(frame, bits):
    y = np.where((frame.age > 21) ^ frame.job.isin(["a", "b"]), "yes", "no")
    model = make_model("tree", "classification", max_depth=4).fit(bits[:, 70:], y)
    assert np.array_equal(run_tree(bitstore.tree_rules(model), frame), model.predict(bits))
    top = bitstore.tree_rules(model, depth=1).split("\n")
    assert len(top) == 4 and "deeper tests" in top[1] + top[3]
    heaviest = model.to_model().predictor.node_weights(len(model.nodes_)).argmax()
    assert f"node {model.nodes_[heaviest]}" in top[0]


def number_of(frame):
    return frame.age.fillna(0) + frame["hours per week"].fillna(0)


def skip_without_its_library(name):
    if library := MODELS[name].requires:
        pytest.importorskip(library)


@pytest.mark.parametrize("name", ["forest", "gbrt", "xgboost"])
def test_the_printed_trees_of_an_ensemble_add_up(frame, bits, name):
    skip_without_its_library(name)
    model = make_model(name, "regression", n_estimators=2, max_depth=2).fit(bits, number_of(frame))
    texts = [bitstore.tree_rules(model, tree) for tree in (0, 1)]
    total = sum(run_tree(text, frame).astype(float) for text in texts)
    assert ("added to" in texts[0]) == (name != "forest")
    expected = total / 2 if name == "forest" else total + number_of(frame).mean()
    assert np.allclose(model.predict(bits), expected, atol=1e-3)


def test_the_printed_trees_of_a_booster_add_up(frame, bits):
    model = bitstore.BoostRegressor(max_iter=3, early_stopping=False).fit(bits[:, 70:], number_of(frame))
    total = sum(run_tree(bitstore.tree_rules(model, tree), frame).astype(float) for tree in range(3))
    assert total.std() > 0.1 and np.ptp(model.predict(bits) - total) < 1e-3


def test_trees_on_words_or_dense_nodes_name_those(frame, bits):
    y = frame.age > 21
    assert re.match(
        r"if word_\d+ > 0\.\d+:  # nodes",
        bitstore.tree_rules(make_model("tree", "classification", encoding="words8").fit(bits, y)),
    )
    dense = make_model("tree", "classification").fit(RandomLayer(64, "dense").fit_transform(frame), y)
    assert re.match(r"if node_\d+:", bitstore.tree_rules(dense))
    with pytest.raises(BitstoreError, match="weighs every column"):
        bitstore.rules(dense, [0])


@pytest.mark.parametrize("name", ["liblinear", "ridge", "mlp", "lmnn", "xgboost"])
def test_the_heaviest_node_reads_the_deciding_column(frame, bits, name):
    skip_without_its_library(name)
    model = make_model(name, "classification").fit(bits, frame.city == "Oslo")
    assert "city" in bitstore.explain(model, top=1, repeats=1, max_rows=2)["rules"][0]["text"]


def test_what_does_not_exist_is_refused(frame, bits):
    model = make_model("tree", "classification").fit(bits, frame.age > 21)
    with pytest.raises(BitstoreError, match="nodes 0 to 399"):
        bitstore.rules(model, [400])
    with pytest.raises(BitstoreError, match="trees 0 to 0"):
        bitstore.tree_rules(model, 1)
    with pytest.raises(BitstoreError, match="no trees"):
        bitstore.tree_rules(bitstore.KNeighborsClassifier().fit(bits, frame.age > 21))
