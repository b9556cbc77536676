"""Handing out a source's work and recording what comes of it. It knows no Tune, only tickets."""

import math
import secrets
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol, Self

from angiosweep.analysis.status import duration
from angiosweep.errors import UserError
from angiosweep.store import jobs
from angiosweep.store.files import StoreError
from angiosweep.sweep.ledger import Ledger
from angiosweep.sweep.messages import MACHINE, STORE, Ended, Progress, Row, Work
from angiosweep.sweep.plan import Planner
from angiosweep.sweep.progress import Display, say

if TYPE_CHECKING:
    from angiosweep.sweep.cluster import Cluster

MOST_DEATHS = 5  # in a row, with no epoch gained
# A wait is mentioned after this long with no room, or with workers starting, and then repeatedly.
QUIET_SECONDS, START_SECONDS, REMIND_SECONDS = 5, 45, 60


class Source(Protocol):
    """An ablation or a search."""

    failures: dict[str, str]

    @property
    def left(self) -> int:
        """About how many trials it has yet to give; 0 only when it has none."""

    def next(self) -> Work | None: ...

    def on_epochs(self, work: Work, epochs: list[Row]) -> bool:
        """Whether a trial should go on after these, all its epochs so far."""

    def on_end(self, work: Work, row: Row) -> None: ...


@dataclass
class _Ticket:
    work: Work
    started: bool = False
    epochs: int = 0
    facts: Row = field(default_factory=dict)


class Dispatcher:
    def __init__(
        self, source: Source, planner: Planner, ledger: Ledger, cluster: "Cluster", display: Display
    ) -> None:
        self.source, self.planner, self.ledger = source, planner, ledger
        self.cluster, self.display = cluster, display
        self.files, self.resources = ledger.store.files, ledger.job.resources
        self.tickets: dict[str, _Ticket] = {}
        self.pulse = jobs.Pulse(self.files, jobs.Heartbeat(ledger.job.run, ledger.study))
        self.ended = 0
        self._held: deque[Work] = deque()  # to try again, or in another job's hands for now
        self._deaths: Counter[str] = Counter()
        self._shared = False
        self._began: float | None = None
        self._trained = 0.0  # in whole trials
        self._reminded, self._idle_since = -math.inf, time.monotonic()
        self._waiting: str | None = None

    def __enter__(self) -> Self:
        self.pulse.start()
        return self

    def __exit__(self, *error: object) -> None:
        """However the run ends, and at once: `ray job stop` allows three seconds."""
        self.cluster.ask_for(0)
        patience, self.files.patience = self.files.patience, 0
        with suppress(StoreError):
            self.pulse.stop()
            self.ledger.flush()
        self.files.patience = patience

    @property
    def finished(self) -> bool:
        return not (self.tickets or self._held or self.source.left)

    def take(self, ticket: str) -> Work | None:
        """The next trial, if there is room for one."""
        if len(self.tickets) >= self.cluster.capacity + self.cluster.queue:
            return None
        work = self._choose() if self._held or self.source.left else None
        if work is None:
            return None
        self.pulse.update(trials=(*self.pulse.heartbeat.trials, work.trial))
        self.pulse.beat()
        # Of two jobs that claim a trial at once, at least one now sees the other, and gives way.
        if work.trial in self._others_claims():
            self._held.append(work)
            return None
        work = work if work.trained else replace(work, attempt=secrets.token_hex(6))
        self.tickets[ticket] = _Ticket(work)
        self.cluster.stage(work)
        return work

    def receive(self, ticket: str, message: Progress | Ended) -> bool:
        """Record a worker's message. Returns whether the trial goes on."""
        if isinstance(message, Progress):
            if self._progress(self.tickets[ticket], message):
                return True
            message = Ended("paused")
        self._end(self.tickets.pop(ticket), message)
        return False

    def tick(self) -> None:
        """Upkeep, called several times a second."""
        if self.ledger.flush(now=False):
            self._release()
        self.cluster.ask_for(len(self.tickets) + len(self._held) + self.source.left)
        self._mind_the_wait()
        self.pulse.update(eta_seconds=self._eta(), waiting=self._waiting)

    def _release(self) -> None:
        """Give up the claims on trials that have ended, now that the store says how."""
        trials = tuple(ticket.work.trial for ticket in self.tickets.values())
        changed = trials != self.pulse.heartbeat.trials
        self.pulse.update(trials=trials)
        if changed and self._shared:
            self.pulse.beat()

    def _others_claims(self) -> set[str]:
        others = [job for job in jobs.heartbeats(self.files, self.ledger.job.run) if job.alive]
        self._shared |= bool(others)
        return {trial for job in others for trial in job.trials}

    def _choose(self) -> Work | None:
        taken, refreshed = self._others_claims(), False
        while True:
            work = next((held for held in self._held if held.trial not in taken), None)
            if work is not None:
                self._held.remove(work)
            elif len(self._held) > len(taken) or (work := self.source.next()) is None:
                return None
            if work.trial in taken:
                self._held.append(work)
                continue
            if not self._shared:
                return work
            if not refreshed:
                self.planner.refresh()
                refreshed = True
            planned = self.planner.check(work)
            if planned.pending or planned.stored is None:
                return planned.work
            self.source.on_end(work, planned.stored)
            self._announce(work, "done by another job")

    def _progress(self, ticket: _Ticket, progress: Progress) -> bool:
        work = ticket.work = replace(ticket.work, attempt=progress.attempt)
        new, resumed = progress.epochs[ticket.epochs :], not ticket.started
        ticket.started, ticket.epochs, ticket.facts = True, len(progress.epochs), progress.facts
        self._began = self._began or time.monotonic()
        if work.trained:
            return True
        self.ledger.epochs(work, new)
        if resumed:
            self.ledger.state(work, "started", progress.facts)
            if new:
                self._show()
                self.display.line(work, f"resumed after epoch {len(new)}")
        else:
            self._trained += 1 / work.epochs
            self._deaths.pop(work.trial, None)
        self._show()
        self.display.epoch(work, progress.epochs)
        # A trial is stopped only where it waits at a new checkpoint with epochs still to go.
        return (
            self.source.on_epochs(work, progress.epochs) or resumed or ticket.epochs == work.epochs
        )

    def _end(self, ticket: _Ticket, ended: Ended) -> None:
        work, facts = ticket.work, ticket.facts | ended.facts
        if facts.get("cause") == STORE:
            raise StoreError(facts["error"])
        if facts.get("cause") == MACHINE:
            # Train gives up on workers that find no room; the wait's own limit covers that.
            self._deaths[work.trial] += "startup timed out" not in facts["error"]
            if self._deaths[work.trial] < MOST_DEATHS:
                self._held.appendleft(work)
                self.display.end(work, f"{facts['error'].splitlines()[0]}; trying again")
                return
        if ended.state == "diverged":
            facts["error"] = f"training reached NaN or infinity in epoch {ticket.epochs + 1}"
        self.ledger.results(work, ended)
        row = {"state": ended.state, **facts}
        if not work.trained:
            row = self.ledger.state(work, ended.state, facts)
        elif ended.state == "complete":
            self._trained += 1
        self.source.on_end(work, row)
        self._announce(work, _outcome(work, row))

    def _announce(self, work: Work, text: str) -> None:
        self.ended += 1
        self._show()
        self.display.end(work, text)

    def _show(self) -> None:
        total = self.ended + len(self.tickets) + len(self._held) + self.source.left
        self.display.overall(self.ended, total, self._eta())

    def _eta(self) -> float | None:
        if self._began is None or not self._trained:
            return None
        running = sum(1 - ticket.epochs / ticket.work.epochs for ticket in self.tickets.values())
        left = running + len(self._held) + self.source.left
        return left * (time.monotonic() - self._began) / self._trained

    def _mind_the_wait(self) -> None:
        now, self._waiting = time.monotonic(), None
        if self.finished or any(ticket.started for ticket in self.tickets.values()):
            self._idle_since = now
            return
        waited, capacity = now - self._idle_since, self.cluster.capacity
        if waited < (START_SECONDS if self.tickets else QUIET_SECONDS):
            return
        if self._shared and capacity and not self.tickets:
            self._waiting = "for trials that another job is running"
            self._idle_since = now - QUIET_SECONDS  # it is making progress, so no limit applies
        else:
            self._waiting = f"for {self.cluster.needs}; there is room for {capacity} trial(s)"
            if waited > 60 * self.resources.wait_minutes:
                raise UserError(
                    f"gave up after {duration(waited)} of waiting {self._waiting}. Check the "
                    "cluster, or raise resources.wait_minutes; the same command resumes."
                )
        if now - self._reminded > REMIND_SECONDS:
            self._reminded = now
            say(f"Waiting {self._waiting}.")


def _outcome(work: Work, row: Row) -> str:
    if row["state"] == "complete":
        if work.trained:
            return f"scored on {', '.join(work.splits)}"
        return f"trained, val Dice {row['best_dice']:.4f} at epoch {row['best_epoch']}"
    if row["state"] == "paused":
        return f"pruned after epoch {row['epochs']}, val Dice {row['best_dice']:.4f}"
    return f"{row['state']}: {row['error'].splitlines()[0]}"
