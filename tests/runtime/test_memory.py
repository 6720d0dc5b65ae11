import re

import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import BudgetError
from bitstore.runtime import Plan, memory, parse_size
from bitstore.runtime.scratch import scratch


@pytest.mark.parametrize("text, size", [("1GB", 10**9), ("1.5 gb", 15 * 10**8), ("512MiB", 2**29), (7, 7)])
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["lots", "-1GB", 0, "1 parsec"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(BudgetError, match="like 1GB"):
        parse_size(text)


def test_the_default_respects_a_containers_limit(tmp_path, monkeypatch):
    (tmp_path / "limit").write_text("1000000\n")
    (tmp_path / "none").write_text("max\n")
    monkeypatch.setattr(
        memory, "_CGROUP_LIMITS", (tmp_path / "limit", tmp_path / "none", tmp_path / "absent")
    )
    assert parse_size(None) == 500_000


@given(st.integers(10**9, 10**12))
def test_the_budget_that_a_refusal_names_is_enough_and_not_much_more(size):
    with pytest.raises(BudgetError) as refusal:
        Plan(10**9, 2).reserve(10**8, "a").reserve(size, "b")
    enough = parse_size(re.search(r"--memory (\S+)", str(refusal.value))[1])
    assert Plan(enough, 2).reserve(10**8, "a").reserve(size, "b").room < 10**7


def test_a_tight_budget_takes_fewer_workers_and_smaller_blocks():
    assert Plan(10**9, 64).reserve_tasks(10**8, "tasks").workers == 5
    assert Plan(10**9, 2).block_rows(10**6, most=4096) == 142
    assert Plan(10**11, 2).block_rows(10**6, most=4096) == 4096


def test_too_little_disk_is_refused_before_the_work():
    with pytest.raises(BudgetError, match="TMPDIR"), scratch(10**18, "a test"):
        pass


@pytest.mark.skipif(not memory._trim, reason="only glibc gives freed pages back on request")
def test_what_a_program_holds_crowds_a_plan_and_what_it_has_freed_does_not(monkeypatch):
    monkeypatch.setattr(memory, "BASELINE", 0)
    monkeypatch.setattr(memory, "_settled", 0)
    before = Plan.of("9GB").crowding
    arrays = [np.ones(8000) for _ in range(4000)][::4]  # 256 MB, of which a scattered quarter stays
    assert 0.5 < (Plan.of("9GB").crowding - before) / sum(array.nbytes for array in arrays) < 2
