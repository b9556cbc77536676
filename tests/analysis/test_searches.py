import json

import optuna
import pytest
import yaml

from angiosweep.analysis.leaderboard import leaderboard
from angiosweep.analysis.optuna_study import importances
from angiosweep.analysis.searches import history
from angiosweep.analysis.summary import summary


def test_history_tells_the_truth_about_each_candidate(lab):
    lab.search()
    rows = history(lab.store, "hunt")
    assert rows["number"].to_list() == list(range(14))
    assert rows["state"].head(4).to_list() == ["complete", "pruned", "diverged", "complete"]
    assert rows["dice"].head(3).to_list() == [0.6, pytest.approx(0.51), None]


@pytest.mark.parametrize(("finisher", "state"), [("ablation", "pruned"), ("hunt", "complete")])
def test_a_trial_stays_pruned_in_a_search_when_another_study_finishes_it(lab, finisher, state):
    search = lab.run("hunt", kind="search")
    member = lab.enrol(search, "search", 0, role="candidate", number=0)
    lab.add("studies", member | {"pruned": True, "pruned_epoch": 1})
    lab.train(search, member, state="paused", curve=[0.3])
    later = lab.run(finisher, kind="search")
    again = lab.enrol(later, "search", 0, role="candidate", number=0)
    lab.train(later, again, {"val": 0.9}, curve=[0.3, 0.9], attempt="second")
    assert history(lab.store, "hunt")["state", "dice"].row(0) == (
        state,
        0.3 if state == "pruned" else 0.9,
    )
    assert (leaderboard(lab.store, ["hunt"])["rank"].item() is None) == (state == "pruned")


def test_importances_find_the_setting_that_matters(lab):
    run = lab.search(count=30)
    shares = importances(history(lab.store, "hunt"), json.loads(run["definition"]))
    assert next(iter(shares)) == "model.experts" and shares["model.experts"] > 0.6
    assert importances(history(lab.store, "hunt").head(3), {}) == {}


def test_the_summary_ends_in_the_winners_as_yaml(lab):
    lab.search(objectives=("dice", "active_parameters"), arms=("plain", "no: #1"))
    text = summary(lab.store, "hunt")
    for part in ("Best candidates of plain", "Pareto front", "What mattered", "no: #1 is better"):
        assert part in text
    arms = yaml.safe_load(text[text.index("\narms:") :])["arms"]
    assert set(arms) == {"plain", "no: #1"}
    assert arms["plain"]["model"]["experts"] == 13 and arms["plain"]["train"] == {"lr": 0.0003}


def test_the_summary_of_a_run_keeps_to_its_cohort(lab, noisy):
    first = lab.study("s", {"a": noisy(0.7), "b": noisy(0.8)})
    lab.study("s", {"c": noisy(0.7)}, cohort="e15e", dataset="elsewhere")
    text = summary(lab.store, "s", run=first["run"])
    assert "b is better than a" in text and "elsewhere" not in text
    assert [row["arm"] for row in json.loads(summary(lab.store, "s", "json"))] == ["c"]


@pytest.mark.parametrize("kind", ["ablation", "search"])
def test_a_study_that_has_trained_nothing_can_be_read(lab, cli, tmp_path, kind):
    run = lab.run("s", [("b", "a")], kind=kind)
    assert isinstance(summary(lab.store, "s"), str)
    for arm in "ab":
        lab.enrol(run, arm, 1, role="arm" if kind == "ablation" else "candidate")
    assert "pending" in summary(lab.store, "s")
    for command in (["leaderboard"], ["compare", "s"], ["report", "s", "-o", tmp_path / "r.html"]):
        assert cli(*command, "--store", lab.path).returncode == 0


def test_optuna_opens_the_dashboard_file_and_agrees_on_the_pareto_front(lab, cli, tmp_path):
    lab.search(objectives=("dice", "active_parameters"))
    target = tmp_path / "search.db"
    for _ in range(2):
        done = cli("dashboard", "hunt", "-o", target, "--store", lab.path)
    assert f"optuna-dashboard sqlite:///{target}" in done.stdout
    study = optuna.load_study(study_name="hunt:search", storage=f"sqlite:///{target}")
    trials = study.trials
    assert [trial.state.name for trial in trials[:4]] == ["COMPLETE", "PRUNED", "FAIL", "COMPLETE"]
    assert len(trials) == 14 and trials[3].params["model.experts"] == 4
    assert trials[1].intermediate_values == pytest.approx({1: 0.41, 2: 0.51})
    front = history(lab.store, "hunt").filter("pareto")["number"].to_list()
    assert front == [trial.number for trial in study.best_trials] == list(range(5, 14))


def test_the_dashboard_overwrites_no_other_file(lab, cli, tmp_path):
    lab.search(count=4)
    (target := tmp_path / "optuna.db").write_text("a year of work")
    assert cli("dashboard", "hunt", "-o", target, "--store", lab.path).returncode == 2
    assert target.read_text() == "a year of work"
