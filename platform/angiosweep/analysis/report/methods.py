"""The paragraph that a paper's methods section needs, from what the store recorded."""

import json
from typing import Any

import polars as pl

from angiosweep import __version__
from angiosweep.analysis.configs import flatten, setting_text, with_config
from angiosweep.analysis.selection import SEARCHED, VALIDATION, Selection
from angiosweep.analysis.sentences import counted
from angiosweep.analysis.statistics import FEWEST_SEEDS

Row = dict[str, Any]


def methods(selection: Selection, run: Row, board: pl.DataFrame, verdicts: pl.DataFrame) -> str:
    """`run` is a whole row of `runs`."""
    parts = [_data(run), _training(selection, board), _METRIC, _test(verdicts)]
    return " ".join(filter(None, parts))


def shared_settings(selection: Selection, board: pl.DataFrame) -> str:
    """The settings that are the same wherever they apply."""
    values: dict[str, set[str]] = {}
    trained = board.filter(pl.col("model") != "predictions")
    for config in with_config(trained, selection)["config"]:
        for key, value in flatten(config).items():
            values.setdefault(key, set()).add(setting_text(value))
    return ", ".join(f"{key}={min(seen)}" for key, seen in values.items() if len(seen) == 1)


def provenance(run: Row) -> str:
    facts = [f"Run {run['run']} of {run['created']:%Y-%m-%d %H:%M} UTC"]
    facts += [f"preset {run['preset']}"] if run["preset"] else []
    facts += [f"git commit {run['git_commit']}"] if run["git_commit"] else []
    facts += [f"data {run['cohort']}", f"scoring {run['scoring']}"]
    facts += [f"{name} {version}" for name, version in json.loads(run["versions"] or "{}").items()]
    return f"{', '.join(facts)}. Report made by angiosweep {__version__}."


_METRIC = (
    "Predictions were thresholded at 0.5 and scored at each mask's native resolution. Dice was "
    "averaged over a patient's images (where patients are unknown, over each file's), then over "
    "patients, then over seeds. Images with no vessel were left out of the means, and an empty "
    "prediction for an image with one scored 0."
)


def _data(run: Row) -> str:
    def size(split: str) -> str:
        each = next(each for each in run["sets"] if each["split"] == split)
        return f"{counted(each['images'], 'image')} of {counted(each['groups'], 'patient')}"

    splits = list(dict.fromkeys(each["split"] for each in run["sets"]))
    folds = len({each["fold"] for each in run["sets"]})
    own = {"train": "training", VALIDATION: "validation", "test": "testing"}
    sizes = ", ".join(f"{size(name)} for {use}" for name, use in own.items() if name in splits)
    data = "Synthetic phantoms were" if run["synthetic"] else f"The data set {run['dataset']} was"
    if folds > 1:
        text = (
            f"{data} cross-validated by patient in {folds} folds (in the first, {sizes}), and each "
            "patient was scored by the models that had not seen them."
        )
    else:
        text = f"{data} split once, for every arm and seed: {sizes}."
    if external := [f"{name} ({size(name)})" for name in splits if name not in own]:
        text += f" Used for scoring only: {', '.join(external)}."
    return text


def _training(selection: Selection, board: pl.DataFrame) -> str:
    text = ""
    searched = board.filter(pl.col("role").is_in(SEARCHED))
    final = board.join(searched, on="entry", how="anti")
    trained = final.filter(pl.col("model").ne_missing("predictions"))
    if searched.height:
        own = searched.filter(role="candidate")
        text = f"A search tried {counted(own.height, 'candidate')} on validation data alone. "
    if trained.height:
        counts = sorted(set(trained["seeds"]))
        seeds = f"{counts[0]} to " * (len(counts) > 1) + counted(counts[-1], "seed")
        text += (
            f"We retrained {counted(trained.height, 'finalist')} with {seeds} not used in the "
            "search, and an arm's winner is its finalist with the best mean validation Dice. "
            if searched.height
            else f"Each arm was trained with {seeds}, paired across arms. "
        )
    if outside := final.join(trained, on="entry", how="anti")["arm"].to_list():
        text += f"Predictions for {', '.join(outside)} were made elsewhere and scored here. "
    lost = selection.members.filter(pl.col("state").is_in(["failed", "diverged"])).height
    if lost:
        text += f"{counted(lost, 'trial')} failed or diverged, and did not count. "
    return f"{text}A trial's checkpoint was its best epoch by validation Dice."


def _test(verdicts: pl.DataFrame) -> str:
    if verdicts.is_empty():
        return ""
    contrasts, margin = verdicts["contrasts"][0], verdicts["margin"][0]
    widened = f", widened by Bonferroni for {contrasts} contrasts" if contrasts > 1 else ""
    text = (
        "Arms were compared by their paired difference in Dice for each of S seeds and G patients. "
        "Its mean has the variance var(seed means)/S + var(patient means)/G, from which we took a "
        f"95% t interval with Satterthwaite's degrees of freedom{widened}. Two arms are equivalent "
        f"if the interval lies within ±{margin}, else different if it excludes zero; no verdict is "
        f"given with fewer than {FEWEST_SEEDS} seeds. The interval is approximate, and conditional "
        "on the training set."
    )
    return text + " Comparisons marked exploratory were not planned in advance." * bool(
        verdicts["exploratory"].any()
    )
