import numpy as np

from bitstore import RandomLayer
from bitstore.learners.boosting.sampling import NodeSampler, features_if_wide


def test_nodes_are_drawn_by_their_weights_and_spread_evenly():
    nodes = NodeSampler(np.repeat([1.0, 0.0, 3.0], 1024), None).draw(8, np.random.default_rng(0))
    for task in nodes:
        assert np.bincount(task // 256, minlength=12).tolist() == [32] * 4 + [0] * 4 + [96] * 4


def test_a_pair_that_gains_brings_in_the_cuts_of_both_its_features():
    X = RandomLayer(30_000).fit_transform(np.random.default_rng(0).random((40, 1500)))
    features = features_if_wide(X)
    pair = np.flatnonzero(features[:, 1] >= 0)[0]
    cuts = np.flatnonzero(np.isin(features[:, 0], features[pair]) & (features[:, 1] < 0))
    weights = np.where(np.arange(30_000) == cuts[0], 0.0, 1.0)
    sampler = NodeSampler(weights, features)
    sampler.add_screened(np.array([[pair, 1.0]]))
    offered = sampler.draw(8, np.random.default_rng(0))
    assert len(cuts) > 8 and np.isin([pair, *cuts[1:]], offered).all() and cuts[0] not in offered
    assert features_if_wide(X[:, :4096]) is None
