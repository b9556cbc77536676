import subprocess
import sys

import pytest
import torch

from angiosweep.data.load import packed
from angiosweep.models.registry import BUILT_IN
from angiosweep.study.config import parse_config
from angiosweep.training.batches import Batches
from angiosweep.training.config import Execution
from angiosweep.training.step import Stepper, seed_everything
from tests.tiny import TINY, TRAIN, TRANSCC

pytestmark = pytest.mark.gpu
MOE = {"name": "moe_adapter", "weights": "random", "depth": 4, "decoder_width": 16}
MODELS = {name: {"name": name, **TINY.get(name, {"width": 4})} for name in BUILT_IN["model"]} | {
    "sam": MOE | {"backbone": "samvit_base_patch16"},
    "dinov2": MOE | {"backbone": "vit_small_patch14_reg4_dinov2", "sites": "mlp"},
    "dinov3": MOE | {"backbone": "vit_small_patch16_dinov3"},
    "balanced": MOE | {"backbone": "test_vit", "routing": "token", "balance": 0.1},
}


def stepping(fold, model, execution, **train):
    settings = TRAIN | {"lr": 1e-3, "augment": "full", "image_size": 64} | train
    config = parse_config({"model": model, "train": settings})
    batches = Batches(packed(fold.train.pack), fold.train.indices, config.train, 1, "cuda:0")
    return Stepper(config, 1, execution, batches.steps), batches


def losses(stepper, batches):
    found = []
    for step in range(8):
        seed_everything(step // 5)  # as a new epoch does, after the recording
        found.append(stepper.step(batches, step))
    return torch.stack(found)


def plainly(fold, model, **train):
    stepper, batches = stepping(fold, model, Execution("cuda:0"), **train)
    stepper.gradients = stepper.gradients.function
    return losses(stepper, batches)


@pytest.mark.parametrize("name", MODELS)
def test_a_replayed_step_equals_a_plain_one(fold, name):
    stepper, batches = stepping(fold, MODELS[name], Execution("cuda:0"))
    expected = plainly(fold, MODELS[name])
    torch.testing.assert_close(losses(stepper, batches), expected, rtol=2e-3, atol=0)
    assert not stepper.gradients.waits or name == "dinov3"  # timm makes its rope on the host


@pytest.mark.parametrize("loss", BUILT_IN["loss"])
def test_no_step_waits_for_the_device(fold, loss):
    train = {"loss": loss, "crop": 32, "precision": "bf16", "masking": {}}
    stepper, batches = stepping(fold, MODELS["sam"], Execution("cuda:0", micro_batch=3), **train)
    before = losses(stepper, batches)
    torch.cuda.set_sync_debug_mode("error")
    try:
        after = losses(stepper, batches)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert after.mean() < before.mean()


@pytest.mark.parametrize(
    ("name", "recompute"), [("transcc", False), ("sam", False), ("sam", True), ("dinov2", False)]
)
def test_a_compiled_step_equals_a_plain_one(fold, name, recompute):
    execution = Execution("cuda:0", recompute=recompute, compile=True)
    found = losses(*stepping(fold, MODELS[name], execution))
    torch.testing.assert_close(found, plainly(fold, MODELS[name]), rtol=2e-3, atol=0)


def test_a_trial_may_be_the_first_to_use_the_device():
    code = "from angiosweep.training import costs; costs.reset_peak_memory('cuda:0')"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_cuda_follows_the_cpu(train, precision):
    cpu = train()[0].history
    cuda = train({"train": {"precision": precision}}, execution=Execution("cuda:0"))[0].history
    assert cuda.epochs[-1]["loss"] == pytest.approx(cpu.epochs[-1]["loss"], rel=0.05)
    assert cuda.peak_memory > 0


@pytest.mark.parametrize("recompute", [False, True])
def test_cuda_resumes(train, tmp_path, recompute):
    changes = {"model": TRANSCC, "train": {"augment": "full"}}
    execution = Execution("cuda:0", recompute=recompute)
    whole = train(changes, execution=execution)[0].history
    train(changes, execution=execution, on_epoch=lambda *_: False)
    checkpoint = (tmp_path / "state.safetensors").rename(tmp_path / "checkpoint")
    resumed = train(changes, execution=execution, resume=checkpoint)[0].history
    assert resumed.epochs[-1]["loss"] == pytest.approx(whole.epochs[-1]["loss"], rel=0.01)
