import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier

from bitstore.adapters.base import check_parameters
from bitstore.adapters.conversion import starting_scores


def test_a_bad_parameter_is_refused_without_fitting():
    check_parameters(GradientBoostingClassifier())
    with pytest.raises(ValueError, match="max_depth"):
        check_parameters(GradientBoostingClassifier(max_depth=-1))


def test_the_starting_score_is_the_log_odds_of_the_classes():
    model = GradientBoostingClassifier(n_estimators=1).fit(np.eye(4), [0, 1, 1, 1])
    np.testing.assert_allclose(starting_scores(model), [np.log(3)])
