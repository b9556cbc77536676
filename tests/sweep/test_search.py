import json

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from optuna.trial import TrialState

from angiosweep.errors import UserError
from angiosweep.study.config import parse_config
from angiosweep.sweep import search
from angiosweep.sweep.dry_run import DryRun
from tests.tiny import tiny_moe
from tests.toys import Killed

SPACE = {"model.width": {"low": 1, "high": 8}, "train.lr": {"low": 1e-4, "high": 0.1, "log": True}}
SEARCH = {"space": SPACE, "budget": {"trials": 8}, "finalists": 0}
SEARCH["sampler"] = {"name": "tpe", "n_startup_trials": 3}


@pytest.fixture
def searches(monkeypatch):
    """Every `Search` that is made, to look into."""
    made, make = [], search.Search
    monkeypatch.setattr(search, "Search", lambda *a: made.append(make(*a)) or made[-1])
    return made


def members(bench, role="candidate"):
    last = bench.table("runs").sort("created")["run"][-1]
    return bench.table("studies").filter(run=last, role=role).sort("number", "seed")


def test_optuna_is_told_the_truth_and_only_finalists_see_the_test_set(bench, searches):
    result = bench.run("finalists=2", "seeds=2", **SEARCH)
    found, finalists = members(bench), members(bench, "finalist")
    assert found.height == 8 and 0 < found["pruned"].sum() < 8
    trials = bench.table("trials")
    for candidate in searches[0].arms[0].candidates.values():
        told = searches[0].arms[0].optuna.trials[candidate.trial.number]
        curve = (
            bench.table("epochs").filter(trial=candidate.planned.work.trial).sort("epoch")["dice"]
        )
        assert list(told.intermediate_values.values()) == curve.to_list()
        assert told.state == (TrialState.COMPLETE if len(curve) == 3 else TrialState.PRUNED)
        assert len(curve) < 3 or told.value == curve.max()
    best = trials.filter(seed=1, state="complete").top_k(2, by="best_dice")["recipe"]
    assert set(finalists["recipe"]) == set(best)
    assert finalists["seed"].to_list() == [2, 3, 2, 3]
    assert set(bench.table("evaluations").filter(split="test")["trial"]) == set(finalists["trial"])
    assert "width:" in result.text()


def test_a_small_space_is_used_up_with_no_config_trained_twice(bench):
    space = {"model.width": [1, 2, 3], "model.batch_norm": [True, False]}
    for _ in range(2):
        bench.run("budget.trials=50", **SEARCH | {"space": space})
    assert members(bench).height == 6
    assert len(bench.epochs) == len(set(bench.epochs))


@pytest.mark.parametrize("epochs", [4, 7])
def test_a_killed_search_goes_on_with_its_pruning_history(bench, epochs):
    bench.die_after = epochs
    with pytest.raises(Killed):
        bench.run(**SEARCH)
    before = members(bench)["trial"].to_list()
    bench.run(**SEARCH)
    assert members(bench)["trial"].to_list()[: len(before)] == before
    assert members(bench).height == 8
    assert len(bench.epochs) == len(set(bench.epochs))


def test_a_raised_budget_prunes_its_first_trial_by_the_old_history(bench):
    bench.run("budget.trials=3", **SEARCH | {"space": {"train.lr": [0.02, 0.03, 0.04]}})
    bench.epochs.clear()
    bench.run("budget.trials=4", **SEARCH | {"space": {"train.lr": [0.02, 0.03, 0.04, 1e-9]}})
    assert [epoch for _, epoch in bench.epochs] == [1]
    assert members(bench)["pruned_epoch"][-1] == 1

    # An ablation that needs the pruned trial carries it on, and the search still has it as pruned.
    assert bench.table("trials").filter(trial=bench.epochs[0][0])["state"].item() == "paused"
    bench.run("base.train.lr=1e-9", name="ablation")
    assert bench.epochs == [(bench.epochs[0][0], epoch) for epoch in (1, 2, 3)]
    bench.run("budget.trials=4", **SEARCH | {"space": {"train.lr": [0.02, 0.03, 0.04, 1e-9]}})
    assert members(bench)["pruned"][-1]


def test_trials_of_other_studies_start_a_search_warm_where_they_fit_its_space(bench):
    bench.run(name="ablation", grid={"model.width": [2, 3, 9], "model.dropout": [0, 0.5]})
    bench.epochs.clear()
    bench.run(**SEARCH | {"space": {"model.width": {"low": 1, "high": 4}}})

    def widths(role):
        return sorted(json.loads(p)["model.width"] for p in members(bench, role)["params"])

    assert (widths("prior"), widths("candidate")) == ([2, 3], [1, 4])
    assert len(dict(bench.epochs)) == 2


def test_a_trial_that_goes_nan_is_diverged_and_never_ranks(bench, searches):
    result = bench.run("finalists=2", **SEARCH | {"space": {"model.fault": ["nan", "none"]}})
    assert sorted(bench.table("trials")["state"]) == ["complete", "complete", "diverged"]
    assert members(bench, "finalist")["params"].to_list() == ['{"model.fault": "none"}']
    told = {
        t.user_attrs["state"]: t.state for t in searches[0].arms[0].optuna.trials if t.user_attrs
    }
    assert told == {"complete": TrialState.COMPLETE, "diverged": TrialState.FAIL}
    assert not result.failures


def test_arms_get_equal_budgets_and_share_the_points_they_have_in_common(bench):
    arms = {"free": {}, "fixed": {"model": {"width": 2}}}
    space = {"model.width": [2, 3], "train.lr": [0.01, 0.02, 0.03]}
    bench.run("budget.trials=3", "finalists=1", **SEARCH | {"space": space, "arms": arms})
    assert members(bench)["arm"].value_counts()["count"].to_list() == [3, 3]
    assert sorted(members(bench, "finalist")["arm"]) == ["fixed", "free"]
    assert len(bench.epochs) == len(set(bench.epochs))


def test_several_objectives_put_the_pareto_front_first(bench):
    space = {"model.width": [1, 2, 4, 8]}
    result = bench.run("finalists=1", "objectives=[dice, flops]", **SEARCH | {"space": space})
    assert not members(bench)["pruned"].any()
    assert "Pareto" in result.text()


def test_a_budget_of_hours_counts_training_time_across_runs(bench):
    changes = SEARCH | {"budget": {"hours": 0.5 / 3600}, "base": {"model": {"pause": 0.02}}}
    bench.run(**changes)
    seconds = bench.table("trials").sort("created")["seconds"]
    assert seconds[:-1].sum() < 0.5 <= seconds.sum()
    bench.run(**changes)
    assert bench.table("trials").height == len(seconds)


@pytest.mark.parametrize("sampler", ["random", "gp", "nsga2", "qmc"])
@pytest.mark.parametrize("pruner", ["median", "hyperband"])
def test_other_samplers_and_pruners_work(bench, sampler, pruner):
    bench.run("budget.trials=3", **SEARCH | {"sampler": sampler, "pruner": pruner})
    assert members(bench)["trial"].n_unique() == 3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampler=tep", "Did you mean 'tpe'"),
        ("pruner={name: median, warmup: 1}", "Did you mean 'n_warmup_steps'"),
        ("space.model.width={low: 9, high: train.epochs}", "is empty"),
    ],
)
def test_a_search_that_cannot_start_says_why(bench, override, message):
    with pytest.raises(UserError, match=message):
        bench.run(override, **SEARCH)
    assert not bench.store.exists()


AXES = {
    "model.experts": st.lists(st.integers(0, 6), min_size=1, max_size=3),
    "model.top_k": st.sampled_from(
        [[1, 3, "all"], {"low": 2, "high": "model.experts"}, {"low": 0, "high": 9}]
    ),
    "model.stages": st.builds(
        dict,
        subset_of=st.sets(st.integers(1, 5), min_size=1).map(sorted),
        allow_empty=st.booleans(),
    ),
    "model.bottleneck_ratio": st.builds(dict, low=st.integers(-1, 1), high=st.just(2)),
    "model.decoder_width": st.just({"low": 7, "high": 17}),
}


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.fixed_dictionaries({"train.epochs": st.just([1, 2])}, optional=AXES))
def test_random_spaces_yield_only_valid_and_distinct_configs(bench, searches, tiny_weights, space):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("angiosweep.sweep.run.dry_search", lambda _: DryRun([], {}, ""))
            patch.setattr("angiosweep.sweep.run.check_models", lambda *_: None)
            study = SEARCH | {"space": space, "base": tiny_moe(tiny_weights)}
            bench.run(options={"dry_run": True}, **study)
    except UserError as error:
        assert "no point of the space works" in str(error)
        return
    works = list(iter(searches[-1].arms[0].suggest, None))
    assert 2 <= len(works) == len({work.trial for work in works}) <= 8
    for work in works:
        model = parse_config(work.recipe.config).model
        assert not model.stages or 1 <= model.top_k <= model.experts
        assert model.bottleneck_ratio > 0 and model.decoder_width % 8 == 0


def test_a_dry_run_of_a_search_counts_what_is_left(bench):
    bench.run("budget.trials=2", **SEARCH)
    dry = bench.run("finalists=1", options={"dry_run": True}, **SEARCH)
    assert [row["action"] for row in dry.trials] == ["done", "done"]
    assert dry.arms["search"]["trials"] == 6 + 1
    assert bench.table("runs").select(pl.len()).item() == 1
