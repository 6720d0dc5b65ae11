"""Progress bars on a terminal; in a pipe, remarks alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from bitstore.cli.console import say
from bitstore.runtime.progress import Advance, Listener


class Remarks(Listener):
    def __init__(self) -> None:
        self.told: set[str] = set()

    def tell(self, message: str) -> None:
        if message not in self.told:  # every fold would say the same
            self.told.add(message)
            say(message)


class Bars(Remarks):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        super().__init__()
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("left  {task.fields[note]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )

    @contextmanager
    def track(self, label: str, total: float | None) -> Iterator[Advance]:
        bar = self.bars.add_task(label, total=total, note="")
        self.bars.start()

        def advance(amount: float = 1, note: str = "") -> None:
            self.bars.update(bar, advance=amount, **({"note": note} if note else {}))  # type: ignore[arg-type]

        try:
            yield advance
        finally:
            self.bars.remove_task(bar)
            if not self.bars.tasks:
                self.bars.stop()
