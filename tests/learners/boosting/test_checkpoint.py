from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bitstore
from bitstore.errors import ModelError
from bitstore.learners.boosting import BoostParameters
from bitstore.learners.boosting.checkpoint import hold
from bitstore.runtime import listening
from tests import sizes
from tests.learners.boosting.kit import AfterRounds, assert_same, fitted, problem

X, _, Y = problem(9000)
OPTIONS = {"X": X, "y": Y, "parameters": BoostParameters(max_iter=160), "held_out": np.arange(900)}


@pytest.fixture
def interrupted(tmp_path, shrink):
    """The checkpoint of a fit on many pages that was stopped after three rounds."""
    shrink(sizes.SHORT_PAGES)

    def interrupt():
        raise KeyboardInterrupt

    with listening(AfterRounds(3, interrupt)), pytest.raises(KeyboardInterrupt):
        fitted(**OPTIONS, checkpoint=tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("cut", [0, 10])
def test_a_resumed_fit_ends_as_an_unbroken_one_and_leaves_nothing(interrupted, caplog, cut):
    interrupted.write_bytes(interrupted.read_bytes()[: -cut or None])
    resumed, unbroken = fitted(**OPTIONS, checkpoint=interrupted)[0], fitted(**OPTIONS)[0]
    assert "Going on from tree" in caplog.text and not list(interrupted.parent.iterdir())
    assert_same(resumed.trees, unbroken.trees)
    np.testing.assert_array_equal(resumed.held_out_scores, unbroken.held_out_scores)


@pytest.mark.parametrize(
    "change",
    [
        {"X": X[np.r_[1, 1:9000]]},
        {"y": np.r_[Y[1], Y[0], Y[2:]]},
        {"weights": np.r_[2, np.ones(8999)]},
        {"held_out": np.arange(901)},
        {"seed": 1},
        {"node_weights": np.r_[0.5]},
        {"start": np.zeros((9000, 1))},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_data_or_settings_never_resume(interrupted, caplog, change):
    fitted(**OPTIONS | change, checkpoint=interrupted, deadline=0)
    assert "Going on" not in caplog.text


def test_a_held_checkpoint_outlives_its_fits_and_keeps_other_runs_out(tmp_path):
    path = tmp_path / "run"
    with hold(path), ThreadPoolExecutor(1) as other_run:
        fitted(**OPTIONS, checkpoint=path, deadline=0)
        with pytest.raises(ModelError, match="Another run is using"):
            other_run.submit(fitted, **OPTIONS, checkpoint=path).result()
        assert path.stat().st_size > 1000
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_checkpoint_is_kept(tmp_path):
    (tmp_path / "notes").write_text("my notes")
    with pytest.raises(ModelError, match="not a checkpoint"):
        fitted(**OPTIONS, checkpoint=tmp_path / "notes")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my notes"]


def test_a_fit_that_one_run_repeats_is_not_said_to_be_resumed(tmp_path, caplog):
    X = bitstore.BitMatrix.from_bits(np.random.default_rng(0).integers(2, size=(200, 64)))
    model = bitstore.BoostRegressor(max_iter=64, checkpoint=tmp_path / "checkpoint")
    with hold(model.checkpoint):
        first, second = (model.fit(X, X.bits()[:, :3].sum(axis=1)).predict(X) for _ in range(2))
    assert first.tolist() == second.tolist() and "Going on" not in caplog.text
