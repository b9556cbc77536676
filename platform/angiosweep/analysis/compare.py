"""Verdicts on a study's contrasts, or on any two arms."""

import math

import polars as pl

from angiosweep.analysis.leaderboard import entries
from angiosweep.analysis.lookup import contenders, require_arm, split_arm
from angiosweep.analysis.selection import require_metric, select, study_names
from angiosweep.analysis.verdicts import Pair, Row, as_frame, declared_pairs, judge
from angiosweep.errors import UserError, suggest
from angiosweep.store.tables import Store


def compare(
    store: Store,
    first: str,
    second: str | None = None,
    *,
    metric: str = "dice",
    split: str | None = None,
    margin: float | None = None,
    dataset: str | None = None,
) -> pl.DataFrame:
    """One row per contrast and unseen set: the difference, its interval and the verdict.

    Alone, `first` is a study. With `second`, each is `STUDY:ARM`, an arm's name if that is clear,
    or a study, which stands for its best arm by validation. Differences are first minus second.
    """
    require_metric(metric)
    if margin is not None and not (math.isfinite(margin) and margin >= 0):
        raise UserError(f"the margin must be 0 or more, not {margin}.")
    if second is None:
        selection = select(store, [first], dataset=dataset)
        pairs = declared_pairs(selection, entries(selection))
    else:
        sides = _sides(store, first, second)
        selection = select(store, [study for study, _ in sides], dataset=dataset)
        board = entries(selection)
        pairs = [
            _as_declared(pair, declared_pairs(selection, board)) for pair in _pairs(board, sides)
        ]
    return as_frame(judge(selection, pairs, metric, split, margin))


def _sides(store: Store, *texts: str) -> list[tuple[str, str | None]]:
    """The study and arm that each text names. A bare arm is sought in the other's study first."""
    studies = study_names(store)
    named: dict[str, tuple[str, str | None]] = {
        text: (text, None) if text in studies else split_arm(text, studies)
        for text in texts
        if text in studies or ":" in text
    }
    if bare := [text for text in texts if text not in named]:
        arms = store.scan("studies").select("study", "arm").unique().collect()
        homes = {text: set(arms.filter(arm=text)["study"]) for text in bare}
        likely = {study for study, _ in named.values()} or set.intersection(*homes.values())
        for text, found in homes.items():
            options = sorted(found & likely or found)
            if not options:
                known = {*studies, *arms["arm"]}
                raise UserError(f"there is no study or arm '{text}'. {suggest(text, known)}")
            if len(options) > 1:
                listed = ", ".join(f"{study}:{text}" for study in options[:10])
                raise UserError(f"several studies have an arm '{text}'. Name one of {listed}.")
            named[text] = (options[0], text)
    return [named[text] for text in texts]


def _pairs(board: pl.DataFrame, sides: list[tuple[str, str | None]]) -> list[Pair]:
    """The two arms on each cohort that they share."""
    first, second = (_by_cohort(board, study, arm) for study, arm in sides)
    shared = [(first[cohort], second[cohort]) for cohort in first if cohort in second]
    names = " and ".join(study if arm is None else f"{study}:{arm}" for study, arm in sides)
    if not shared:
        data = " against ".join(
            ", ".join(f"{row['dataset']} ({cohort[:8]})" for cohort, row in side.items())
            for side in (first, second)
        )
        raise UserError(
            f"{names} cannot be compared: their training data or split differ, {data}. Run both "
            "with the same `data`."
        )
    pairs = [Pair(arm, other) for arm, other in shared if arm["scoring"] == other["scoring"]]
    if not pairs:
        raise UserError(
            f"{names} were scored by different code or settings. Run both studies again with the "
            "same ones: what is trained already is only scored anew."
        )
    return pairs


def _by_cohort(board: pl.DataFrame, study: str, arm: str | None) -> dict[str, Row]:
    rows = contenders(board.filter(study=study))
    if arm is not None:
        require_arm(board, study, arm)
        rows = rows.filter(arm=arm)
    if rows.is_empty():
        raise UserError(
            f"the study '{study}' has nothing to compare yet: only a search's finalists are scored "
            "on unseen data. Run it to its end."
        )
    return {row["cohort"]: row for row in rows.unique("cohort", keep="first").to_dicts()}


def _as_declared(pair: Pair, known: list[Pair]) -> Pair:
    """A declared contrast keeps its adjustment, whichever way round it is asked for."""
    both = {pair.arm["entry"], pair.reference["entry"]}
    for other in known:
        if other.declared and both == {other.arm["entry"], other.reference["entry"]}:
            return Pair(pair.arm, pair.reference, other.contrasts, declared=True)
    return pair
