"""The results of contests, saved as they arrive and printed as tables."""

import hashlib
import json
import re
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.benchmark.contest import Contest, Timing
from pipelines.measure import print_table

Result = dict[str, Any]


@dataclass(frozen=True)
class Saved:
    folder: Path
    avx2: bool

    def _path(self, name: str) -> Path:
        return (
            self.folder / ("avx2" if self.avx2 else "native") / f"{re.sub(r'[^A-Za-z0-9]+', '-', name)}.json"
        )

    def read(self, name: str) -> Result | None:
        return json.loads(self._path(name).read_text()) if self._path(name).exists() else None

    def write(self, contest: Contest, timings: dict[str, Timing], answer: Any) -> Result:
        """With AVX2 alone, our answer must be to the bit what the last native run gave."""
        digest = hashlib.sha256(answer.tobytes()).hexdigest() if isinstance(answer, np.ndarray) else None
        if self.avx2 and (native := Saved(self.folder, False).read(contest.name)):
            assert digest == native["digest"], f"{contest.name}: AVX2 gives other bits"
        sides = [
            {"by": by, "limit": by in contest.limits, **timing._asdict()} for by, timing in timings.items()
        ]
        result = {"name": contest.name, "work": contest.work, "digest": digest, "sides": sides}
        self._path(contest.name).parent.mkdir(parents=True, exist_ok=True)
        self._path(contest.name).write_text(json.dumps(result))
        return result


def ratio(result: Result, side: dict[str, Any]) -> float:
    """A side's median time over ours."""
    return statistics.median(side["seconds"]) / statistics.median(result["sides"][0]["seconds"])


def _rows(result: Result) -> Iterator[list[str]]:
    for number, side in enumerate(result["sides"]):
        median = statistics.median(side["seconds"])
        amount, unit = result["work"] or (None, "")
        speed = f"{100 * ratio(result, side):.0f} %" if side["limit"] else f"{ratio(result, side):.2f}×"
        yield [
            "" if number else result["name"],
            f"*{side['by']}*" if side["limit"] else side["by"],
            f"{median:.3g}",
            f"{100 * (max(side['seconds']) - min(side['seconds'])) / median:.0f} %",
            f"{float(f'{amount / median:.3g}'):,g} {unit}/s" if amount else "",
            f"**{speed}**" if number else "",
            "" if side["limit"] or not side["peak_bytes"] else f"{side['peak_bytes'] / 1e6:,.0f}",
        ]


def print_results(results: Iterable[Result]) -> None:
    header = ["job", "by", "seconds", "spread", "rate", "our speed", "peak MB"]
    print_table(header, (row for result in results for row in _rows(result)))
