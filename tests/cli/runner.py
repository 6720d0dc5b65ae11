"""The one way in which tests run a command: through `main`, as a user's shell does, but in this process."""

import io
import json
import shlex
import warnings
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pandas as pd
import pytest

from bitstore.cli import main


class Result(NamedTuple):
    out: str
    err: str
    code: int

    def json(self):
        return json.loads(self.out)

    def frame(self):
        return pd.read_csv(io.StringIO(self.out))


def run(line, *more, code=0):
    """Run `bitstore LINE MORE...` and check its exit code: 1 for a refusal, or None to accept any.

    `line` is split as a shell would split it. Each of `more`, such as a path, is one argument.
    """
    arguments = ["bitstore", *shlex.split(line), *map(str, more)]
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n") for _ in range(2))
    with (
        patch("sys.argv", arguments),
        warnings.catch_warnings(),  # `main` changes how warnings are shown
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        main()
    result = Result(
        out.detach().getvalue().decode(), err.detach().getvalue().decode(), ending.value.code or 0
    )
    assert code in (None, result.code), result.out + result.err
    return result
