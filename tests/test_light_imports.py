"""The store's commands, and those that apply the two main models, need neither scikit-learn nor SciPy.

Those that learn need no scikit-learn.
"""

import subprocess
import sys

from sklearn.base import is_classifier

import bitstore
from tests.tables.every_type import every_type

COMMANDS = """
build first.parquet -o timed.zarr --target numbers --time day --entity plan --nodes 256
add timed.zarr rows.parquet --on plan --time day
build first.parquet -o new.zarr --target classes --id key --nodes 256
append new.zarr rows.parquet
add new.zarr column.csv
widen new.zarr --nodes 4096
update new.zarr rows.parquet
delete new.zarr --where "key < 3"
drop new.zarr extra
versions new.zarr
compact new.zarr --keep 1
show new.zarr --where "key > 9"
info new.zarr
verify new.zarr
copy new.zarr new.zip
"""
APPLYING = """
predict {model} rows.parquet --reasons 1 {options}
predict {model} table.zarr
score {model} rows.parquet
explain {model} --repeats 1
info {model}
"""
LEARNING = """
train table.zarr --model boost -o boost.model
train table.zarr --model boost --target numbers -o numbers.model
evaluate table.zarr --model boost --folds 2 --by plan
cluster table.zarr -k 2 --only amount --save clusters.model
neighbors table.zarr rows.parquet
"""
LEARNING_WITH_SCIPY = """
train table.zarr -o kernel.model
evaluate table.zarr --model ridge --folds 2 --try alpha=1,10
propagate table.zarr
"""
PROGRAM = """
import shlex, sys
{start}
from bitstore.cli.app import app
for line in filter(str.strip, sys.stdin):
    print(line, file=sys.stderr)
    assert not app(shlex.split(line), standalone_mode=False)
{end}
"""


def run(folder, lines, start="", end=""):
    command = [sys.executable, "-X", "utf8", "-c", PROGRAM.format(start=start, end=end)]
    done = subprocess.run(command, cwd=folder, input=lines, encoding="utf-8", capture_output=True)
    assert done.returncode == 0, done.stderr


def test_the_commands_run_without_those_libraries(tmp_path):
    table = every_type(0, 200).rename(columns={"label": "classes"}).assign(key=range(200), numbers=range(200))
    table[:180].to_parquet(tmp_path / "first.parquet")
    table[180:].assign(amount=None).to_parquet(tmp_path / "rows.parquet")  # which the drift check notices
    table[["key"]].assign(extra=table["count"] % 3).to_csv(tmp_path / "column.csv", index=False)
    store = bitstore.build(
        table[:180], tmp_path / "table.zarr", "classes", id="key", carry="numbers", nodes=256
    )
    applying = ""
    for target, options in (("classes", "--probabilities --threshold 0.3"), ("numbers", "--interval 0.5")):
        for learner in ("kernel", "boost"):
            bitstore.train(store, tmp_path / (model := f"{learner}_{target}"), model=learner, target=target)
            applying += APPLYING.format(model=model, options=options)
    run(tmp_path, COMMANDS + applying, start="sys.modules['scipy'] = sys.modules['sklearn'] = None")
    # Now that the kernels are compiled, Numba must not load SciPy's BLAS either.
    loaded = "{'scipy.linalg', 'scipy.sparse', 'scipy.special', 'sklearn'} & sys.modules.keys()"
    run(tmp_path, "\n".join(applying.splitlines()[:3]), end=f"assert not {loaded}, {loaded}")
    run(tmp_path, LEARNING + LEARNING_WITH_SCIPY, start="sys.modules['sklearn'] = None")
    run(tmp_path, LEARNING.replace(".model", ".model --overwrite"), end=f"assert not {loaded}, {loaded}")
    end = "assert not {'pandas', 'numba', 'dask'} & sys.modules.keys()"
    run(tmp_path, "export table.zarr -o bits.npy\nexport table.zarr -o bits.libsvm", end=end)
    assert is_classifier(bitstore.load(tmp_path / "boost.model"))
