"""How often `compare` is wrong, on simulated studies whose truth is known.

Each simulated study is one external set of a stored study, so that one call judges them all.
"""

import numpy as np
import polars as pl
import pytest

from angiosweep.analysis.compare import compare
from angiosweep.store import layout

SEEDS = 5


def verdicts(lab, studies, patients, seed_effect, effect=0.0):
    random = np.random.default_rng([patients, int(seed_effect * 1000), int(effect * 1000)])
    frames = 3 if patients < 20 else 1
    splits = [f"study{number}" for number in range(studies)]
    run = lab.run("simulated", [("new", "old")], splits=("val", *splits))
    sets = pl.DataFrame(run["sets"]).filter(pl.col("split").is_in(splits)).select("split", "data")
    grid = sets.join(
        pl.DataFrame({"image": range(patients * frames)}), how="cross", maintain_order="left_right"
    ).select("split", case=pl.col("image").cast(str), group=(pl.col("image") // frames).cast(str))
    shelf = layout.shelf_of("simulated")
    difficulty = random.normal(0.75, 0.05, (studies, patients, 1))
    cases, evaluations = [], []
    for arm, lift in (("old", 0), ("new", effect)):
        suits = random.normal(0, 0.01, (studies, patients, 1))  # an arm suits some patients
        for seed in range(1, SEEDS + 1):
            luck = random.normal(0, seed_effect, (studies, 1, 1))
            noise = random.normal(0, 0.01, (studies, patients, frames))
            member = lab.enrol(run, arm, seed)
            lab.train(run, member, {"val": 0.7})
            key = {
                "evaluation": pl.col("split") + member["trial"],
                "trial": pl.lit(member["trial"]),
                "attempt": pl.lit("first"),
            }
            dice = (difficulty + lift + suits + luck + noise).ravel()
            cases.append(grid.with_columns(dice=dice, **key))
            evaluations.append(sets.with_columns(**key))
    lab.store.append("cases", pl.concat(cases), shelf)
    where = {"scoring": pl.lit(run["scoring"]), "shelf": pl.lit(shelf)}
    lab.store.append("evaluations", pl.concat(evaluations).with_columns(**where))
    rows = compare(lab.store, "simulated")
    assert rows.height == studies and set(rows["groups"]) == {patients}
    return rows["verdict"]


@pytest.mark.parametrize("patients", [12, 100])
@pytest.mark.parametrize("seed_effect", [0, 0.01])
def test_equal_arms_get_a_false_verdict_at_most_six_times_in_a_hundred(lab, patients, seed_effect):
    found = verdicts(lab, 1000, patients, seed_effect)
    assert "no verdict" not in found
    assert found.is_in(["better", "worse"]).mean() <= 0.06


def test_three_dice_points_are_found_with_five_seeds_and_twelve_patients(lab):
    found = verdicts(lab, 200, patients=12, seed_effect=0.01, effect=0.03)
    assert (found == "better").mean() >= 0.85
    assert "worse" not in found and "equivalent" not in found
