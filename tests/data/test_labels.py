import numpy as np
import pytest
from PIL import Image, ImageFilter

from angiosweep.data.overlays import overlay
from angiosweep.errors import UserError
from tests.data.trees import picture, read, save, vessel

MASK = vessel()
BYTES = MASK.astype("u1")


def palette(indices, *colours):
    image = Image.fromarray(indices.astype("u1")).convert("P")
    image.putpalette([channel for colour in colours for channel in colour])
    return image


def colour(on, off):
    return np.where(MASK[..., None], on, off).astype("u1")


def with_masks(root, *masks):
    for number, mask in enumerate(masks):
        size = Image.open(save(root / f"{number}_gt.png", mask)).size
        save(root / f"{number}.png", picture(number, size[::-1]))
    return root


BINARY = {
    "one bit": MASK,
    "0 and 1": BYTES,
    "0 and 255": BYTES * 255,
    "16 bits, 0 and 1": MASK.astype("u2"),
    "16 bits": MASK.astype("u2") * 65535,
    "white": colour((255, 255, 255), (0, 0, 0)),
    "blue": colour((0, 0, 128), (0, 0, 0)),
    "opaque alpha": colour((255, 255, 255, 255), (0, 0, 0, 255)),
    "black on a clear layer": colour((0, 0, 0, 255), (0, 0, 0, 0)),
    "red on clear white": colour((255, 0, 0, 200), (255, 255, 255, 0)),
    "palette": palette(MASK, (0, 0, 0), (128, 0, 0)),
    "palette, white first": palette(~MASK, (255, 255, 255), (0, 0, 0)),
    "palette, red first": palette(~MASK, (255, 0, 0), (0, 0, 0)),
}


@pytest.mark.parametrize("encoding", BINARY)
def test_a_binary_mask_reads_the_same_however_it_is_saved(tmp_path, encoding):
    np.testing.assert_array_equal(read(with_masks(tmp_path, BINARY[encoding])).mask(0), MASK)


def test_soft_edges_and_jpeg_noise_are_cut_at_half_intensity(tmp_path):
    sharp = Image.fromarray(BYTES * 255).resize((128, 96), Image.Resampling.NEAREST)
    soft = sharp.filter(ImageFilter.GaussianBlur(1))
    save(tmp_path / "1_gt.jpg", sharp.rotate(20), quality=60)
    save(tmp_path / "1.png", picture(1, (96, 128)))
    pack = read(with_masks(tmp_path, soft))
    np.testing.assert_array_equal(pack.mask(0), np.asarray(soft) >= 128)
    np.testing.assert_array_equal(pack.mask(1), np.asarray(sharp.rotate(20)) > 0)


CLASSES = BYTES + 2 * np.roll(BYTES, 8, axis=1)


@pytest.mark.parametrize(
    "masks, listed, labels",
    [
        ([CLASSES], "1, 2", (1,)),
        ([np.uint8([0, 127, 255])[CLASSES]], "127, 255", ("100-200",)),
        ([BYTES, np.roll(BYTES, 1) * 2], "1, 2", (1,)),
        ([palette(CLASSES, (0, 0, 0), (85, 170, 255), (9, 0, 0))], "1, 2", (1,)),
        ([palette(CLASSES, (0, 0, 0), (85, 170, 255), (9, 0, 0))], "1, 2", ("#55AAFF",)),
        ([np.uint8([[0, 0, 0], [0, 9, 0], [9, 0, 0]])[CLASSES]], "#000900, #090000", ("#000900",)),
        ([2 - BYTES], "1, 2", (1,)),
        ([255 - BYTES * 255], "dark vessels on white", (0,)),
    ],
)
def test_several_labels_are_refused_until_mapped(tmp_path, masks, listed, labels):
    with_masks(tmp_path, *masks)
    with pytest.raises(UserError, match=f"{listed}.*--labels"):
        read(tmp_path)
    np.testing.assert_array_equal(read(tmp_path, labels=labels).mask(0), MASK)


def test_many_classes_are_not_taken_for_soft_edges(tmp_path):
    stripes = np.zeros((40, 80), "u1")
    stripes[:10] = np.repeat(np.linspace(0, 255, 20), 4)
    with pytest.raises(UserError, match="several labels"):
        read(with_masks(tmp_path, stripes))


def test_labels_that_no_mask_holds_are_refused(tmp_path):
    with pytest.raises(UserError, match="they hold 255"):
        read(with_masks(tmp_path, BYTES * 255), labels=(1,))


def test_an_overlay_tells_the_two_errors_apart():
    drawn = overlay(np.zeros((1, 4)), np.array([[0, 1, 1, 0]]), np.array([[0, 1, 0, 1]]))
    plain, agreed, extra, missed = np.asarray(drawn)[0]
    assert plain.tolist() == [128] * 3
    assert (agreed.argmax(), extra.argmax(), missed.argmax()) == (1, 0, 2)
