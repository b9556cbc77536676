"""Studies on one real Ray, which also declares two GPUs that it does not have."""

import os
import threading
from dataclasses import replace

import psutil
import pytest
import torch
from safetensors.torch import load_file

import angiosweep
from angiosweep.errors import UserError
from angiosweep.study.definition import Resources
from angiosweep.sweep.connection import private_ray
from benchmarks.rig import kill, trial_actors, wait_for
from tests.tiny import tiny_moe
from tests.toys import scores, toy_study


@pytest.fixture(scope="module", autouse=True)
def ray():
    with private_ray(dashboard=True, num_cpus=4, num_gpus=2):
        import ray

        yield ray


def weights(store):
    return {p.parts[-3]: load_file(p) for p in store.glob("trials/*/*/weights.safetensors")}


def test_this_ray_listens_on_loopback_only_and_wants_a_token(ray):
    import requests

    ours = psutil.Process().children(recursive=True)
    sockets = [c for process in ours for c in process.net_connections() if c.status == "LISTEN"]
    assert {c.laddr.ip.removeprefix("::ffff:") for c in sockets} <= {"127.0.0.1", "::1"}
    url = ray._private.worker.global_worker.node.webui_url
    assert requests.get(f"http://{url}/api/jobs/", timeout=30).status_code == 401


def test_a_trial_after_others_on_one_actor_equals_that_trial_alone(tmp_path, tiny_weights, ray):
    arms = {
        "unfrozen": {"model": {"frozen": False, "experts": 3}, "train": {"precision": "bf16"}},
        "dropout": {"model": {"name": "toy", "dropout": 0.3}},
        "last": {"train": {"augment": "full"}},
    }
    study = toy_study(tmp_path, base=tiny_moe(tiny_weights), arms=arms)
    actors = len(ray._private.state.actors())
    angiosweep.run(study, ["resources.max_concurrent=1"], store=tmp_path / "after")
    assert len(ray._private.state.actors()) == actors + 1
    angiosweep.run(study, ["only=[last]"], store=tmp_path / "alone")
    ((trial, alone),) = weights(tmp_path / "alone").items()
    torch.testing.assert_close(weights(tmp_path / "after")[trial], alone, rtol=0, atol=0)


def test_two_train_workers_give_one_workers_weights(tmp_path, tiny_weights):
    changes = {"base": tiny_moe(tiny_weights)}
    settings = ["base.train.batch_size=3", "base.model.balance=0.01", "base.train.augment=full"]
    for workers in (1, 2):
        overrides = [*settings, f"resources.workers={workers}"]
        angiosweep.run(toy_study(tmp_path, **changes), overrides, store=tmp_path / str(workers))
    one, two = (angiosweep.open_store(tmp_path / name) for name in "12")
    assert two.evaluations.filter(split="val").collect()["images"].item() == 3
    assert two.trials.collect()["workers"].item() == 2
    torch.testing.assert_close(
        weights(tmp_path / "2"), weights(tmp_path / "1"), atol=1e-5, rtol=1e-4
    )
    for table, order, column in (
        ("epochs", ["epoch"], "dice"),
        ("routing", ["layer", "expert"], "share"),
    ):
        columns = [getattr(s, table).sort(order).collect()[column].to_list() for s in (one, two)]
        assert columns[1] == pytest.approx(columns[0], abs=2e-3)


def test_a_pruned_or_failed_team_frees_its_resources(tmp_path, ray):
    search = {"space": {"model.fault": ["none", "raises"]}, "budget": {"trials": 2}}
    search["pruner"] = {"name": "threshold", "lower": 0.99}
    angiosweep.run(toy_study(tmp_path, **search), ["resources.workers=2"], store=tmp_path / "store")
    trials = angiosweep.open_store(tmp_path / "store").trials.sort("state").collect()
    assert trials["state", "cause", "epochs"].rows() == [("failed", "bug", 0), ("paused", None, 1)]
    assert "toy.py, line" in trials["error"][0]
    wait_for(lambda: ray.available_resources().get("CPU") == 4, "free CPUs", 20)


def test_a_killed_workers_trial_goes_on_from_its_checkpoint(tmp_path, bench):
    study = toy_study(
        tmp_path, base={"model": {"pause": 0.03, "dropout": 0.2}, "train": {"epochs": 12}}
    )
    bench.run(base={"model": {"pause": 0.03, "dropout": 0.2}, "train": {"epochs": 12}})
    bench.restore()
    store = tmp_path / "disturbed"

    def kill_the_worker():
        wait_for(lambda: list(store.glob("trials/*/*/checkpoint-00002.safetensors")), "epoch 2")
        wait_for(lambda: trial_actors(os.getpid()), "the worker")
        kill(trial_actors(os.getpid()))

    threading.Thread(target=kill_the_worker).start()
    assert not angiosweep.run(study, store=store).failures
    starts = angiosweep.open_store(store).scan("trials").filter(state="started").collect()
    first, second = sorted(starts["epochs"])
    assert first == 0 and second >= 2
    assert scores(store).equals(scores(bench.store))


@pytest.mark.parametrize(("gpus", "placed"), [(1, ["0", "1"]), (0.5, ["0", "0", "1", "1"])])
def test_gpu_trials_are_placed_whole_or_packed(tmp_path, monkeypatch, gpus, placed):
    from angiosweep.sweep import tuning
    from angiosweep.sweep.trainable import TrialActor

    class OnPretendGpu(TrialActor):
        """Notes its GPU, waits until the cluster is full, and trains on the CPU."""

        def post(self, progress):
            import time

            if not (note := tmp_path / f"{os.getpid()}.gpu").exists():
                note.write_text(os.environ["CUDA_VISIBLE_DEVICES"])
            while len(list(tmp_path.glob("*.gpu"))) < len(placed):
                time.sleep(0.1)
            return super().post(progress)

        def setup(self, config, job):
            super().setup(config, replace(job, resources=replace(job.resources, gpus_per_worker=0)))

    monkeypatch.setattr(tuning, "TrialActor", OnPretendGpu)
    overrides = [f"resources.gpus_per_worker={gpus}", "seeds=6"]
    assert not angiosweep.run(toy_study(tmp_path), overrides, store=tmp_path / "store").failures
    notes = sorted(tmp_path.glob("*.gpu"), key=lambda path: path.stat().st_mtime_ns)
    assert sorted(note.read_text() for note in notes[: len(placed)]) == placed


def test_a_request_that_can_never_be_met_is_refused(tmp_path):
    overrides = ["resources.workers=3", "resources.gpus_per_worker=1"]
    with pytest.raises(UserError, match=r"3 worker.* Ray has 4 CPU and 2 GPU"):
        angiosweep.run(toy_study(tmp_path), overrides, store=tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_an_autoscaler_is_asked_for_nodes_and_the_wait_is_neither_silent_nor_endless(
    tmp_path, monkeypatch, capsys
):
    from angiosweep.sweep import cluster

    asked = []
    monkeypatch.setattr(cluster, "_largest", lambda _: [{"CPU": 16, "GPU": 1}] * 3)
    monkeypatch.setattr(cluster, "request_resources", lambda bundles: asked.append(bundles))
    overrides = [
        "resources={cpus_per_worker: 8, gpus_per_worker: 0.5, wait_minutes: 0.13}",
        "seeds=4",
    ]
    with pytest.raises(UserError, match="gave up after"):
        angiosweep.run(toy_study(tmp_path), overrides, store=tmp_path / "store")
    assert asked == [[{"CPU": 16, "GPU": 1}] * 2, []]
    assert "Waiting for 1 worker(s) with 8 CPU and 0.5 GPU each" in capsys.readouterr().err


def test_room_counts_whole_workers_on_each_node():
    from angiosweep.sweep.cluster import room

    nodes = [{"CPU": 7, "GPU": 2}, {"CPU": 2}, {"CPU": 12, "GPU": 4}]
    assert room(nodes, Resources(cpus_per_worker=4)) == 4
    assert room(nodes, Resources(gpus_per_worker=0.4)) == 12
    assert room(nodes, Resources(workers=4, gpus_per_worker=1, cpus_per_worker=3)) == 1
