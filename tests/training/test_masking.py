import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from angiosweep.training.masking import Masking, hidden_fraction, mask_vessels


def ten_vessels():
    """Dark vessels on a noisy background that brightens from left to right."""
    mask = np.zeros((64, 200), bool)
    for left in range(9, 200, 20):
        mask[4:60, left : left + 3] = True
    background = np.linspace(0, 0.8, 200) + np.random.default_rng(0).normal(0, 0.02, mask.shape)
    return (background - 0.7 * mask).astype(np.float32), mask, background


def test_the_schedule_rises_to_the_midpoint_and_falls_again():
    fractions = [hidden_fraction(Masking(), at) for at in (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)]
    assert fractions == pytest.approx([0, 0, 0.2, 0.4, 0.2, 0, 0])


@pytest.mark.parametrize(("progress", "branches"), [(0.05, 0), (0.3, 2), (0.5, 4), (0.95, 0)])
def test_hides_the_scheduled_share_of_branches(progress, branches):
    image, mask, _ = ten_vessels()
    masked = mask_vessels(image, mask, Masking(), progress, np.random.default_rng(1))
    assert ndimage.label(masked != image)[1] == branches


def test_hidden_vessels_look_like_the_background_beside_them():
    image, mask, background = ten_vessels()
    masked = mask_vessels(image, mask, Masking(fraction=1), 0.5, np.random.default_rng(1))
    error = (masked - background)[10:54][mask[10:54]]
    assert abs(error.mean()) < 0.01
    assert 0.02 < error.std() < 0.04  # the noise of two independent draws


def test_a_fork_stays_visible_between_its_branches():
    mask = np.zeros((41, 41), bool)
    mask[20, :] = mask[20:, 20] = True
    image = np.where(mask, -0.5, 0.5).astype(np.float32)
    masked = mask_vessels(image, mask, Masking(1, width=1), 0.5, np.random.default_rng(0))
    assert masked[20, 20] == -0.5
    assert [masked[20, 8], masked[20, 32], masked[32, 20]] == pytest.approx([0.5] * 3, abs=1e-3)


@given(
    st.integers(0, 1000),
    st.integers(1, 40),
    st.floats(0, 1, allow_subnormal=False),
    st.integers(1, 11),
)
def test_changes_only_the_surroundings_of_vessels_and_never_its_inputs(seed, side, density, width):
    rng = np.random.default_rng(seed)
    image = rng.uniform(-1, 1, (side, 30)).astype(np.float32)
    mask = ndimage.gaussian_filter(rng.random(image.shape), 1) < density
    image.flags.writeable = mask.flags.writeable = False
    first, second = (
        mask_vessels(image, mask, Masking(1, width), 0.5, np.random.default_rng(seed))
        for _ in range(2)
    )
    far = ~ndimage.maximum_filter(mask, width)
    assert first.dtype == np.float32 and np.abs(first).max() <= 1
    assert np.array_equal(first[far], image[far]) and np.array_equal(first, second)
