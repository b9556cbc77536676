import json

import pytest

from angiosweep.store.tables import create_store


@pytest.fixture(scope="module")
def store(new_lab):
    lab = new_lab()
    run = lab.run("ablation", [("top_k", "single")], synthetic=True)
    for arm in ("single", "top_k"):
        member = lab.enrol(run, arm, 1, trial=f"{arm[0]}111")
        scores = {"val": 0.7, "test": [0.5, 0.7]}
        lab.train(run, member, scores, curve=[0.4, 0.7], settings={"experts": 4})
    error = "Traceback:\n  \x1b[31mZeroDivisionError"
    broken = lab.enrol(run, "broken", 1, trial="b111")
    lab.train(run, broken, state="failed", cause="bug", error=error)
    return lab.path


@pytest.mark.parametrize(
    ("command", "says"),
    [
        (["leaderboard", "ablaton"], "Did you mean 'ablation'"),
        (["leaderboard", "--metric", "f1"], "hd95"),
        (["leaderboard", "--split", "tset"], "Known: test, val"),
        (["leaderboard", "--dataset", "nope"], "clinic"),
        (["leaderboard", "--where", "experts = 4"], "Did you mean 'model.experts'"),
        (["leaderboard", "--where", "model.expert = 4"], "Did you mean 'model.experts'"),
        (["leaderboard", "--where", "arm = top_k"], "single quotes"),
        (["leaderboard", "--where", "dice >"], "SQL condition"),
        (["leaderboard", "--where", "dice"], "--where"),
        (["leaderboard", "--where", "dice > 'high'"], "--where"),
        (["leaderboard", "--group-by", "train.rate"], "train.lr"),
        (["leaderboard", "--group-by", "dice"], "model.experts"),
        (["compare", "nope"], "Known: ablation"),
        (["compare", "ablation:topk", "ablation:single"], "Did you mean 'top_k'"),
        (["compare", "topk", "single"], "Did you mean 'top_k'"),
        (["compare", "ablation", "--metric", "Dice"], "Did you mean 'dice'"),
        (["compare", "ablation", "--split", "train"], "Known: test, val"),
        (["compare", "ablation", "--margin", "-1"], "0 or more"),
        (["show", "fff"], "ablation:top_k"),
        (["show", "ablation:nope"], "Known: broken, single, top_k"),
        (["query", "SELEC 1"], "The tables are runs, studies"),
        (["query", "SELECT * FROM trial"], "trials"),
        (["query", "SELECT dize FROM epochs"], "epochs: trial, attempt, epoch, loss, dice"),
        (["query", "SELECT * FROM read_csv('absent.csv')"], "reads no files"),
        (["query", ""], "The tables are"),
        (["report", "nope"], "Known: ablation"),
        (["report", "ablation", "-o", "."], "cannot write"),
        (["dashboard", "ablation"], "not a search"),
    ],
)
def test_a_mistake_gets_a_message_that_says_what_exists(cli, store, command, says):
    done = cli(*command, "--store", store)
    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr


@pytest.mark.parametrize(
    "command",
    [["leaderboard"], ["compare", "s"], ["compare", "a", "b"], ["show", "ab"], ["report", "s"]],
)
def test_a_missing_or_empty_store_is_named(cli, tmp_path, command):
    done = cli(*command, "--store", tmp_path)
    assert done.returncode == 2 and "there is no store" in done.stderr
    create_store(tmp_path)
    done = cli(*command, "--store", tmp_path)
    assert done.returncode == 2 and "holds no studies yet" in done.stderr


def test_query_joins_tables_and_changes_nothing(cli, store):
    def ask(sql):
        return cli("query", sql, "--store", store, "--format", "json")

    sql = (
        "SELECT arm, MIN(dice) AS worst FROM cases JOIN studies USING (trial) "
        "WHERE split = 'test' GROUP BY arm ORDER BY arm"
    )
    for destructive in ("DELETE FROM cases", "DROP TABLE cases", "TRUNCATE cases"):
        ask(destructive)
    done = ask(sql)
    assert json.loads(done.stdout) == [{"arm": arm, "worst": 0.5} for arm in ("single", "top_k")]
    assert "synthetic" in done.stderr and "ablation" in done.stderr
    assert {"name": "routing"} in json.loads(ask("SHOW TABLES").stdout)


def test_show_gives_config_curves_scores_and_provenance(cli, store):
    trial = json.loads(cli("show", "ablation:top_k", "--store", store, "--format", "json").stdout)
    assert (trial["trial"], trial["config"]["model"]["experts"]) == ("t111", 4)
    assert [epoch["dice"] for epoch in trial["curves"]] == [0.4, 0.7]
    assert {each["split"]: each["dice"] for each in trial["evaluations"]} == {
        "val": 0.7,
        "test": 0.6,
    }
    assert (trial["git_commit"], trial["versions"]) == ("abc1234", {"torch": "2.9.0"})
    assert trial["used_by"][0]["arm"] == "top_k"


def test_show_gives_a_failed_trials_error(cli, store):
    text = cli("show", "b1", "--store", store).stdout
    assert "Error (bug)" in text and "Traceback:\n  \\x1b[31mZeroDivisionError" in text
