"""What a run trains, skips and records. Tune is left out here; test_ray.py has it."""

import errno
import json
import re
import shutil
import time

import polars as pl
import pytest
from PIL import Image

import angiosweep
from angiosweep.errors import UserError
from angiosweep.store import jobs
from angiosweep.store.files import Files
from tests.conftest import ROOT
from tests.tiny import tiny_moe
from tests.toys import PLUGIN, Killed, by_arm, scores, toy_study, write_phantoms

ARMS = {"narrow": {}, "wide": {"model": {"width": 6, "dropout": 0.1, "batch_norm": True}}}


def plan(bench, *overrides, **changes):
    dry = bench.run(*overrides, options={"dry_run": True}, **changes)
    return [(row["arm"], row["action"], row["why"]) for row in dry.trials]


def test_nothing_is_trained_twice_in_any_study(bench):
    bench.run(arms=ARMS | {"again": {}})
    assert len(bench.epochs) == 2 * 3
    bench.run(arms=ARMS)
    bench.run("resources.cpus_per_worker=2", name="other", arms={"renamed": ARMS["wide"]})
    assert len(bench.epochs) == 2 * 3
    bench.run("seeds=2", arms=ARMS)
    assert len(bench.epochs) == len(set(bench.epochs)) == 4 * 3
    assert bench.table("trials").sort("created")["seed"].to_list() == [1, 1, 2, 2]


def test_within_a_seed_the_longest_trial_goes_first(bench):
    arms = {"brief": {}, "slow": {"model": {"pause": 0.05}}, "large": {"train": {"image_size": 33}}}
    bench.run("seeds=2", "base.train.epochs=1", "base.train.images_per_epoch=20", arms=arms)
    members = {row["trial"]: (row["seed"], row["arm"]) for row in bench.table("studies").to_dicts()}
    order = [members[trial] for trial, _ in bench.epochs]
    assert order[:4] == [(1, "large"), (1, "brief"), (1, "slow"), (2, "slow")]


def test_a_trial_leaves_its_weights_masks_costs_and_provenance(bench):
    bench.run()
    (trial,), (run,) = bench.table("trials").to_dicts(), bench.table("runs").to_dicts()
    names = sorted(path.name.split("-")[0] for path in bench.store.glob("trials/*/*/*"))
    assert names == ["masks", "weights.safetensors"]
    assert trial["parameters"] == trial["active_parameters"] == 4 * 26 + 37
    assert trial["flops"] == 2 * 32 * 32 * 4 * (25 + 9)
    assert trial["peak_memory"] > 0
    assert trial["device_hours"] == pytest.approx(bench.table("epochs")["seconds"].sum() / 3600)
    val = bench.table("evaluations").filter(split="val")["dice"].item()
    assert trial["best_dice"] == bench.table("epochs")["dice"].max() == pytest.approx(val)
    assert run["plugins"] == [{"file": "toy.py", "source": PLUGIN.encode()}]
    assert run["synthetic"] and "torch" in json.loads(run["versions"])


def test_a_new_external_set_or_a_corrected_test_mask_is_only_scored(bench, tmp_path):
    data, other = write_phantoms(tmp_path / "ours", 0), write_phantoms(tmp_path / "theirs", 1)
    bench.run(options={"data": data})
    moved = data.rename(tmp_path / "moved")
    bench.run(options={"data": moved, "external": [other]})
    assert sorted(bench.table("evaluations")["split"]) == ["test", "theirs", "val"]
    mask = moved / bench.table("cases").filter(split="test")["case"][0].replace("images", "masks")
    Image.open(mask).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(mask)
    bench.run(options={"data": moved})
    assert sorted(bench.table("evaluations")["split"]) == ["test", "test", "theirs", "val"]
    assert len(bench.epochs) == 3


def test_a_dry_run_says_why_and_writes_nothing(bench):
    assert plan(bench) == [("base", "train", "new")]
    assert not bench.store.exists()
    bench.run()
    before = sorted(bench.store.rglob("*"))
    assert plan(bench, "seeds=2") == [
        ("base", "done", "in the store"),
        ("base", "train", "a new seed"),
    ]
    assert plan(bench, "base.train.lr=0.1")[0][2] == "settings changed: train.lr"
    assert plan(bench, "data.split.seed=1")[0][2].startswith("data changed")
    assert plan(bench, "data.tolerance=3")[0][1] == "score"
    assert sorted(bench.store.rglob("*")) == before


def test_a_dry_run_steps_each_arm_and_finds_the_router_that_cannot_learn(tmp_path, tiny_weights):
    arms = {"top_k": {}, "top_1": {"model": {"top_k": 1}}}
    study = toy_study(tmp_path, base=tiny_moe(tiny_weights), arms=arms)
    dry = angiosweep.run(study, store=tmp_path / "store", dry_run=True)
    assert dry.arms["top_k"]["no_gradient"] == []
    assert "adapters.*.router.project.weight" in dry.text()
    assert "Would train 2 trial(s)" in dry.text()
    assert all(row["seconds"] > 0 < row["peak_memory"] for row in json.loads(dry.text("json")))


def test_edited_code_retrains_unless_the_user_accepts_the_old_results(bench):
    bench.run()
    (bench.folder / "toy.py").write_text(f"# only a comment\n{PLUGIN}")
    assert plan(bench)[0][1] == "done"
    (bench.folder / "toy.py").write_text(f"{PLUGIN}\nUNUSED = 1\n")
    assert plan(bench) == [("base", "train", "code changed: plug-in toy.py")]
    bench.run(options={"accept_old": True})
    bench.run()
    assert len(bench.epochs) == 3
    assert bench.table("studies")["accepted_for"].count() == 2
    (bench.folder / "toy.py").write_text(f"{PLUGIN}\nUNUSED = 2\n")
    bench.run()
    assert len(bench.epochs) == 6


@pytest.mark.parametrize("epochs", [1, 2, 3, 5])
def test_a_killed_run_repeats_no_epoch_and_ends_with_the_same_scores(bench, epochs):
    bench.run(arms=ARMS, options={"store": bench.folder / "undisturbed"})
    bench.epochs.clear()
    bench.die_after = epochs  # 3: the weights are there, but not the completion marker
    with pytest.raises(Killed):
        bench.run(arms=ARMS)
    bench.run(arms=ARMS)
    assert len(bench.epochs) == len(set(bench.epochs)) == bench.table("epochs").height == 6
    assert scores(bench.store).equals(scores(bench.folder / "undisturbed"))
    assert not list(bench.store.glob("trials/*/*/checkpoint*"))


def test_a_damaged_checkpoint_is_not_resumed_from(bench):
    bench.die_after = 2
    with pytest.raises(Killed):
        bench.run()
    (checkpoint,) = bench.store.glob("trials/*/*/checkpoint*")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-1] + b"!")
    assert not bench.run().failures
    assert [epoch for _, epoch in bench.epochs] == [1, 2, 1, 2, 3]


def test_faults_are_recorded_with_their_cause_and_not_repeated(bench, cli):
    faults = {f: {"model": {"fault": f}} for f in ("raises", "shape", "nan", "memory", "none")}
    study = toy_study(bench.folder, arms=faults)
    first = cli("run", study, "--store", bench.store, "--format", "json")
    rows = by_arm(bench.store)
    assert {arm: (row["state"], row["cause"]) for arm, row in rows.items()} == {
        "raises": ("failed", "bug"),
        "shape": ("failed", "bug"),
        "nan": ("diverged", None),
        "memory": ("failed", "out_of_memory"),
        "none": ("complete", None),
    }
    assert first.returncode == 1
    assert re.search(r"toy.py, line \d+: KeyError: 'a slip'", first.stderr)
    assert "toy.py: ValueError: the model returned [4, 32, 32]" in first.stderr
    assert [row["arm"] for row in json.loads(first.stdout) if row["dice"]] == ["none"]
    attempts = angiosweep.open_store(bench.store).scan("trials").collect().height
    assert cli("run", study, "--store", bench.store).returncode == 1
    assert angiosweep.open_store(bench.store).scan("trials").collect().height == attempts
    cli("run", study, "--store", bench.store, "--retry-failed")
    assert angiosweep.open_store(bench.store).scan("trials").collect().height == attempts + 2 * 3
    (status,) = json.loads(cli("status", "--store", bench.store, "--format", "json").stdout)
    assert (status["done"], status["failed"], status["diverged"]) == (1, 3, 1)
    assert "a slip" in cli("status", "toys", "--store", bench.store).stdout


def test_a_full_disk_ends_the_run_and_blames_no_trial(bench, monkeypatch):
    def fill(descriptor):
        if len(bench.epochs) == 4:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="disk is full"):
        patch.setattr("os.fsync", fill)
        bench.run(arms=ARMS)
    assert not list(bench.store.rglob("*.partial"))
    assert not bench.run(arms=ARMS).failures
    assert len(bench.epochs) == len(set(bench.epochs)) == 6


def test_a_trial_in_another_jobs_hands_is_left_to_it(bench, monkeypatch):
    elsewhere = bench.folder / "elsewhere"
    bench.run(arms=ARMS, options={"store": elsewhere, "shard": (0, 2)})
    ((theirs, _),) = bench.epochs[:1]
    bench.epochs.clear()
    files, listen = Files(bench.store), jobs.heartbeats
    jobs.Pulse(files, jobs.Heartbeat("other", "toys", (theirs,), host="another machine")).beat()

    def finish_late(*arguments):
        if len(bench.epochs) == 3:
            shutil.copytree(elsewhere / "tables", bench.store / "tables", dirs_exist_ok=True)
            files.remove([jobs.job_file("other")])
        return listen(*arguments)

    monkeypatch.setattr(jobs, "heartbeats", finish_late)
    bench.run(arms=ARMS)
    assert theirs not in dict(bench.epochs)
    assert bench.table("trials")["state"].to_list() == ["complete"] * 2
    assert not jobs.Heartbeat("old", "toys", host="gone", written=time.time() - 100).alive


def test_folds_score_each_patient_once_by_a_model_that_never_saw_it(bench):
    bench.run("data.folds=3")
    tested = bench.table("cases").filter(split="test")
    assert tested["group"].n_unique() == tested.height == 12
    assert tested["trial"].n_unique() == 3


def test_an_outside_methods_masks_become_an_arm(bench, tmp_path):
    data = write_phantoms(tmp_path / "ours", 0)
    shutil.copytree(data / "masks", tmp_path / "perfect")
    arms = {"toy": {}, "oracle": {"predictions": ["perfect"]}}
    for _ in range(2):
        board = json.loads(bench.run(arms=arms, options={"data": data}).text("json"))
    assert (board[0]["arm"], board[0]["dice"]) == ("oracle", 1)
    assert bench.table("evaluations").height == 4


def test_the_docs_plug_in_runs_from_a_folder_of_the_users(bench, tiny_weights):
    page = (ROOT / "docs/plugins.md").read_text()
    plugin, study = (
        re.search(rf"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "yaml")
    )
    assert len(plugin.splitlines()) < 30
    (bench.folder / "conv_adapter.py").write_text(plugin)
    (bench.folder / "mine.yaml").write_text(study)
    small = ["seeds=1", "data.phantoms={patients: 8, size: 32}", "base.train.image_size=32"]
    small += ["base.model.backbone=test_vit", f"base.model.weights={tiny_weights}"]
    assert not angiosweep.run(bench.folder / "mine.yaml", small, store=bench.store).failures
    kernel = pl.col("config").str.json_path_match("$.model.adapter.kernel")
    assert set(bench.table("trials").select(kernel).to_series()) == {None, "3", "7"}


@pytest.mark.parametrize(
    ("harm", "overrides", "message"),
    [
        (lambda data: shutil.rmtree(data), [], "ours"),
        (lambda data: (data / "masks/3.png").unlink(), [], "3.png"),
        (
            lambda d: (d / "images/3.png").write_bytes((d / "images/3.png").read_bytes()[:200]),
            [],
            "3.png",
        ),
        (lambda data: (data / "../toy.py").write_text("import gone"), [], "toy.py, line 1"),
        (print, ["base.model.wdth=3"], "Did you mean 'width'"),
        (print, ["resources.workers=5"], "cannot be shared by 5 workers"),
        (print, ["resources.workers=2", "base.model.batch_norm=true"], "only on GPUs"),
    ],
)
def test_a_mistake_gets_one_message_and_harms_nothing(bench, cli, harm, overrides, message):
    data = write_phantoms(bench.folder / "ours", 0)
    bench.run(options={"data": data})
    before = sorted(bench.store.rglob("*"))
    harm(data)
    study = bench.folder / "toys.yaml"
    result = cli("run", study, "seeds=2", *overrides, "--data", data, "--store", bench.store)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("error: ") == 1
    assert message in result.stderr.partition("error: ")[2]
    assert sorted(bench.store.rglob("*")) == before
