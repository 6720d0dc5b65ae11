"""Results show as tables in a notebook, and stay lists and dicts."""

import html
import json
import pickle
import re
import sys
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd

import bitstore
from bitstore.runtime import track

NAME = "<script>alert(1)</script>"


def cells(result):
    return re.findall(r"<t[hd][^>]*>([^<]*)</t[hd]>", result._repr_html_())


def test_results_are_plain_data_that_show_as_tables_of_text(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=200), NAME: random.choice([NAME, "b"], 200)})
    store = bitstore.build(frame.assign(y=frame.x + random.normal(size=200)), tmp_path / "s", "y", nodes=128)
    results = bitstore.evaluate(store, "ridge", try_={"alpha": [50, 51]}, by=NAME, folds=2)
    scores = bitstore.score(bitstore.train(store, model="ridge"), store, by=NAME)
    clustering = bitstore.cluster(store, 2, only=NAME)
    for result, kind in (
        (results, list),
        (scores, dict),
        (clustering.scores, list),
        (clustering.clusters, list),
    ):
        assert isinstance(result, kind) and result == json.loads(json.dumps(result))
        assert cells(pickle.loads(pickle.dumps(result))) == cells(result)
    assert {"ridge alpha=50", f"{results[0]['rmse']:.6g}", "the best"} <= set(cells(results))
    assert {"trivial guess", f"{scores['by']['b']['rows']}"} <= set(cells(scores))
    assert {"silhouette", "what sets it apart"} <= set(cells(clustering))
    for result in (results, scores, clustering):
        assert "<script>" not in result._repr_html_() and "&lt;script&gt;" in result._repr_html_()
    results.clear()
    assert results._repr_html_() is None


def test_only_long_jobs_show_progress_in_a_notebook(monkeypatch):
    shown, now = [], [0.0]

    def display(content, **_):
        shown.append(content["text/html"])
        return SimpleNamespace(update=display)

    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1))
    )
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    with track("Quick", 2) as advance, track("Solving", None):
        advance()
    assert not shown
    with track(NAME, 4) as advance:
        now[0] += 5
        advance(3)
    assert shown == [f'<div><progress value="3.0" max="4"></progress> {html.escape(NAME)} </div>', ""]
