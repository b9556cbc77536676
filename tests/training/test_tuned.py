"""The tuned path's arithmetic against the plain path's, on a CPU."""

import copy
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.models.vision_transformer_sam import Attention

from angiosweep.models.moe_adapter import MoEAdapter
from angiosweep.models.registry import BUILT_IN
from angiosweep.study.config import parse_config
from angiosweep.training import compiled, costs
from angiosweep.training.config import Execution, TrainConfig, TrialConfig
from angiosweep.training.folded import fold_attention
from angiosweep.training.predict import precision
from angiosweep.training.step import Stepper, build_model
from angiosweep.training.tuned import is_static, tune
from tests.tiny import TINY, TRANSCC

SAM = {"name": "moe_adapter", "backbone": "samvit_base_patch16", "weights": "random", "depth": 4}


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([3, 7]), st.booleans())
def test_folded_attention_gives_timms_output_and_gradients(rows, columns, made_for, qk_norm):
    torch.manual_seed(0)
    plain = Attention(24, 3, qk_norm=qk_norm, use_rel_pos=True, input_size=(made_for, 7)).double()
    for table in (plain.rel_pos_h, plain.rel_pos_w):
        torch.nn.init.normal_(table)
    folded, grid = copy.deepcopy(plain), torch.randn(2, rows, columns, 24).double().requires_grad_()
    fold_attention(folded)
    assert "forward" in vars(folded)
    results = []
    for attention in (plain, folded):
        output = attention(grid)
        gradients = torch.autograd.grad(output.sin().sum(), [grid, *attention.parameters()])
        results.append([output, *gradients])
    torch.testing.assert_close(*results)


def test_folded_attention_keeps_no_matrix_of_all_pairs():
    attention, sizes = Attention(32, 2, use_rel_pos=True, input_size=(24, 24)), []
    fold_attention(attention)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda t: t):
        attention(torch.randn(1, 24, 24, 32, requires_grad=True))
    assert 0 < max(sizes) < 24**4 / 4


@pytest.mark.parametrize("name", BUILT_IN["model"])
def test_a_gpus_memory_layout_changes_no_output_or_gradient(name):
    model = {"name": name, **TINY.get(name, {"width": 4})}
    config, results = parse_config({"model": model, "train": {"image_size": 32}}), []
    for tuned in (False, True):
        network = build_model(config, 1, "cpu").double().eval()
        output = (tune(network, config, "cuda") if tuned else network)(
            torch.rand(2, 1, 32, 32).double()
        )
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad(output.sin().sum(), trained, allow_unused=True)
        results.append([output, *gradients])
    torch.testing.assert_close(*results)


def test_a_cpu_keeps_the_plain_layout():
    config = parse_config({"model": {"name": "resunet", "width": 4}})
    assert all(p.is_contiguous() for p in Stepper(config, 1, Execution(), 1).model.parameters())


def test_frozen_weights_in_bf16_give_what_autocast_would():
    model = {"name": "moe_adapter", **TINY["moe_adapter"]}
    config = parse_config({"model": model, "train": {"image_size": 32, "precision": "bf16"}})
    plain, images = build_model(config, 1, "cpu"), torch.rand(2, 1, 32, 32)
    tuned = tune(copy.deepcopy(plain), config, "cpu")
    assert {p.dtype for p in tuned.parameters() if p.requires_grad} == {torch.float32}
    assert torch.bfloat16 in {p.dtype for p in tuned.parameters()}
    with precision(config.train, "cpu"):
        assert torch.equal(tuned(images), plain(images))


def test_a_trials_flops_are_the_plain_models():
    config = parse_config({"model": SAM, "train": {"image_size": 32}})
    stepper = Stepper(config, 1, Execution(), 1)
    plain = costs.count_flops(build_model(config, 1, "cpu"), 32, "cpu")
    assert stepper.costs["flops"] == plain != costs.count_flops(stepper.model, 32, "cpu")


@pytest.mark.parametrize(
    ("model", "recompute"),
    [({}, True), ({"sites": "mlp", "balance": 0.1}, False), (TRANSCC | {"dropout": 0.2}, False)],
)
def test_compiled_regions_train_as_plain_ones(train, monkeypatch, model, recompute):
    """Traced forwards and backwards as on a GPU, but run by torch's own kernels."""
    real, graphs = torch.compile, torch._dynamo.utils.counters["stats"]
    monkeypatch.setattr(
        torch, "compile", lambda f, **_: real(f, backend="aot_eager", dynamic=False)
    )
    changes = {"model": model, "train": {"epochs": 2, "lr": 1e-3}}
    plain, before = train(changes)[0].history, graphs["unique_graphs"]
    fast = train(changes, execution=Execution(recompute=recompute, compile=True))[0].history
    assert 0 < graphs["unique_graphs"] - before < 12  # not again at every step
    assert [e["loss"] for e in fast.epochs] == pytest.approx(
        [e["loss"] for e in plain.epochs], 1e-4
    )


def test_only_a_long_trial_on_a_gpu_is_compiled(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(compiled.shutil, "which", lambda name: name)
    config = TrialConfig(MoEAdapter(), TrainConfig(image_size=1024))
    assert compiled.worth_compiling(config, 4000, "cuda:0")
    assert not compiled.worth_compiling(config, 40, "cuda:0")
    assert not compiled.worth_compiling(config, 4000, "cpu")


def test_a_plug_in_is_static_only_if_it_says_so():
    @dataclass(frozen=True)
    class Silent:
        pass

    class Static(Silent):
        static = True

    class Derived(MoEAdapter):
        pass

    assert is_static(TrialConfig(MoEAdapter()))
    assert is_static(TrialConfig(MoEAdapter(adapter=Static())))
    assert not is_static(TrialConfig(MoEAdapter(adapter=Silent())))
    assert not is_static(TrialConfig(MoEAdapter(), TrainConfig(loss=Silent())))
    assert not is_static(TrialConfig(Derived()))
