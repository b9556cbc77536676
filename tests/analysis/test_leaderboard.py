import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from angiosweep.analysis.leaderboard import leaderboard
from angiosweep.analysis.lookup import find_trial
from angiosweep.errors import UserError


def test_arms_rank_by_validation_whatever_the_test_split_says(lab, noisy):
    lab.study("s", {"a": noisy(0.9), "b": noisy(0.5)}, val={"a": 0.6, "b": 0.7})
    rows = leaderboard(lab.store, splits=["test"])
    assert rows["rank", "arm", "seeds"].rows() == [(1, "b", 5), (2, "a", 5)]
    assert rows["test_dice"].to_list() == pytest.approx([0.5, 0.9], abs=0.002)
    by_distance = leaderboard(lab.store, metric="hd95")
    assert by_distance["arm", "unit"].rows() == [("b", "px"), ("a", "px")]
    assert by_distance["hd95"].to_list() == pytest.approx([30, 40])


def test_the_interval_is_students_over_seeds(lab, noisy):
    table = noisy(0.7, seeds=4, sd=0.05)
    lab.study("s", {"a": table, "lone": table[:1]})
    rows = leaderboard(lab.store).sort("arm")
    expected = stats.ttest_1samp(table.mean(axis=1), 0).confidence_interval()
    assert rows["low", "high"].row(0) == pytest.approx(tuple(expected))
    assert rows["low", "high"].row(1) == (None, None)


OUTCOMES = st.one_of(
    st.floats(0, 1), st.sampled_from([np.nan, np.inf, "failed", "diverged", "started", "pending"])
)


@settings(max_examples=25)
@given(st.lists(st.lists(OUTCOMES, min_size=1, max_size=3), min_size=1, max_size=4))
def test_only_finite_scores_of_complete_trials_rank(new_lab, arms):
    lab = new_lab()
    run = lab.run("s")
    for arm, outcomes in enumerate(arms):
        for seed, outcome in enumerate(outcomes):
            member = lab.enrol(run, str(arm), seed)
            if not isinstance(outcome, str):
                lab.train(run, member, {"val": outcome})
            elif outcome != "pending":
                lab.train(run, member, {"val": 1.0}, state=outcome)
    rows = leaderboard(lab.store)
    assert rows.height == len(arms)
    for row in rows.to_dicts():
        outcomes = arms[int(row["arm"])]
        good = [x for x in outcomes if not isinstance(x, str) and np.isfinite(x)]
        assert (row["seeds"], row["failed"]) == (len(good), outcomes.count("failed"))
        assert row["dice"] == (pytest.approx(np.mean(good)) if good else None)
        assert (row["rank"] is None) == (not good)
    assert rows["dice"].equals(rows["dice"].sort(descending=True, nulls_last=True))


def test_seeds_are_pooled_over_runs_but_only_within_the_latest_recipe(lab):
    def train(run, arm, recipe, seeds, dice):
        for seed in seeds:
            lab.train(run, lab.enrol(run, arm, seed, recipe), {"val": dice})

    first = lab.run("s")
    for arm, recipe in (("kept", "k"), ("edited", "old"), ("dropped", "d")):
        train(first, arm, recipe, [1, 2, 3], 0.9)
    second = lab.run("s")
    lab.enrol(second, "kept", 1, "k")
    train(second, "edited", "new", [1], 0.5)
    assert leaderboard(lab.store)["arm", "seeds"].rows() == [("kept", 3), ("edited", 1)]
    older = leaderboard(lab.store, superseded=True).filter("superseded")
    assert sorted(older["arm", "seeds"].rows()) == [("dropped", 3), ("edited", 3)]
    assert older["notes"].str.contains("superseded").all()


def test_scores_follow_the_latest_runs_masks_and_the_attempt_that_counts(lab):
    first = lab.run("s")
    member = lab.enrol(first, "a", 1)
    lab.train(first, member, {"val": 0.1}, state="started", attempt="killed")
    lab.train(first, member, {"val": 0.7, "test": 0.6})
    lab.train(first, member, {"val": 0.2}, attempt="late twin")
    second = lab.run("s", digests={"test": "corrected"})
    lab.enrol(second, "a", 1)
    assert leaderboard(lab.store, splits=["test"])["dice", "test_dice"].row(0) == (0.7, None)
    lab.score(second, member, "test", 0.65)
    assert leaderboard(lab.store, splits=["test"])["test_dice"].item() == 0.65


def test_only_equal_data_and_scoring_share_a_board(lab, cli, noisy):
    lab.study("one", {"a": noisy(0.7)})
    lab.study("two", {"b": noisy(0.8)})
    lab.study("one", {"a": noisy(0.9)}, cohort="fa15e", dataset="phantoms", synthetic=True)
    lab.study("three", {"c": noisy(0.6)}, scoring="other")
    assert leaderboard(lab.store)["board", "rank", "study", "dataset"].rows() == [
        (1, 1, "three", "clinic"),
        (2, 1, "one", "phantoms"),
        (3, 1, "two", "clinic"),
        (3, 2, "one", "clinic"),
    ]
    assert leaderboard(lab.store, ["one"], dataset="phantoms")["synthetic"].to_list() == [True]
    text = cli("leaderboard", "--store", lab.path).stdout
    assert (text.count("== Leaderboard"), text.count("SYNTHETIC")) == (3, 1)


def test_a_seed_counts_once_all_its_folds_are_scored_each_weighed_by_its_patients(lab):
    run = lab.run("s", folds=2)
    lab.train(run, lab.enrol(run, "a", 1, fold=0), {"val": [0.6, 0.6, 0.6]})
    lab.train(run, lab.enrol(run, "a", 1, fold=1), {"val": [1.0]})
    lab.train(run, lab.enrol(run, "a", 2, fold=0), {"val": [0.1, 0.1, 0.1]})
    lab.enrol(run, "a", 2, fold=1)
    assert leaderboard(lab.store)["seeds", "dice", "notes"].row(0) == (
        1,
        pytest.approx(0.7),
        "1 of 4 pending",
    )


def test_what_a_reader_must_know_stands_beside_the_arm(lab, cli):
    run = lab.run("s")
    note = "top-1 router cannot learn"
    lab.train(run, lab.enrol(run, "top_1", 1), {"val": 0.7}, note=note, experts_used=1.27)
    lab.train(run, lab.enrol(run, "aged", 1, accepted_for="newer"), {"val": 0.6})
    lab.train(run, lab.enrol(run, "buggy", 1), state="failed")
    lines = {
        line.split()[0]: line
        for line in cli("leaderboard", "--store", lab.path).stdout.splitlines()
        if line
    }
    assert note in lines["top_1"] and " 1.3 " in lines["top_1"]
    assert "older code" in lines["aged"] and "failed" in lines["buggy"]


@pytest.fixture
def grid(lab):
    run = lab.run("grid")
    for experts in (None, 2, 16):
        for gelu in (True, False):
            settings = {"experts": experts, "gelu": gelu, "stages": [1, 2] if gelu else [4]}
            for seed in (1, 2):
                dice = 0.5 + (experts or 0) / 100 + gelu / 20 + seed / 1000
                member = lab.enrol(run, f"{experts}-{gelu}", seed)
                lab.train(run, member, {"val": dice}, settings=settings)
    return lab.store


@pytest.mark.parametrize(
    ("where", "arms"),
    [
        ("model.experts > 10", {"16-True", "16-False"}),
        ('"model.experts" IN (2) AND model.gelu', {"2-True"}),
        ("model.experts IS NULL AND model.stages = '[4]'", {"None-False"}),
        ("train.lr < 0.001 AND model.name = 'net' AND rank = 1", {"16-True"}),
        ("arm = 'model.experts' OR hd95 < 30", {"16-True"}),
        ("arm LIKE '2-%' AND parameters > 1e6", {"2-True", "2-False"}),
        ("dice > 1", set()),
    ],
)
def test_filters_reach_any_setting_or_column(grid, where, arms):
    assert set(leaderboard(grid, where=where)["arm"]) == arms


def test_grouping_averages_the_arms_that_share_a_setting(grid, cli):
    rows = leaderboard(grid, group_by=["model.experts"])
    assert rows["model.experts", "arms", "best_arm"].rows() == [
        (16, 2, "16-True"),
        (2, 2, "2-True"),
        (None, 2, "None-True"),
    ]
    seed_means = np.array([0.686, 0.687])
    expected = stats.ttest_1samp(seed_means, 0).confidence_interval()
    assert rows["dice", "low", "high"].row(0) == pytest.approx((seed_means.mean(), *expected))
    text = cli("leaderboard", "--group-by", "model.gelu", "--store", grid.uri).stdout
    assert "model.gelu" in text and "16-False" in text


def test_top_cuts_tables_but_json_is_whole(grid, cli):
    text = cli("leaderboard", "--top", "2", "--store", grid.uri).stdout
    assert "16-False" in text and "None-False" not in text and "4 more rows" in text
    rows = json.loads(cli("leaderboard", "--format", "json", "--store", grid.uri).stdout)
    assert [row["seeds"] for row in rows] == [2] * 6
    assert rows[0]["dice"] == pytest.approx(0.7115)


def test_a_trial_is_found_by_id_prefix_or_arm(lab):
    run = lab.run("a:b")
    members = [lab.enrol(run, "x:y", seed, trial=f"abc{seed}") for seed in (1, 2, 3)]
    for member, dice in zip(members, (0.6, 0.8, np.nan), strict=True):
        lab.train(run, member, {"val": dice, "test": 1 - dice})
    lab.train(run, lab.enrol(run, "broken", 1, trial="def"), state="failed")
    lab.enrol(run, "waiting", 1)
    assert find_trial(lab.store, "a:b:x:y")["trial"] == "abc2"
    assert find_trial(lab.store, "d")["state"] == "failed"
    assert find_trial(lab.store, "a:b:broken")["trial"] == "def"
    for text, message in (("abc", "starts 3 trial ids"), ("a:b:waiting", "not started")):
        with pytest.raises(UserError, match=message):
            find_trial(lab.store, text)


def test_the_command_loads_no_heavy_library(grid):
    code = (
        "import atexit, sys; from angiosweep.cli.app import main\n"
        "atexit.register(lambda: print(*sys.modules))\n"
        f"main(['leaderboard', '--store', {grid.uri!r}])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    heavy = {"torch", "ray", "optuna", "altair", "scipy.stats", "s3fs", "pandas"}
    assert "16-True" in done.stdout and not heavy & set(done.stdout.split())


def test_a_search_shows_its_winner_above_its_candidates(lab):
    lab.search()
    rows = leaderboard(lab.store)
    assert rows["role", "number", "winner"].row(0) == ("finalist", 12, True)
    assert rows.filter(pl.col("role") == "candidate")["board"].unique().to_list() == [2]
    assert find_trial(lab.store, "hunt:search")["seed"] == 3
