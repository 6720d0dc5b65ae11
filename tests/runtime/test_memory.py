import re
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

from bitstore import BudgetError
from bitstore.io.scratch import Scratch
from bitstore.runtime import Plan, memory, parse_size


@pytest.mark.parametrize("text, size", [("1GB", 10**9), ("1.5 gb", 15 * 10**8), ("512MiB", 2**29), (7, 7)])
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["lots", "-1GB", 0, "1 parsec"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(BudgetError, match="like 1GB"):
        parse_size(text)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 1000}),
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": 1000, "slurm/job_7/step_0/memory.max": "max"}),
        (
            "0::/user.slice/run.scope",
            {"user.slice/memory.max": 9000, "user.slice/run.scope/memory.high": 1000},
        ),
        ("0::/a", {"a/memory.max": 1000, "b/memory.max": 10, "a/below/memory.max": 10}),
        ("5:cpu:/other\n4:blkio,memory:/slurm/job_7", {"memory/slurm/memory.limit_in_bytes": 1000}),
        ("4:memory:/docker/seen_from_outside", {"memory/memory.limit_in_bytes": 1000}),
    ],
)
def test_the_default_is_half_of_the_tightest_limit_above_the_process(
    membership, limits, tmp_path, monkeypatch
):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    assert parse_size(None) == 500


@given(st.integers(0, 10**13) | st.integers(0, 10**9), st.booleans())
def test_the_smallest_budget_has_just_the_room(size, is_light):
    assert size <= Plan(Plan.smallest_budget(size, is_light), 1, is_light=is_light).room <= size + 2


@given(st.integers(1, 10**11), st.integers(0, memory.MARGIN * 4 // 5))
def test_a_refusal_names_a_budget_that_also_does_for_smaller_steps_to_come(largest, later):
    def job(budget):
        Plan(budget, 2).reserve(largest, "a step").reserve(later, "a later step")

    with pytest.raises(BudgetError, match="too small for a step") as refusal:
        job(10**8)
    job(enough := parse_size(re.search(r"Use memory='(\w+)'", str(refusal.value))[1]))
    assert enough < 2 * Plan.smallest_budget(largest)


def test_an_expected_need_raises_the_budget_that_is_named_and_refuses_nothing():
    assert Plan(10**9, 1).expecting(10**10).reserve(10**6, "a step").reserved == 10**6
    with pytest.raises(BudgetError, match="at least 460 MB") as refusal:
        Plan(10**8, 1).expecting(10**10).reserve(10**6, "a step")
    assert Plan.of(re.search(r"Use memory='(\w+)'", str(refusal.value))[1]).room > 10**10


def test_the_runtime_loads_no_heavy_library():
    program = "import sys, bitstore.runtime; sys.exit(bool({'dask', 'numpy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_tight_budget_takes_fewer_workers_and_smaller_blocks():
    assert Plan(10**9, 64).reserve_tasks(10**8, "tasks").workers == 5
    assert Plan(10**9, 2).block_rows(10**6, most=4096) == 137
    assert Plan(10**11, 2).block_rows(10**6, most=4096) == 4096


def test_too_little_disk_is_refused_before_the_work():
    with pytest.raises(BudgetError, match="TMPDIR"), Scratch(10**18, "a test"):
        pass


@pytest.mark.skipif(not memory._trim, reason="only glibc gives freed pages back on request")
def test_what_a_program_holds_crowds_a_plan_and_what_it_has_freed_does_not():
    # In a fresh process, since the arrays could otherwise reuse pages that earlier tests left resident.
    program = """
import numpy as np
from bitstore.runtime import Plan, memory
memory.LIGHT_BASELINE = 0
before = Plan.of("9GB").crowding
arrays = [np.ones(8000) for _ in range(4000)][::4]  # 256 MB, of which a scattered quarter stays
print((Plan.of("9GB").crowding - before) / sum(array.nbytes for array in arrays))
"""
    assert 0.5 < float(subprocess.check_output([sys.executable, "-c", program])) < 2
