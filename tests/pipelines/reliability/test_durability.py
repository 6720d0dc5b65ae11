import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the run needs fork and signals")
def test_a_sample_of_real_kills_suspensions_and_damage():
    flags = "--kills 6 --suspensions 3 --damages 30 --place-rows 0"
    command = [sys.executable, "-m", "pipelines.reliability.durability", *flags.split()]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(count in result.stdout for count in ("finished: 6", "changed nothing: 3", "reported: 30"))
    (suspensions,) = (line for line in result.stdout.splitlines() if "suspensions" in line)
    assert all(f"{job}: 1" in suspensions for job in ("update", "delete", "drop"))
