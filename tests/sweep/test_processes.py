"""The commands as users start them: whole processes, real Ray nodes and a real S3 server."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

import angiosweep
from angiosweep.store.files import Files
from benchmarks.rig import BUCKET, ROOT, end, family, kill, ray_nodes, s3_server, wait_for
from tests.toys import scores, toy_study

COMMAND = [sys.executable, "-m", "angiosweep"]
SLOW = {"model": {"pause": 0.035, "dropout": 0.2}}


def interrupt(study, store, signal_number, ready):
    """Start `run`, and send its driver a signal once the store is `ready`."""
    driver = subprocess.Popen(
        [*COMMAND, "run", study, "--store", store],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background shell ignores it
    )
    try:
        wait_for(
            lambda: (store / "angiosweep.json").exists() and ready(angiosweep.open_store(store)),
            "trials",
        )
        everyone = family(driver.pid)
        driver.send_signal(signal_number)
        driver.wait(60)
        kill(everyone)
        return driver.returncode, driver.stderr.read()
    finally:
        end(driver)


def completed(store):
    return store.scan("trials").filter(state="complete").collect()


def test_ctrl_c_and_sigkill_leave_a_store_that_ends_with_the_same_scores(bench):
    study, store = toy_study(bench.folder, base=SLOW, seeds=12), bench.folder / "disturbed"
    status, said = interrupt(study, store, signal.SIGINT, lambda s: completed(s).height >= 1)
    assert (status, "Traceback" in said) == (130, False)
    before = completed(angiosweep.open_store(store)).height
    interrupt(study, store, signal.SIGKILL, lambda s: completed(s).height > before)
    finished = set(completed(angiosweep.open_store(store))["trial"])
    assert len(finished) < 12
    angiosweep.run(study, store=store)
    assert not finished & set(dict(bench.epochs))
    angiosweep.run(study, store=bench.store)
    assert completed(angiosweep.open_store(store)).height == 12
    assert scores(store).equals(scores(bench.store))


def test_a_search_killed_with_sigkill_loses_and_repeats_nothing(bench):
    search = {"space": {"train.lr": {"low": 1e-4, "high": 0.1, "log": True}}, "finalists": 1}
    study = toy_study(bench.folder, base=SLOW, budget={"trials": 16}, **search)
    interrupt(
        study,
        bench.store,
        signal.SIGKILL,
        lambda s: s.studies.filter("pruned").collect().height >= 2,
    )
    over = bench.table("trials").filter(state="complete")["trial"].to_list()
    over += bench.table("studies").filter("pruned")["trial"].to_list()
    known = set(bench.table("studies")["trial"])
    result = angiosweep.run(study, store=bench.store)
    candidates = set(bench.table("studies").filter(run=result.run, role="candidate")["trial"])
    assert len(candidates) == 16 and known <= candidates
    assert bench.epochs and not set(over) & set(dict(bench.epochs))


def test_two_jobs_share_one_study_between_them(tmp_path):
    study, store = (
        toy_study(tmp_path, base={"model": {"pause": 0.05}}, seeds=14),
        tmp_path / "store",
    )
    jobs = [subprocess.Popen([*COMMAND, "run", study, "--store", store]) for _ in range(2)]
    try:
        assert [job.wait(180) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            end(job)
    markers = completed(angiosweep.open_store(store))
    assert (markers.height, markers["trial"].n_unique(), markers["run"].n_unique()) == (14, 14, 2)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A head with no cores to train on and two nodes of one, sharing nothing but S3."""
    checkout = tmp_path_factory.mktemp("checkout")
    for folder in ("platform", "jobs", "search_spaces"):
        shutil.copytree(ROOT / folder, checkout / folder)
    with (
        s3_server() as server,
        ray_nodes(server.env) as nodes,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in server.env.items():
            patch.setenv(name, value)
        nodes.start_head(0, checkout)
        nodes.add_node(1)
        nodes.add_node(1)
        nodes.checkout = checkout
        yield nodes


def submit(cluster, tiny_weights, *arguments, options=(), cwd=ROOT):
    small = ["seeds=1", "only=[top_k]", "data.phantoms={patients: 8, size: 32}"]
    small += [
        "base.train.image_size=32",
        "base.model.backbone=test_vit",
        f"base.model.weights={tiny_weights}",
    ]
    job = ["python", "jobs/ablate_moe.py", *small, *arguments]
    return cluster.ray("job", "submit", *options, "--", *job, cwd=cwd)


def test_a_submitted_trial_spans_two_nodes_that_share_only_s3(cluster, tiny_weights):
    uri = f"s3://{BUCKET}/spans"
    job = submit(cluster, tiny_weights, "resources.workers=2", "--store", uri)
    assert job.returncode == 0, job.stdout
    assert angiosweep.open_store(uri).trials.collect()["workers", "nodes"].rows() == [(2, 2)]
    for node in ("node1", "node2"):
        fetched = {path.name for path in (cluster.folder / node / "cache").iterdir()}
        assert {"packs", "weights"} <= fetched
    board = subprocess.check_output([*COMMAND, "leaderboard", "--store", uri, "--format", "json"])
    assert [(row["arm"], row["seeds"]) for row in json.loads(board)] == [("top_k", 1)]
    files, secret = Files(uri), os.environ["AWS_SECRET_ACCESS_KEY"]
    assert secret not in job.stdout + str(angiosweep.open_store(uri).runs.collect().rows())
    assert not any(secret.encode() in data for data in files.read_all(files.listing("")).values())


def test_a_working_dir_job_runs_the_submitted_code_and_keeps_its_results(
    cluster, tiny_weights, tmp_path
):
    copy = shutil.copytree(cluster.checkout, tmp_path / "edited")
    costs = copy / "platform/angiosweep/training/costs.py"
    costs.write_text(costs.read_text().replace("counter.get_total_flops()", "12345"))
    job = submit(cluster, tiny_weights, options=["--working-dir", "."], cwd=copy)
    assert job.returncode == 0, job.stdout
    assert (
        angiosweep.open_store(cluster.checkout / "results").trials.collect()["flops"].item()
        == 12345
    )


def test_a_dead_node_and_a_stopped_job_cost_an_epoch_each(cluster, bench):
    uri = f"s3://{BUCKET}/faults"
    study = toy_study(bench.folder, base=SLOW | {"train": {"epochs": 30}}, seeds=2)
    job = ["--", *COMMAND, "run", study, "--store", uri]
    files = Files(uri)

    def epochs():
        return sorted(
            int(name[-17:-12]) for name in files.listing("trials") if "checkpoint" in name
        )

    cluster.ray("job", "submit", "--submission-id", "first", "--no-wait", *job)
    wait_for(lambda: len(epochs()) > 1, "both trials")
    cluster.ray("job", "stop", "first")
    cluster.ray("job", "submit", "--submission-id", "second", "--no-wait", *job)
    stopped = epochs()
    wait_for(lambda: min(epochs(), default=0) > max(stopped), "both trials to go on")
    end(cluster.processes[-1])
    assert "trying again" in cluster.ray("job", "logs", "--follow", "second").stdout
    angiosweep.run(study, store=bench.store)
    assert scores(uri).equals(scores(bench.store))
    starts = angiosweep.open_store(uri).scan("trials").filter(state="started").collect()
    assert (starts["epochs"] == 0).sum() <= 2 < starts.height
