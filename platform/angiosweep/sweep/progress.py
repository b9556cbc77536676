"""Progress on standard error: live bars on a terminal, plain lines in a log."""

import sys
import time
from types import TracebackType
from typing import Self

from rich import progress as bars
from rich.console import Console

from angiosweep.analysis.render import printable
from angiosweep.analysis.status import duration
from angiosweep.sweep.messages import Row, Work

EPOCH_LINE_SECONDS = 30  # a log gets an epoch's line only after this long a silence
MOST_BARS = 12


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class Display:
    def __init__(self) -> None:
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.fields[text]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=2,
            disable=not sys.stderr.isatty(),
        )
        self._overall = self._bars.add_task("trials", total=None, text="starting workers")
        self._tasks: dict[str, bars.TaskID] = {}
        self._count, self._eta = "", ""
        self._spoke = time.monotonic()

    def __enter__(self) -> Self:
        if not self._bars.disable:
            self._bars.start()
        return self

    def __exit__(self, *error: type[BaseException] | BaseException | TracebackType | None) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def overall(self, done: int, total: int, eta: float | None) -> None:
        self._count = f"[{done}/{total}]"
        self._eta = f"about {duration(eta)} left" if eta else ""
        self._bars.update(self._overall, completed=done, total=total, text=self._eta)

    def epoch(self, work: Work, epochs: list[Row]) -> None:
        text = f"val Dice {epochs[-1]['dice']:.4f}" if epochs else ""
        if work.trial not in self._tasks and len(self._tasks) < MOST_BARS:
            label = printable(work.label)
            self._tasks[work.trial] = self._bars.add_task(label, total=work.epochs, text=text)
        if work.trial in self._tasks:
            self._bars.update(self._tasks[work.trial], completed=len(epochs), text=text)
        if self._bars.disable and epochs and time.monotonic() - self._spoke > EPOCH_LINE_SECONDS:
            self.line(work, f"epoch {len(epochs)} of {work.epochs}, {text}")

    def end(self, work: Work, text: str) -> None:
        if work.trial in self._tasks:
            self._bars.remove_task(self._tasks.pop(work.trial))
        self.line(work, text)

    def line(self, work: Work, text: str) -> None:
        self._spoke = time.monotonic()
        eta = f" ({self._eta})" if self._eta and self._bars.disable else ""
        say(f"{self._count} {work.label}: {text}{eta}")
