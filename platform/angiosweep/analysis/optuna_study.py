"""A search's rows as an Optuna study: for its importances, and for optuna-dashboard."""

import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import optuna
import polars as pl
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from angiosweep.analysis.configs import flatten, setting_text
from angiosweep.analysis.leaderboard import entries
from angiosweep.analysis.output import writing
from angiosweep.analysis.searches import (
    candidates,
    curves,
    definition_of,
    objectives_of,
    select_search,
)
from angiosweep.analysis.selection import SEARCHED
from angiosweep.errors import UserError
from angiosweep.store.tables import Store

FEWEST_FOR_IMPORTANCE = 6
_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
    "diverged": TrialState.FAIL,
    "unfinished": TrialState.RUNNING,
    "pending": TrialState.WAITING,
}
_APPLICATION_ID = b"angi"  # at byte 68 of an SQLite file


def importances(rows: pl.DataFrame, definition: Mapping[str, Any]) -> dict[str, float]:
    """Each setting's share in reaching the best Dice, for one arm's candidates; largest first.

    Pruned candidates count, with the Dice that they reached: without them, the settings that
    ruin a trial would look harmless. Empty when too few have a score.
    """
    rows = rows.drop_nulls("dice")
    if rows.height < FEWEST_FOR_IMPORTANCE or rows["dice"].n_unique() < 2:
        return {}
    params, distributions = _space(rows, definition)
    varied = [key for key in distributions if len({p[key] for p in params if key in p}) > 1]
    if not varied:
        return {}
    with _quiet():
        study = optuna.create_study(direction="maximize")
        for own, dice in zip(params, rows["dice"], strict=True):
            used = {key: distributions[key] for key in own}
            study.add_trial(create_trial(params=own, distributions=used, value=dice))
        # The default, the best tenth, would be one trial of a small search.
        quantile = max(0.1, 3 / rows.height)
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=quantile)
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator, params=varied)
    return {key: float(share) for key, share in shares.items()}


def write_dashboard(store: Store, study: str, target: Path, dataset: str | None = None) -> None:
    """Write a search as an SQLite storage of Optuna's, one study for each arm."""
    selection = select_search(store, study, dataset)
    if target.is_file():
        with target.open("rb") as file:
            if file.read(72)[68:] != _APPLICATION_ID:
                raise UserError(f"{target} exists and is not angiosweep's. Name another file.")
    definition = definition_of(selection)
    objectives = objectives_of(definition)
    searched = selection.members.filter(pl.col("role").is_in(SEARCHED))
    epochs = curves(selection, searched).drop_nulls("dice")
    arms = candidates(selection, entries(selection)).partition_by("arm", maintain_order=True)
    with tempfile.TemporaryDirectory() as folder, _quiet():
        path = Path(folder, "optuna.db")
        storage = optuna.storages.RDBStorage(f"sqlite:///{path}")
        for rows in arms:
            name = f"{study}:{rows['arm'][0]}" + " (synthetic data)" * bool(rows["synthetic"][0])
            directions = [StudyDirection.MAXIMIZE, *[StudyDirection.MINIMIZE] * len(objectives[1:])]
            copy = optuna.create_study(storage=storage, study_name=name, directions=directions)
            copy.set_metric_names(objectives)
            copy.add_trials(_trials(rows, definition, epochs))
        storage.remove_session()
        storage.engine.dispose()
        with closing(sqlite3.connect(path)) as database:
            database.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}")
        with writing(target):
            shutil.copyfile(path, target)


def _trials(
    rows: pl.DataFrame, definition: Mapping[str, Any], epochs: pl.DataFrame
) -> Iterator[optuna.trial.FrozenTrial]:
    params, distributions = _space(rows, definition)
    for row, own in zip(rows.to_dicts(), params, strict=True):
        values = [row[name] for name in objectives_of(definition)]
        curve = epochs.filter(entry=row["entry"]).group_by("epoch").agg(pl.col("dice").mean())
        state = _STATES[row["state"]]
        if state == TrialState.COMPLETE and None in values:
            state = TrialState.FAIL
        yield create_trial(
            state=state,
            values=None if None in values else values,
            params=own,
            distributions={key: distributions[key] for key in own},
            intermediate_values=dict(curve.sort("epoch").rows()),
            user_attrs={name: row[name] for name in ("trial", "number", "role", "state")},
        )


def _space(
    rows: pl.DataFrame, definition: Mapping[str, Any]
) -> tuple[list[dict[str, Any]], dict[str, BaseDistribution]]:
    """The settings of one arm's rows, and for each setting a distribution that holds them all.

    The values decide, not the declared range: it may have been edited, or name another setting.
    """
    params: list[dict[str, Any]] = [
        {k: setting_text(v) if isinstance(v, list) else v for k, v in flatten(text).items()}
        for text in rows["params"]
    ]
    arm = (definition.get("arms") or {}).get(rows["arm"][0]) or {}
    space = (definition.get("space") or {}) | (arm.get("space") or {})
    distributions: dict[str, BaseDistribution] = {}
    for key in dict.fromkeys(key for own in params for key in own):
        values = list(dict.fromkeys(own[key] for own in params if key in own))
        declared = space.get(key)
        numeric = all(type(value) in (int, float) for value in values)
        if numeric and isinstance(declared, Mapping) and declared.get("low") is not None:
            ends = [declared.get(end) for end in ("low", "high")]
            whole = all(type(value) is int for value in values)
            values += [end for end in ends if type(end) in (int, float)]
            log = bool(declared.get("log")) and min(values) > 0
            kind = IntDistribution if whole else FloatDistribution
            distributions[key] = kind(min(values), max(values), log=log)
        else:
            distributions[key] = CategoricalDistribution(
                sorted(values, key=float if numeric else str)
            )
    return params, distributions


@contextmanager
def _quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            warnings.simplefilter("ignore", UserWarning)
            yield
    finally:
        optuna.logging.set_verbosity(level)
