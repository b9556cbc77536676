import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from angiosweep.analysis.compare import compare
from angiosweep.errors import UserError


def only(rows):
    (row,) = rows.to_dicts()
    return row


def test_a_worked_example_agrees_with_scipy(lab, cli):
    """Three seeds; patient a has three images and the others one; two declared contrasts."""
    old = np.array([[70, 72, 77, 60, 81, 66], [71, 70, 75, 62, 80, 69], [68, 73, 76, 59, 83, 65]])
    new = np.array([[75, 76, 80, 66, 84, 72], [74, 77, 79, 65, 85, 73], [75, 76, 82, 66, 86, 72]])
    run = lab.run("worked", [("new", "old"), ("other", "old")])
    for arm, table in (("old", old), ("new", new), ("other", old)):
        for seed, dice in enumerate(table / 100, 1):
            cases = pl.DataFrame({"case": list("123456"), "group": list("aaabcd"), "dice": dice})
            lab.train(run, lab.enrol(run, arm, seed), {"val": 0.7, "test": cases})

    images = (new - old) / 100
    paired = np.column_stack([images[:, :3].mean(axis=1), images[:, 3:]])
    by_seed, by_patient = stats.sem(paired.mean(axis=1)) ** 2, stats.sem(paired.mean(axis=0)) ** 2
    freedom = (by_seed + by_patient) ** 2 / (by_seed**2 / 2 + by_patient**2 / 3)
    error = np.sqrt(by_seed + by_patient)
    low, high = stats.t.interval(1 - 0.05 / 2, freedom, paired.mean(), error)

    row = json.loads(cli("compare", "worked", "--store", lab.path, "--format", "json").stdout)[0]
    assert (row["arm"], row["reference"], row["verdict"]) == ("new", "old", "better")
    assert (row["difference"], row["low"], row["high"]) == pytest.approx((paired.mean(), low, high))
    assert row["p"] == pytest.approx(2 * 2 * stats.t.sf(paired.mean() / error, freedom))
    assert row["provisional"] and not row["exploratory"]


def test_the_four_verdicts_in_plain_words(lab, cli, noisy):
    unsure = noisy(0.7) + np.array([[0.03], [-0.01], [0.02], [-0.01], [0.02]])
    arms = {"base": noisy(0.7), "up": noisy(0.75), "down": noisy(0.6), "same": noisy(0.7)}
    lab.study("s", arms | {"unsure": unsure, "varied": noisy(0.7) + np.linspace(-0.1, 0.1, 12)})
    text = " ".join(cli("compare", "s", "--store", lab.path).stdout.split())
    assert "up is better than base: +0.0" in text
    assert "down is worse than base: -0." in text
    assert "same is equivalent to base, within 0.005" in text
    needed = only(compare(lab.store, "s").filter(arm="unsure"))["seeds_needed"]
    assert needed > 5 and f"One confirmation on about {needed} fresh seeds" in text
    assert "Only more patients can settle it" in text
    assert "provisional" not in text and "exploratory" not in text


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        (((1, 12), (1, 12)), "at least 3 seeds"),
        (((2, 12), (2, 12)), "at least 3 seeds"),
        (((5, 1), (5, 1)), "at least 2 patients"),
        (((5, 12), (4, 12)), "b has no score for seed 5"),
    ],
)
def test_too_little_gives_no_verdict(lab, noisy, shapes, reason):
    lab.study("s", {"a": noisy(0.6, *shapes[0]), "b": noisy(0.8, *shapes[1])})
    row = only(compare(lab.store, "s"))
    assert row["verdict"] == "no verdict" and reason in row["reason"]
    assert row["difference"] == pytest.approx(0.2, abs=0.01)
    assert (row["low"] is None) == (1 in shapes[0])


def test_identical_arms_and_unfinished_arms_get_no_verdict(lab, noisy):
    run = lab.run("s", [("twin", "a"), ("broken", "a")])
    for seed, scores in enumerate(noisy(0.7), 1):
        lab.train(run, lab.enrol(run, "a", seed), {"val": 0.7, "test": scores})
        lab.enrol(run, "twin", seed, recipe="a")
        lab.train(run, lab.enrol(run, "broken", seed), {"test": scores}, state="failed")
    assert compare(lab.store, "s")["verdict", "reason"].rows() == [
        ("no verdict", "the arms are identical"),
        ("no verdict", "broken has no score on this set"),
    ]


def test_test_and_each_external_set_are_judged_but_never_validation(lab, noisy):
    run = lab.run("s", [("b", "a")], splits=("val", "abroad", "test"))
    for arm, home, abroad in (("a", 0.7, 0.6), ("b", 0.8, 0.5)):
        for seed in range(1, 6):
            means = {"val": home, "test": home, "abroad": abroad}
            lab.train(run, lab.enrol(run, arm, seed), {k: noisy(v)[0] for k, v in means.items()})
    assert compare(lab.store, "s")["split", "verdict"].rows() == [
        ("test", "better"),
        ("abroad", "worse"),
    ]
    assert only(compare(lab.store, "s", split="val"))["verdict"] == "no verdict"


def test_a_smaller_distance_is_better(lab, noisy):
    lab.study("s", {"a": noisy(0.7), "b": noisy(0.8)})
    row = only(compare(lab.store, "s", metric="hd95"))
    assert (row["verdict"], row["unit"], row["margin"]) == ("better", "px", None)
    assert row["difference"] == pytest.approx(-10, abs=0.2) and row["exploratory"]
    assert only(compare(lab.store, "s", metric="hd95", margin=12))["verdict"] == "equivalent"


def test_folds_are_judged_as_one_set_of_out_of_fold_scores(lab, noisy):
    arms = {"a": noisy(0.7, sd=0.02), "b": noisy(0.72, sd=0.02)}
    lab.study("whole", arms)
    run = lab.run("folded", [("b", "a")], folds=3, cohort="f01d")
    for arm, table in arms.items():
        for seed, scores in enumerate(table, 1):
            for fold, part in enumerate(np.split(scores, [3, 7])):
                lab.train(run, lab.enrol(run, arm, seed, fold=fold), {"val": 0.7, "test": part})
    whole, folded = (only(compare(lab.store, name)) for name in ("whole", "folded"))
    assert (folded["groups"], folded["folds"], folded["flags"]) == (12, 3, "")
    assert (folded["low"], folded["high"]) == pytest.approx((whole["low"], whole["high"]))

    lab.train(run, lab.enrol(run, "a", 6, fold=0), {"val": 0.7, "test": [0.1] * 3})
    assert only(compare(lab.store, "folded"))["low"] == pytest.approx(whole["low"])


def test_one_outside_run_gets_an_interval_over_patients_only(lab, cli, noisy):
    ours, theirs = noisy(0.7, sd=0.02), noisy(0.75, seeds=1, sd=0.02)
    lab.study("s", {"ours": ours, "nnunet": theirs}, trained={"nnunet": {"model": "predictions"}})
    row = only(compare(lab.store, "s"))
    expected = stats.ttest_rel(theirs[0], ours.mean(axis=0)).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(tuple(expected))
    assert row["interval"] == "patients only"
    assert "patients only" in cli("compare", "s", "--store", lab.path).stdout


@pytest.mark.parametrize(("first", "exploratory"), [(2, False), (3, True), (5, False)])
def test_seeds_added_after_a_verdict_make_it_exploratory(lab, noisy, first, exploratory):
    arms = {"a": noisy(0.7), "b": noisy(0.8)}
    lab.study("s", {arm: table[:first] for arm, table in arms.items()})
    lab.study("s", arms)
    row = only(compare(lab.store, "s"))
    assert (row["seeds"], row["exploratory"]) == (5, exploratory)


def test_resuming_or_adding_an_arm_is_not_exploratory(lab, noisy):
    a = noisy(0.7)
    lab.study("s", {"a": a})
    lab.study("s", {"a": a, "b": noisy(0.8)})
    assert not only(compare(lab.store, "s"))["exploratory"]


def test_two_arms_keep_a_declared_adjustment_and_are_otherwise_exploratory(lab, noisy):
    lab.study("s", {"a": noisy(0.7), "b": noisy(0.8), "c": noisy(0.9)})
    declared = only(compare(lab.store, "s").filter(arm="b"))
    turned = only(compare(lab.store, "s:a", "b"))
    assert (turned["verdict"], turned["exploratory"]) == ("worse", False)
    assert turned["low"] == pytest.approx(-declared["high"])
    undeclared = only(compare(lab.store, "c", "b"))
    assert (undeclared["contrasts"], undeclared["exploratory"]) == (1, True)


def test_without_contrasts_each_arm_meets_the_best_by_validation(lab, noisy):
    arms = {"a": noisy(0.7), "b": noisy(0.6), "c": noisy(0.9)}
    lab.study("s", arms, contrasts=[], val={"b": 0.95})
    rows = compare(lab.store, "s")
    assert set(rows["reference"]) == {"b"} and set(rows["contrasts"]) == {2}
    assert rows["exploratory"].all()


def test_across_studies_only_equal_data_and_scoring_are_compared(lab, noisy):
    lab.study("one", {"a": noisy(0.7), "z": noisy(0.5)})
    lab.study("two", {"a": noisy(0.8)}, trained={"a": {"device": "cuda"}})
    lab.study("moved", {"a": noisy(0.8)}, cohort="e15e")
    lab.study("rescored", {"a": noisy(0.8)}, scoring="other")
    lab.study("relabelled", {"a": noisy(0.8)}, digests={"test": "corrected"})
    row = only(compare(lab.store, "two", "one"))
    assert (row["verdict"], row["reference"], row["exploratory"]) == ("better", "a", True)
    assert "differ in device: cuda, cpu" in row["flags"]
    assert "not scored on the same" in only(compare(lab.store, "relabelled:a", "one:a"))["reason"]
    for other, message in (("moved", "data or split differ"), ("rescored", "different code")):
        with pytest.raises(UserError, match=message):
            compare(lab.store, "one:a", f"{other}:a")
    with pytest.raises(UserError, match="several studies have an arm 'a'"):
        compare(lab.store, "a", "a")


def test_a_search_is_judged_by_its_winners(lab):
    lab.search(arms=("plain", "moe"))
    row = only(compare(lab.store, "hunt"))
    assert (row["arm"], row["verdict"], row["seeds"]) == ("moe", "better", 3)
    assert row["reference_score"] == pytest.approx(0.71, abs=0.002)
