import copy

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from angiosweep.errors import UserError
from angiosweep.models.moe import MixtureOfAdapters, Router
from angiosweep.models.moe_adapter import MoEAdapter
from angiosweep.models.pretrained import locate_weights
from angiosweep.study.load import load_study
from angiosweep.study.matching import skeleton
from angiosweep.training.costs import count_flops, count_parameters
from angiosweep.training.routing import balance_loss, experts_used


def plainly(x, router, down, up, k, renormalise, per_token):
    """Eq. 5-7 for one image's tokens `[N, C]`, an expert at a time."""
    rows = []
    for token in x:
        g = torch.softmax(router @ (token if per_token else x.mean(dim=0)), dim=0)  # eq. 5
        top = sorted(range(len(g)), key=lambda i: -g[i].item())[:k]
        total = sum(g[j] for j in top) if renormalise else 1  # eq. 6
        rows.append(sum(g[i] / total * (up[i].T @ torch.relu(down[i] @ token)) for i in top))
    return torch.stack(rows)


@given(st.data(), st.integers(2, 5), st.booleans(), st.booleans(), st.integers(0, 99))
def test_the_mixture_equals_its_equations_and_so_do_its_gradients(
    data, experts, renormalise, per_token, seed
):
    k = data.draw(st.integers(1, experts))
    torch.manual_seed(seed)
    mixture = MixtureOfAdapters(6, 3, nn.ReLU(), Router(6, experts, k, per_token, renormalise))
    nn.init.normal_(mixture.double().up)
    x = torch.randn(3, 2, 2, 6, dtype=torch.double, requires_grad=True)
    weights = [mixture.router.project.weight, mixture.down, mixture.up]
    ours = mixture(x).flatten(1, 2)
    theirs = torch.stack([plainly(i, *weights, k, renormalise, per_token) for i in x.flatten(1, 2)])
    torch.testing.assert_close(ours, theirs)
    probe = torch.randn_like(ours)
    gradients = [torch.autograd.grad((y * probe).sum(), [x, *weights]) for y in (ours, theirs)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("renormalise", [True, False])
def test_top_1_has_no_router_gradient_at_all_unless_it_does_not_renormalise(renormalise):
    torch.manual_seed(0)
    mixture = MixtureOfAdapters(6, 3, nn.ReLU(), Router(6, 4, 1, renormalise=renormalise))
    nn.init.normal_(mixture.up)
    mixture(torch.randn(3, 2, 2, 6)).square().sum().backward()
    assert bool(mixture.router.project.weight.grad.any()) != renormalise


def tiny(**settings):
    torch.manual_seed(0)
    defaults = {"backbone": "test_vit", "weights": "random", "depth": 4, "decoder_width": 16}
    return MoEAdapter(**defaults | settings).build(64).eval()


@pytest.mark.parametrize("sites", ["block", "mlp", "taps"])
def test_adapters_sit_where_eq_8_and_9_put_them(sites):
    model, image = tiny(stages=(2, 3), sites=sites, scale=0.3), torch.randn(2, 1, 64, 64)
    for adapter in model.adapters.values():
        nn.init.normal_(adapter.up)
    vit = model.backbone.encoder
    x, expected = vit._pos_embed(vit.patch_embed(image.repeat(1, 3, 1, 1))), []
    for number, block in enumerate(vit.blocks, start=1):
        middle = x + block.attn(block.norm1(x))
        x = middle + block.mlp(block.norm2(middle))
        tap = x.clone()
        if number in (2, 3):
            source = (middle if sites == "mlp" else x)[:, 1:].reshape(2, 4, 4, -1)
            tap[:, 1:] += 0.3 * model.adapters[str(number)](source).flatten(1, 2)
        expected.append(tap[:, 1:].reshape(2, 4, 4, -1))
        x = x if sites == "taps" else tap
    torch.testing.assert_close(model.encode(image), expected)


def test_a_stage_is_a_quarter_of_the_blocks():
    twelve = {"backbone": "vit_tiny_patch16_224", "depth": None, "stages": (1, 4)}
    with torch.device("meta"):
        assert list(tiny(**twelve).adapters) == ["1", "2", "3", "10", "11", "12"]
        assert list(tiny(**twelve, sites="stage").adapters) == ["3", "12"]


@pytest.mark.parametrize(
    ("backbone", "patch"),
    [
        ("vit_tiny_patch16_224", 16),
        ("vit_small_patch14_reg4_dinov2", 14),
        ("vit_small_patch16_dinov3", 16),
        ("samvit_base_patch16", 16),
    ],
)
@pytest.mark.parametrize("sites", ["block", "mlp"])
@torch.no_grad()
def test_a_new_model_equals_its_backbone(backbone, patch, sites, monkeypatch):
    create, made = timm.create_model, []

    def shallow(name, **options):
        made.append(create(name, **options, depth=4))
        return copy.deepcopy(made[0])

    monkeypatch.setattr(timm, "create_model", shallow)
    model, image = tiny(backbone=backbone, sites=sites), torch.randn(1, 1, 3 * patch, 5 * patch)
    expected = made[0].forward_intermediates(image.repeat(1, 3, 1, 1), intermediates_only=True)
    torch.testing.assert_close([g.permute(0, 3, 1, 2) for g in model.encode(image)], expected)
    assert model(torch.randn(1, 1, 37, 50)).shape == (1, 1, 37, 50)


@torch.no_grad()
def test_the_hubs_weights_are_the_ones_in_use():
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    model = MoEAdapter(backbone=name, depth=4, decoder_width=16).build(224).eval()
    reference, image = timm.create_model(name, pretrained=True).eval(), torch.randn(1, 1, 224, 224)
    expected = reference.forward_intermediates(
        image.repeat(1, 3, 1, 1), 12, intermediates_only=True
    )
    torch.testing.assert_close([g.permute(0, 3, 1, 2) for g in model.encode(image)], expected[:4])


def test_weights_that_cannot_be_had_stop_the_study(monkeypatch):
    def offline(*_):
        raise OSError("no route to the hub")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    with pytest.raises(UserError, match=r"cannot be had .*no route"):
        locate_weights("samvit_large_patch16.sa1b", None)
    with pytest.raises(UserError, match="does not exist"):
        locate_weights("test_vit", "nowhere.safetensors")


def test_the_paper_preset_has_the_papers_308m_encoder():
    arms = {a.name: a.config for a in load_study("moe_ablation", preset="paper", data=".").arms}
    with torch.device("meta"):
        sam = timm.create_model(arms["top_k"].model.backbone, num_classes=0)
    size = lambda module: sum(p.numel() for p in module.parameters())  # noqa: E731
    assert size(sam) == 308_278_272
    model = skeleton(arms["top_k"])
    assert size(model.backbone) == size(sam) - size(sam.neck)  # nothing reads the neck
    expert, router, counts = 2 * 1024 * 256, 4 * 1024, count_parameters(model)
    assert counts["trainable_parameters"] == 24 * (4 * expert + router) + size(model.decoder)
    assert counts["parameters"] - counts["active_parameters"] == 24 * 2 * expert


def test_flops_count_attention_and_only_the_chosen_experts():
    flops = [count_flops(tiny(experts=8, top_k=k), 64, "cpu") for k in (1, 2)]
    assert flops[1] - flops[0] == 4 * 2 * (2 * 16 * 64 * 16)  # blocks, products, N C d
    with sdpa_kernel(SDPBackend.MATH):  # attention written out as matrix products
        assert count_flops(tiny(experts=8, top_k=1), 64, "cpu") == flops[0]


def test_the_balance_loss_is_one_when_even_and_the_expert_count_when_collapsed():
    router = Router(4, 4, 1)
    router.project.weight.data = 50 * torch.eye(4)
    assert balance_loss(router(torch.eye(4)[:, None])).mean().item() == pytest.approx(1)
    assert balance_loss(router(torch.eye(4)[[0] * 4, None])).mean().item() == pytest.approx(4)
    rows = [{"layer": 1, "share": share} for share in (1.0, 1.0, 0.0, 0.0)]
    assert experts_used(rows) == pytest.approx(2)
