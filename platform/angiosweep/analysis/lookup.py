"""From what a user types to a trial or an arm."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from angiosweep.analysis.leaderboard import entries
from angiosweep.analysis.selection import (
    SEARCHED,
    VALIDATION,
    Selection,
    finite,
    select,
    study_names,
)
from angiosweep.errors import UserError, suggest
from angiosweep.store.tables import Store, counted


def find_trial(store: Store, text: str) -> dict[str, Any]:
    """The row of `trials` for an id, a unique prefix of one, or `STUDY:ARM`.

    `STUDY:ARM` is the arm's best seed by validation Dice, on the data of the study's latest run;
    in a search, the best seed of the arm's winner. If no seed has a score it is one that started,
    so callers that need weights must check `state`.
    """
    trial = _best_seed(store, text) if ":" in text else text
    rows = counted(store.scan("trials", where=pl.col("trial").str.starts_with(trial))).collect()
    if rows.height == 1 and trial:
        return rows.row(0, named=True)
    if rows.height > 1:
        some = ", ".join(rows["trial"].sort().head(5))
        raise UserError(
            f"'{text}' starts {rows.height} trial ids, such as {some}. Give more of it."
        )
    members = store.scan("studies").select("study", "arm", "trial").collect()
    if trial and members["trial"].str.starts_with(trial).any():
        raise UserError(f"'{text}' has not started training yet.")
    study_names(store)  # an empty store has a message of its own
    arms = {f"{study}:{arm}" for study, arm in members.select("study", "arm").unique().rows()}
    raise UserError(
        f"there is no trial '{text}' in {store.uri}. Give an id, the start of one, or STUDY:ARM. "
        f"{suggest(text, arms)}"
    )


def split_arm(text: str, studies: Iterable[str]) -> tuple[str, str]:
    """The two halves of `STUDY:ARM`, either of which may hold colons itself."""
    matches = [study for study in studies if text.startswith(f"{study}:")]
    study = max(matches, key=len, default=text.partition(":")[0])
    return study, text[len(study) + 1 :]


def contenders(board: pl.DataFrame) -> pl.DataFrame:
    """The row that stands for each arm of each run: in a search, its winner."""
    rows = board.filter(~pl.col("role").is_in(SEARCHED))
    rows = rows.sort("winner", descending=True, maintain_order=True)
    return rows.unique(["run", "arm"], keep="first", maintain_order=True)


def require_arm(board: pl.DataFrame, study: str, arm: str) -> None:
    arms = set(board.filter(study=study)["arm"])
    if arm not in arms:
        raise UserError(f"the study '{study}' has no arm '{arm}'. {suggest(arm, arms)}")


def best_seeds(selection: Selection) -> pl.DataFrame:
    """Each entry's scored members, best first."""
    scores = selection.scores([VALIDATION], "dice").with_columns(finite("dice")).drop_nulls("dice")
    return scores.sort("dice", "seed", "fold", descending=[True, False, False])


def _best_seed(store: Store, text: str) -> str:
    study, arm = split_arm(text, study_names(store))
    selection = select(store, [study], newest_only=True)
    board = entries(selection)
    require_arm(board, study, arm)
    rows = board.filter(arm=arm).sort(pl.col("rank").is_null(), maintain_order=True)
    scored = best_seeds(selection).filter(entry=rows["entry"][0])
    members = selection.members.filter(arm=arm).sort(pl.col("state") == "pending", "seed")
    return (scored if scored.height else members)["trial"][0]
