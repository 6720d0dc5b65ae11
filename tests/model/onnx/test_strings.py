"""The graph's reading of strings, against the code that reads tables."""

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest

from bitstore.layer.encoders.text import Fragments, Words
from bitstore.model.onnx.graph import Graph
from bitstore.model.onnx.levels import UNDECIDED, read_codes
from bitstore.model.onnx.text import Texts
from bitstore.schema import FORMAT_1, FULL, MISSING, UNSEEN, Column
from bitstore.tables.cells.levels import Coder, hidden

LEVELS = {
    "words": [
        "Pro",
        "Free",
        "New York",
        "São Paulo",
        "Straße",
        "A",
        "a",
        "A+",
        "Москва",
        "東京",
        "None",
        "a_b",
    ],
    "units": ["mW", "MW", "Co", "5 kW motor", "Mb", "iPad mini", "AA", "Aa", "No", "x.", "'q'", "ΟΔΟΣ"],
    "codes": ["0", "1", "01", "007", "1200", "-30", "3.1", "3.10", "2.5", "12345678901234567", "20000000000"],
    "truth": ["false", "true"],
    "bits": ["0", "1"],
    "empty": [],
}
STRANGERS = [
    "",
    " ",
    "?",
    " ? ",
    "NA",
    "n/a",
    "#N/A",
    "null",
    "YES",
    "f",
    "other",
    "Ω",
    "x" * 130,
    "1e3",
    "1,5",
]
RESPELLINGS = [
    *(str, str.lower, str.upper, str.title, str.swapcase, str.casefold),
    *(form.format for form in (" {}", "{}\t ", "\xa0{}", "{}.", "'{}'", "{}0", "{}.0", "0{}", "+{}", "-{}")),
    *("{}e0".format, "{}\u0301".format, "{} {{}}".format),
    lambda text: text.replace(" ", "_"),
    lambda text: text.replace(" ", "\xa0"),
    lambda text: text.replace(".", ","),
    lambda text: " ".join(text),
    lambda text: text[:-1],
    lambda text: text[:1].swapcase() + text[1:],
    lambda text: "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text),
]


def run(write, cells):
    graph = Graph()
    outputs = write(graph.input("cells", object, cells.shape[1], ""))
    model = graph.finish({f"out{at}": (tensor, None) for at, tensor in enumerate(outputs)})
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"cells": cells})


def columns_of(hides):
    return [
        Column(
            name,
            "boolean" if name == "truth" else "category",
            tuple(
                hidden(text) if hides and at % 2 == hides % 2 and len(own) > 2 else text
                for at, text in enumerate(own)
            ),
            null_means=("",) if name == "units" else (),
        )
        for name, own in LEVELS.items()
    ]


def codes_of(texts, columns, rules=FULL):
    cells = np.repeat(np.array(texts, object)[:, None], len(columns), axis=1)
    return run(lambda tensor: [read_codes(tensor, columns, rules)], cells)[0]


@pytest.mark.parametrize(("hides", "rules"), [(0, FULL), (1, FORMAT_1), (2, FULL)])
def test_a_cell_gets_the_coders_code_or_none(hides, rules):
    known = [text for levels in LEVELS.values() for text in levels] + STRANGERS
    once = sorted({respell(text) for text in known for respell in RESPELLINGS})
    random = np.random.default_rng(hides)
    texts = once + [random.choice(RESPELLINGS)(text) for text in once[::3]]
    columns = columns_of(hides)
    for column, codes in zip(columns, codes_of(texts, columns, rules).T, strict=True):
        expected = Coder.of(column, rules)(pa.array(texts))
        wrong = np.flatnonzero((codes != expected) & (codes != UNDECIDED))
        assert not [(column.name, texts[at], codes[at], expected[at]) for at in wrong]
        assert np.mean(codes == UNDECIDED) < 0.3


@pytest.mark.parametrize("hides", [0, 2])
def test_the_usual_respellings_are_answered(hides):
    words = {" pro ": 0, "FREE": 1, "new_york": 2, "SÃO PAULO.": 3, "москва": 8, "?": MISSING, "Bern": UNSEEN}
    numbers = {"1200.0": 4, "-30": 5, "-030": 5, "20000000000.00": 10, "NA": MISSING, "99": UNSEEN}
    columns = columns_of(hides)
    assert codes_of([*words], columns[:1]).ravel().tolist() == [*words.values()]
    assert codes_of([*numbers], columns[2:3]).ravel().tolist() == [*numbers.values()]


PIECES = [*"ab AB  1-,.\n\t'éÉß…™ﬁ\uff21東京、😀’\xa0яЯςİע", "ss", "สู้", "কা"]


@pytest.mark.parametrize(
    "odd",
    [
        [],
        [
            "e\u0301",
            "\u1100\u1161",
            "Ա",
            "\u0e49\u0e39",
            "\U0001d41a",
            "㍿",
            "\u037a\u0e39",
            "\u09c7\u09be",
            "a" * 1100,
        ],
    ],
)
def test_a_text_has_the_terms_and_the_length_that_the_kernel_finds(odd):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(PIECES + odd, random.integers(14))) for _ in range(600)]
    texts += ["東a" * 400, "ab " * 2000 + "ss", " " * 50]
    found = [set() for _ in texts]
    for kind in (Words, Fragments):
        split = kind.split(pa.array(texts))
        for term, row in enumerate(np.arange(len(texts)).repeat(np.diff(split.ends, prepend=0))):
            found[row].add((kind.kind, split.text(term)))
    terms = sorted(set().union(*found[:60], *found[-3:]))

    def write(cells):
        reader = Texts({"one": cells[:, :1], "other": cells[:, 1:]}, [term for _, term in terms])
        return reader.marks([("other", *term) for term in terms]), reader.length("other"), reader.unreadable

    marks, lengths, unreadable = run(write, np.array([texts[::-1], texts], object).T)
    assert unreadable.any() == bool(odd) and unreadable.mean() < 0.7
    for at in np.flatnonzero(~unreadable[:, 1]):
        assert {terms[slot] for slot in np.flatnonzero(marks[at])} == found[at] & {*terms}, texts[at]
        assert lengths[at, 0] == len(texts[at].strip())
