import subprocess
import sys

import bitstore
from tests.samples import mixed_table, signal

PROGRAM = """
import sys, bitstore
for path in sys.argv[1:]:
    options = {"interval": 0.5} if "numbers" in path else {"probabilities": True, "threshold": 0.3}
    assert len(bitstore.predict(path, "rows.csv", reasons=1, **options)) == 20
    assert bitstore.score(path, "rows.csv")["rows"] == 20
    assert bitstore.explain(path, repeats=1)["columns"] and bitstore.model_info(path)["target"]
assert "sklearn" not in sys.modules
"""


def test_the_main_models_are_used_from_their_files_without_scikit_learn(tmp_path):
    table = mixed_table()
    targets = {"classes": signal(table) > 0, "numbers": signal(table)}
    table.assign(**targets)[:20].to_csv(tmp_path / "rows.csv", index=False)
    X, paths = bitstore.RandomLayer(128).fit_transform(table), []
    for name, task in (("classes", "classification"), ("numbers", "regression")):
        for learner in ("kernel", "boost"):
            model = bitstore.make_model(learner, task, time_limit=0.1).fit(X, targets[name].rename(name))
            paths.append(f"{learner}_{name}.model")
            bitstore.save(model, tmp_path / paths[-1])
    subprocess.run([sys.executable, "-c", PROGRAM, *paths], cwd=tmp_path, check=True)
