import tracemalloc

import numpy as np
import pandas as pd

import bitstore
from bitstore.workflows.clustering import describe_clusters


def test_long_texts_are_described_without_an_object_for_each_word(tmp_path):
    rng = np.random.default_rng(0)
    words = np.array([f"w{number}" for number in range(9000)], object)
    texts = [" ".join(rng.choice(words, 800)) + " Refund!" * (row % 2) for row in range(600)]
    table = pd.DataFrame({"x": np.arange(600) % 2 * 9 + rng.normal(size=600), "text": texts})
    view = bitstore.build(table, tmp_path / "texts.zarr", text="text")
    tracemalloc.start()
    described = describe_clusters(view, np.arange(600) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "text has refund: 100% (others 0%)" in [trait["text"] for trait in described[1]["traits"]]
    assert peak < 60 * 600 * 800
