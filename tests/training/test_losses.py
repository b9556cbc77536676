import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from angiosweep.models.registry import BUILT_IN, lookup
from angiosweep.training import losses

every_loss = pytest.mark.parametrize("name", BUILT_IN["loss"])


def batch(seed, shape=(3, 1, 20, 24)):
    generator = torch.Generator().manual_seed(seed)
    logits = 3 * torch.randn(shape, generator=generator)
    return logits, (torch.rand(shape, generator=generator) < 0.6).float()


@given(st.integers(0, 1000), st.floats(0, 2, allow_subnormal=False))
def test_dice_bce_equals_monais(seed, weight):
    from monai.losses import DiceCELoss

    logits, masks = batch(seed)
    reference = DiceCELoss(sigmoid=True, smooth_nr=1, smooth_dr=1, lambda_ce=weight)
    expected = torch.stack(
        [reference(x[None], y[None]) for x, y in zip(logits, masks, strict=True)]
    )
    torch.testing.assert_close(losses.DiceBCE(weight).build()(logits, masks), expected)


def test_bce_equals_its_definition():
    logits, masks = batch(0)
    p = logits.double().sigmoid()
    expected = -(masks * p.log() + (1 - masks) * (1 - p).log()).mean((1, 2, 3))
    torch.testing.assert_close(losses.BCE().build()(logits, masks), expected.float())


@given(st.integers(0, 1000), st.integers(1, 5))
def test_the_soft_skeleton_equals_monais(seed, iterations):
    from monai.losses.cldice import soft_skel

    maps = batch(seed)[0].sigmoid()
    torch.testing.assert_close(losses.soft_skeleton(maps, iterations), soft_skel(maps, iterations))


def test_cldice_minds_a_lost_thin_branch_more_than_as_many_pixels_off_a_thick_one():
    mask = torch.zeros(1, 1, 40, 40)
    mask[..., 5:12, :] = mask[..., 12:, 20] = 1
    lost, shaved = mask.clone(), mask.clone()
    lost[..., 12:, 20] = shaved[..., 5, :28] = 0
    logits, masks = 40 * torch.cat([lost, shaved]) - 20, mask.expand(2, -1, -1, -1)
    plain, with_centrelines = (
        settings.build()(logits, masks) for settings in (losses.DiceBCE(), losses.ClDice())
    )
    assert abs(plain[0] - plain[1]) < 1e-5
    assert with_centrelines[0] > with_centrelines[1] + 0.05


def test_connectivity_equals_the_recipe_in_scipy():
    logits, masks = batch(1, (1, 1, 20, 24))
    cross = ndimage.generate_binary_structure(2, 1)

    def variation(tensor):
        opened = ndimage.grey_opening(tensor[0, 0].numpy(), footprint=cross, mode="nearest")
        sharp = 1 / (1 + np.exp(-10 * (opened - 0.5)))
        return sum(np.abs(np.diff(sharp, axis=axis)).mean() for axis in (0, 1))

    term = abs(variation(logits.sigmoid()) - variation(masks)) / (20 * 24)
    total = losses.BCEConnectivity(1000).build()(logits, masks) - losses.bce(logits, masks)
    assert total.item() == pytest.approx(1000 * term, rel=1e-3)


@every_loss
def test_each_image_has_a_loss_of_its_own(name):
    loss, (logits, masks) = lookup("loss", name)().build(), batch(2)
    alone = torch.cat([loss(logits[i : i + 1], masks[i : i + 1]) for i in range(3)])
    assert alone.shape == (3,)
    torch.testing.assert_close(loss(logits, masks), alone)


@every_loss
@pytest.mark.parametrize("fill", [0, 1])
def test_empty_and_full_masks_in_half_precision(name, fill):
    loss, masks = lookup("loss", name)().build(), torch.full((2, 1, 260, 260), fill)
    signs = torch.tensor([1, -1]).view(2, 1, 1, 1)
    logits = (signs * (60 * masks - 30)).half().requires_grad_()
    right, wrong = values = loss(logits, masks)
    values.sum().backward()
    assert right < 1e-3 and 10 < wrong < 40
    assert logits.grad.isfinite().all()


def test_a_negative_weight_is_refused():
    with pytest.raises(ValueError, match="bce_weight"):
        losses.DiceBCE(-1)
