"""The registry's contract, held against every built-in model."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from angiosweep.models.blocks import AnySize, crop_like, pad_to_multiple
from angiosweep.models.pretrained import Pretrained
from angiosweep.models.registry import BUILT_IN, lookup
from angiosweep.training.losses import DiceBCE
from angiosweep.training.weights import load_weights, save_weights
from tests.tiny import TINY

SIZE = 32
every_model = pytest.mark.parametrize("name", BUILT_IN["model"])


def tiny(name, seed=0):
    torch.manual_seed(seed)
    return lookup("model", name)(**TINY.get(name, {"width": 4})).build(SIZE)


def dark_bands():
    masks = torch.zeros(2, 1, SIZE, SIZE)
    masks[0, :, 8:16] = masks[1, :, :, 16:24] = 1
    noise = torch.randn(masks.shape, generator=torch.Generator().manual_seed(0))
    return (0.4 - masks + 0.1 * noise).clamp(-1, 1), masks


def as_list(output):
    return output if isinstance(output, list) else [output]


@every_model
def test_overfits_one_batch_and_reloads_to_equal_predictions(name, tmp_path):
    model, (images, masks), loss = tiny(name), dark_bands(), DiceBCE().build()
    optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-2)
    history = []
    for _ in range(20):
        optimiser.zero_grad()
        value = loss(as_list(model(images))[0], masks).mean()
        value.backward()
        optimiser.step()
        history.append(value.item())
    assert history[-1] < 0.8 * history[0]

    save_weights(model, tmp_path / "weights.safetensors", {})
    again = tiny(name, seed=1).eval()
    with torch.no_grad():
        expected = model.eval()(images)
        assert not torch.equal(again(images), expected)
        load_weights(again, tmp_path / "weights.safetensors")
        assert torch.equal(again(images), expected)


@every_model
@pytest.mark.parametrize("shape", [(1, 1, 37, 70), (1, 1, 5, 3), (3, 1, 65, 32)])
def test_takes_any_size_and_every_parameter_gets_a_gradient(name, shape):
    model, images = tiny(name), torch.rand(shape) * 2 - 1
    scales = as_list(model(images))
    assert scales[0].shape == shape
    sum(scale.square().mean() for scale in scales).backward()
    trained = {key: p for key, p in model.named_parameters() if p.requires_grad}
    assert [key for key, p in trained.items() if p.grad is None] == []
    assert all(p.grad.isfinite().all() for p in trained.values())
    with torch.no_grad():
        assert model.eval()(images).shape == shape


@every_model
def test_an_images_prediction_does_not_depend_on_its_batch(name):
    model, (images, _) = tiny(name).eval(), dark_bands()
    with torch.no_grad():
        torch.testing.assert_close(model(images)[1:], model(images[1:]), atol=1e-3, rtol=1e-3)


@every_model
def test_builds_at_full_size_without_memory(name):
    settings = lookup("model", name)
    with torch.device("meta"):
        model = settings(**({"weights": "random"} if issubclass(settings, Pretrained) else {}))
        assert all(parameter.is_meta for parameter in model.build(224).parameters())


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 8, 14, 16]), st.integers(0, 2))
def test_cropping_undoes_padding(rows, columns, multiple, cells):
    images = torch.rand(1, 1, rows, columns)
    padded = pad_to_multiple(images, multiple, least=cells * multiple)
    expected = [max(cells, np.ceil(side / multiple)) * multiple for side in (rows, columns)]
    assert list(padded.shape[2:]) == expected
    assert torch.equal(crop_like(padded, images), images)


def test_coarser_logits_are_cropped_to_cover_the_image_and_no_more():
    class Pyramid(torch.nn.Module):
        def forward(self, images):
            return [F.avg_pool2d(images, stride) for stride in (1, 2, 8)]

    scales = AnySize(Pyramid(), 16)(torch.ones(1, 1, 37, 18))
    assert [scale.shape[2:] for scale in scales] == [(37, 18), (19, 9), (5, 3)]
