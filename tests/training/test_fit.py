import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from angiosweep.data.load import packed
from angiosweep.training import fit as fitting
from angiosweep.training.batches import Batches
from angiosweep.training.config import Execution, TrainConfig
from angiosweep.training.onednn import OneDnnLinear
from angiosweep.training.predict import predict_masks
from angiosweep.training.step import Stepper, learning_rate
from angiosweep.training.weights import is_sound
from tests.tiny import TRAIN, TRANSCC


@pytest.mark.parametrize("model", [{}, TRANSCC | {"dropout": 0.2}])
def test_a_resumed_trial_ends_bit_for_bit_as_an_undisturbed_one(train, tmp_path, model):
    changes = {"model": model, "train": {"epochs": 4, "augment": "full", "schedule": "cosine"}}
    whole, expected = train(changes)
    paused, _ = train(changes, on_epoch=lambda history, _: len(history.epochs) < 2)
    assert (paused.state, len(paused.history.epochs)) == ("paused", 2)
    checkpoint = (tmp_path / "state.safetensors").rename(tmp_path / "checkpoint")
    resumed, weights = train(changes, resume=checkpoint)
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)
    assert [e["loss"] for e in resumed.history.epochs] == [e["loss"] for e in whole.history.epochs]


def test_a_checkpoint_saved_in_the_background_is_its_own_epochs(train, tmp_path, monkeypatch):
    """The first save is held back until the second epoch has changed the model."""
    expected = train({"model": TRANSCC})[1]
    steps, moved_on, step, write = [], threading.Event(), Stepper.step, fitting.write_tensors

    def counted(stepper, batches, number):
        steps.append(number)
        if number > batches.steps_per_epoch:
            moved_on.set()
        return step(stepper, batches, number)

    monkeypatch.setattr(Stepper, "step", counted)
    monkeypatch.setattr(fitting, "write_tensors", lambda *a: moved_on.wait(30) and write(*a))
    paused, _ = train({"model": TRANSCC}, on_epoch=lambda *_: False, wait=False)
    assert (paused.state, len(paused.history.epochs), len(steps)) == ("paused", 1, 20)
    checkpoint = (tmp_path / "state.safetensors").rename(tmp_path / "checkpoint")
    resumed = train({"model": TRANSCC}, resume=checkpoint, wait=False)[1]
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


@pytest.mark.parametrize("epoch", [1, 3])
def test_a_failure_to_save_in_the_background_ends_the_trial(train, epoch):
    def on_epoch(history, file):
        if len(history.epochs) == epoch:
            raise OSError("the store is gone")
        return True

    with pytest.raises(OSError, match="store is gone"):
        train(on_epoch=on_epoch, wait=False)


def test_the_weights_are_those_of_the_best_epoch_and_hold_no_pretrained_tensor(train, monkeypatch):
    def scripted(*scores):
        remaining = iter(scores)
        monkeypatch.setattr(
            "angiosweep.training.fit.validate", lambda *_: (next(remaining), [], None)
        )
        return train({"train": {"epochs": len(scores)}})

    fitted, weights = scripted(0.2, 0.7, 0.7, 0.4)
    assert fitted.history.best_epoch == 2
    torch.testing.assert_close(weights, scripted(0.2, 0.7)[1], rtol=0, atol=0)
    assert {name.split(".")[0] for name in weights} == {"adapters", "decoder"}
    torch.testing.assert_close(fitted.model.decoder.head.weight, weights["decoder.head.weight"])


def test_an_unfrozen_backbone_is_saved_and_does_not_change_the_next_trials(train):
    before = train()[1]
    assert any(name.startswith("backbone.") for name in train({"model": {"frozen": False}})[1])
    torch.testing.assert_close(train()[1], before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "execution"),
    [
        ({}, Execution(micro_batch=3)),
        ({"sites": "mlp", "balance": 0.1}, Execution(recompute=True)),
        (TRANSCC, Execution(recompute=True)),
    ],
)
def test_accumulation_and_recomputation_leave_the_weights_as_they_were(train, model, execution):
    changes = {"model": model, "train": {"epochs": 1}}
    states = [train(changes, execution=each)[1] for each in (Execution(), execution)]
    floats = [{k: v for k, v in state.items() if v.is_floating_point()} for state in states]
    torch.testing.assert_close(*floats, atol=2e-5, rtol=1e-4)


def test_the_kept_masks_are_those_that_the_final_model_predicts(train, fold, monkeypatch):
    scores, real = iter([0.2, 0.7, 0.4]), fitting.validate
    monkeypatch.setattr(fitting, "validate", lambda *a: (next(scores), *real(*a)[1:]))
    fitted, images = train()[0], map(packed(fold.val.pack).image, fold.val.indices)
    expected = list(predict_masks(fitted.model, images, TrainConfig(**TRAIN)))
    assert np.any(expected)
    assert np.array_equal(list(fitted.masks), expected)


def test_batch_norm_refuses_to_accumulate(train):
    with pytest.raises(ValueError, match="whole batch"):
        train({"model": TRANSCC}, execution=Execution(micro_batch=1))


def test_bf16_trains_close_to_fp32(train):
    runs = [train({"train": {"precision": p}})[0].history.epochs[-1] for p in ("fp32", "bf16")]
    assert runs[0]["loss"] != runs[1]["loss"]
    assert runs[0]["loss"] == pytest.approx(runs[1]["loss"], rel=0.05)


def test_routing_shares_add_up_to_top_k(train):
    rows = train()[0].history.routing
    for layer in (1, 2, 3, 4):
        assert sum(r["share"] for r in rows if r["layer"] == layer) == pytest.approx(2)
        assert sum(r["weight"] for r in rows if r["layer"] == layer) == pytest.approx(1)


def test_a_flipped_bit_in_a_saved_file_is_noticed(train, tmp_path):
    train()
    file = tmp_path / "state.safetensors"
    data = bytearray(file.read_bytes())
    assert is_sound(file)
    data[-100] ^= 1
    for damaged in (data, data[:-7]):
        file.write_bytes(damaged)
        assert not is_sound(file)


@given(st.integers(1, 99), st.sampled_from([None, 16, 48]), st.integers(0, 5))
def test_a_batch_depends_on_the_seed_alone_however_it_is_shared(fold, seed, crop, step):
    config = TrainConfig(image_size=None if crop else 32, crop=crop, augment="full")
    batches = Batches(packed(fold.train.pack), fold.train.indices, config, seed, "cpu")
    draws = batches.draws(step)
    whole = torch.cat(batches.load(draws), dim=1)
    torch.manual_seed(step)
    assert torch.equal(torch.cat(batches.load(draws[1::2]), dim=1), whole[1::2])
    assert whole.shape == (4, 2, crop or 32, crop or 32)


@pytest.mark.parametrize("augment", ["none", "flips", "full"])
def test_masks_stay_on_their_vessels(augment):
    class Bars:
        def mask(self, index):
            return np.pad(np.ones((30, 9), bool), ((3, 31), (12, 59)))

        def image(self, index):
            return np.where(self.mask(index), -0.8, 0.8).astype(np.float32)

    config = TrainConfig(image_size=None, crop=48, augment=augment, batch_size=16)
    images, masks = Batches(Bars(), (0,), config, 1, "cpu").load(range(16))
    assert masks.any()
    assert images[masks > 0.9].max() < 0 < images[masks < 0.1].min()


def test_each_pass_shows_each_image_once(fold):
    pack, count = packed(fold.train.pack), len(fold.train.indices)
    batches = Batches(pack, fold.train.indices, TrainConfig(image_size=32), 1, "cpu")
    passes = [batches.load(range(n * count, (n + 1) * count))[1].sum(dim=(1, 2, 3)) for n in (0, 1)]
    areas = sorted(pack.cases[index].foreground for index in fold.train.indices)
    assert sorted(passes[0].tolist()) == sorted(passes[1].tolist()) == areas
    assert passes[0].tolist() != passes[1].tolist()


@given(st.integers(5, 90), st.integers(5, 90), st.sampled_from([16, 32]))
def test_sliding_windows_cover_every_pixel(height, width, crop):
    image = np.random.default_rng(0).uniform(-1, 1, (height, width)).astype(np.float32)

    def network(windows):
        assert windows.shape[-2:] == (crop, crop)
        return windows

    (mask,) = predict_masks(network, [image], TrainConfig(image_size=None, crop=crop))
    assert np.array_equal(mask, image > 0)


def test_the_schedule_warms_up_and_then_follows_torchs_cosine():
    config = TrainConfig(**TRAIN, schedule="cosine")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=config.lr)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    warm = replace(config, warmup=0.2)
    assert [learning_rate(warm, step, 10) for step in (0, 1)] == [config.lr / 2, config.lr]
    for step in range(2, 10):
        assert learning_rate(warm, step, 10) == pytest.approx(cosine.get_last_lr()[0])
        optimizer.step()
        cosine.step()


@pytest.mark.parametrize("bias", [True, False])
def test_onednn_gives_torchs_linear_layer_and_its_gradients(bias):
    torch.manual_seed(0)
    whole = torch.randn(3, 101, 130, requires_grad=True)
    layer, results = torch.nn.Linear(130, 170, bias), []
    for fast in (False, True):
        with OneDnnLinear() if fast else torch.enable_grad():
            output = layer(whole[:, 1:])
        loss = F.softplus(output).sum()
        results.append([output, *torch.autograd.grad(loss, [whole, *layer.parameters()])])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
