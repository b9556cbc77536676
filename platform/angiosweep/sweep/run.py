"""Running a study: from its file to its rows in the store."""

import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from angiosweep.analysis.summary import summary
from angiosweep.cache import cache_root
from angiosweep.data.prepare import prepare
from angiosweep.data.splits import Prepared
from angiosweep.errors import UserError
from angiosweep.store import layout
from angiosweep.store.files import PATIENCE, Files
from angiosweep.store.mirror import on_disk
from angiosweep.store.tables import Store
from angiosweep.study.identity import scoring_id
from angiosweep.study.load import PathLike, Study, load_study
from angiosweep.sweep import dispatch, locations
from angiosweep.sweep.ablation import Ablation, Members, enrol, plan_ablation
from angiosweep.sweep.connection import connected
from angiosweep.sweep.dry_run import TRAINS, DryRun, dry_ablation, dry_search
from angiosweep.sweep.imported import plan_imported, score_imported
from angiosweep.sweep.ledger import Ledger
from angiosweep.sweep.messages import Job
from angiosweep.sweep.plan import Planner
from angiosweep.sweep.preflight import check_models
from angiosweep.sweep.progress import Display, say
from angiosweep.sweep.provenance import run_row
from angiosweep.training.config import TrialConfig


@dataclass(frozen=True)
class Result:
    store: Store
    study: str
    run: str
    failures: Mapping[str, str]
    """What failed or diverged, and why."""

    def text(self, format: str = "table") -> str:
        """The leaderboard and, as a table, the verdicts."""
        return summary(self.store, self.study, format, self.run)


def run(
    study: PathLike | Mapping[str, Any],
    overrides: Iterable[str] = (),
    *,
    data: PathLike | None = None,
    external: Iterable[PathLike] = (),
    store: PathLike | None = None,
    preset: str | None = None,
    dry_run: bool = False,
    accept_old: bool = False,
    retry_failed: bool = False,
    shard: tuple[int, int] = (0, 1),
) -> Result | DryRun:
    """Train and score whatever of a study the store lacks. Running it again resumes it.

    `study` is a file, the name of a shipped study, or a file's values; `overrides` are `key=value`.
    `shard=(i, n)` does every n-th trial of an ablation from the i-th, counting from 0.
    """
    variable = os.environ.get
    data, preset = data or variable("ANGIOSWEEP_DATA"), preset or variable("ANGIOSWEEP_PRESET")
    loaded = load_study(study, overrides, data or None, external, preset)
    if not 0 <= shard[0] < shard[1] or (loaded.is_search and shard[1] > 1):
        raise UserError("a shard is I/N with I from 0 to N - 1, and only an ablation has shards")
    files = Files(locations.for_writing(store or variable("ANGIOSWEEP_STORE") or "results"))
    layout.check_format(files)
    files.patience = PATIENCE  # only now, so that a wrong address fails at once
    prepared = prepare(on_disk(loaded.data, locations.for_reading))
    job = Job(
        run=secrets.token_hex(6),
        store=files.uri,
        folds=prepared.folds,
        plugins=loaded.plugins,
        resources=loaded.definition.resources,
        scoring=scoring_id(loaded.data.tolerance),
        tolerance=loaded.data.tolerance,
        cache=cache_root(),
    )
    _introduce(loaded, prepared, job)
    planner = Planner(Store(files), job, loaded.name, accept_old, retry_failed)
    ledger = Ledger(planner.store, job, loaded.name)
    ledger.add("runs", run_row(loaded, prepared, job.scoring))
    if loaded.is_search:
        outcome = _search(loaded, planner, ledger, dry_run)
    else:
        outcome = _ablation(loaded, planner, ledger, dry_run, shard)
    if isinstance(outcome, DryRun):
        return outcome
    ledger.close()
    return Result(planner.store, loaded.name, job.run, outcome.failures)


def _search(
    study: Study, planner: Planner, ledger: Ledger, dry_run: bool
) -> DryRun | dispatch.Source:
    from angiosweep.sweep.search import Search  # Optuna takes a second to import

    search = Search(study, planner, ledger)
    configs = {arm.name: arm.sample for arm in search.arms}
    if dry_run:
        check_models(configs, ledger.job.resources)
        return dry_search(search)
    _work_through(search, configs, planner, ledger)
    return search


def _ablation(
    study: Study, planner: Planner, ledger: Ledger, dry_run: bool, shard: tuple[int, int]
) -> DryRun | dispatch.Source:
    members = plan_ablation(study, planner)
    members += [(a, p) for a in study.arms if a.predictions for p in plan_imported(a, planner)]
    configs = {a.name: a.config for a, p in members if a.config and p.action in TRAINS}
    if dry_run:
        check_models(configs, ledger.job.resources)
        return dry_ablation(members, planner)
    _announce(members, planner)
    for arm, planned in members:
        enrol(ledger, arm.name, planned, params=arm.params)
    mine = members[shard[0] :: shard[1]]
    ablation = Ablation(planned for arm, planned in mine if arm.config)
    _work_through(ablation, configs, planner, ledger)
    for arm, planned in mine:
        if arm.predictions and planned.pending:
            score_imported(arm, planned, ledger)
    return ablation


def _work_through(
    source: dispatch.Source, configs: Mapping[str, TrialConfig], planner: Planner, ledger: Ledger
) -> None:
    """Nothing is written to the store until the cluster and the models have passed their checks."""
    if not source.left:
        return
    with _launcher(ledger) as (cluster, run_trials):
        check_models(configs, ledger.job.resources)
        ledger.flush()
        with (
            Display() as display,
            dispatch.Dispatcher(source, planner, ledger, cluster, display) as dispatcher,
        ):
            run_trials(dispatcher)
            ledger.flush()


@contextmanager
def _launcher(ledger: Ledger) -> Iterator[tuple[Any, Callable[[dispatch.Dispatcher], None]]]:
    """A cluster that can hold the job's trials, and the function that runs them there."""
    resources = ledger.job.resources
    with connected(dashboard=resources.workers > 1):
        # Ray reads some settings when it is imported, and `connected` has only now made them.
        from angiosweep.sweep.cluster import Cluster
        from angiosweep.sweep.node import node_id
        from angiosweep.sweep.tuning import run_trials

        job = replace(ledger.job, driver_node=node_id())
        cluster = Cluster(job, ledger.store.files)
        cluster.refuse_the_impossible()
        if cluster.total("GPU") and not resources.gpus_per_worker:
            say("Training on CPUs. To use the GPUs, add resources.gpus_per_worker=1, or 0.25.")
        cluster.check_store()
        yield cluster, partial(run_trials, job=job)


def _introduce(study: Study, data: Prepared, job: Job) -> None:
    fold = data.folds[0]
    sets = [subset for subset in (fold.train, fold.val, fold.test, *fold.external) if subset]
    sizes = ", ".join(f"{len(subset.indices)} {subset.name}" for subset in sets)
    preset = f", preset {study.preset}" if study.preset else ""
    synthetic = "SYNTHETIC " if data.synthetic else ""
    say(f"{study.name}{preset}, on {synthetic}{data.name} ({sizes} images). Store: {job.store}")
    for note in (*data.notes, *study.notes):
        say(note)


def _announce(members: Members, planner: Planner) -> None:
    distinct = {planned.work.trial: (arm, planned) for arm, planned in members}.values()
    counts = Counter(planned.action for _, planned in distinct)
    text = (
        f"{len(distinct)} trials: {counts['train']} to train, {counts['resume']} to resume, "
        f"{counts['score']} only to score, {counts['done']} done"
    )
    lost = counts["failed"] + counts["diverged"]
    say(f"{text}, {lost} failed or diverged earlier." if lost else f"{text}.")
    reasons = {
        planner.why(arm.name, planned) for arm, planned in distinct if planned.action == "train"
    }
    for reason in sorted(reason for reason in reasons if reason.startswith("code changed")):
        say(f"Training again, as {reason}. If that cannot alter results, --accept-old keeps them.")
