from sklearn.ensemble import RandomForestClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from bitstore import LMNN, LiblinearClassifier, Unpacked, XGBRegressor

LEARNERS = [
    LiblinearClassifier(C=0.1, encoding="words32"),
    XGBRegressor(n_estimators=8, max_depth=3, encoding="words64"),
    Unpacked(RandomForestClassifier(5, random_state=0)),
    LMNN(max_iter=1),
]
RANDOM = {
    f"check_sample_weight_equivalence_on_{kind}_data": "a row of weight 0 still shapes the layer"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(LEARNERS, expected_failed_checks=lambda _: RANDOM)
def test_scikit_learns_contract(estimator, check):
    check(estimator)
