"""The harness and the peers' copies of the nodes. No speed is asserted."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest

from pipelines.benchmark import encoding, hamming, limits, report
from pipelines.benchmark.contest import Timing, hold
from pipelines.benchmark.nodes import nearly_equal_bits

needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="contests run in a fork server")


@pytest.fixture
def contest():
    return replace(list(encoding.contests(quick=True))[1], rounds=2)


@needs_fork
def test_a_contest_times_every_side_and_limit(contest, tmp_path, capsys):
    timings, answer = hold(contest)
    assert list(timings) == [*contest.sides, *contest.limits] and answer.shape == (200, 2)
    assert all(len(seconds) == 2 and peak > 1e7 for seconds, peak in timings.values())
    report.print_results([report.Saved(tmp_path, False).write(contest, timings, answer)])
    assert len(capsys.readouterr().out.splitlines()) == 2 + len(timings)


@needs_fork
def test_answers_that_differ_stop_the_run():
    sides = {"ours": hamming.our_pairs, "theirs": hamming.our_nearest}
    with pytest.raises(AssertionError, match="not equal"):
        hold(replace(next(hamming.contests(quick=True)), sides=sides, limits={}, rounds=1))


def test_other_bits_with_avx2_stop_the_run(contest, tmp_path):
    timings = {"bitstore": Timing([1.0], 1)}
    report.Saved(tmp_path, False).write(contest, timings, np.zeros(3))
    report.Saved(tmp_path, True).write(contest, timings, np.zeros(3))
    with pytest.raises(AssertionError, match="other bits"):
        report.Saved(tmp_path, True).write(contest, timings, np.ones(3))


def test_ratios_are_of_medians(contest, tmp_path, capsys):
    contest = replace(contest, work=(6, "Gbit"))
    timings = {
        "us": Timing([2, 3, 9], 5e6),
        "peer": Timing([12, 12, 12], 1e9),
        "FMAs alone": Timing([1.5], 0),
    }
    result = report.Saved(tmp_path, False).write(contest, timings, None)
    report.print_results([json.loads(json.dumps(result))])
    lines = capsys.readouterr().out.splitlines()
    assert lines[2].endswith("| us | 3 | 233 % | 2 Gbit/s |  | 5 |")
    assert "**4.00×**" in lines[3] and "**50 %**" in lines[4]


@pytest.mark.parametrize("form", [encoding._matmul, encoding._gather_columns, encoding._gather_rows])
def test_each_numpy_form_of_pair_nodes_gives_our_bits(form, tmp_path):
    encoding.write_table("pairs", 7, 3000, 256, tmp_path)
    table, nodes = encoding.read_table(tmp_path)
    ours, theirs = encoding.ours("pairs", 256, tmp_path)(), encoding._encode(form, 100, 64, table, nodes)
    nearly_equal_bits(ours, theirs)
    with pytest.raises(AssertionError, match="differ"):
        nearly_equal_bits(ours, theirs[::-1].copy())


def test_the_disk_limit_writes_its_bytes(tmp_path):
    limits.disk_writes(2**23, tmp_path)()
    assert (tmp_path / "out" / "bytes").stat().st_size == 2**23
