import gzip
import struct
import zlib
from itertools import permutations, product

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from angiosweep.data.formats.read import read_labels, read_scan
from angiosweep.data.inputs import Input, find_inputs, read_input, write_masks
from angiosweep.data.intensity import stretch
from angiosweep.errors import UserError
from tests.data.trees import LPS, SHAPE, ct, dicom, nifti, picture, read, save, series, vessel

GREY = picture("one")
DEEP = GREY.astype("u2")


def shuffled_palette(path):
    image = Image.fromarray(255 - GREY).convert("P")
    image.putpalette([255 - index for index in range(256) for _ in "rgb"])
    save(path, image)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(path, np.rot90(GREY), exif=exif)


ENCODINGS = {
    "grey.png": lambda path: save(path, GREY),
    "deep.png": lambda path: save(path, DEEP * 257),
    "ten-bit.png": lambda path: save(path, DEEP * 4),
    "rgb.png": lambda path: save(path, Image.fromarray(GREY).convert("RGB")),
    "rgba.PNG": lambda path: save(path, Image.fromarray(GREY).convert("RGBA")),
    "alpha.png": lambda path: save(path, Image.fromarray(GREY).convert("LA")),
    "palette.png": shuffled_palette,
    "turned.png": turned,
    "grey.bmp": lambda path: save(path, GREY),
    "binary.pgm": lambda path: save(path, GREY),
    "deep.pgm": lambda path: save(path, DEEP * 257),
    "text.pgm": lambda path: path.write_text(
        f"P2\n# c\n16 12\n255\n{' '.join(map(str, GREY.flat))}\n"
    ),
    "lzw.tif": lambda path: save(path, GREY, compression="tiff_lzw"),
    "big-endian.tif": lambda path: tifffile.imwrite(path, DEEP * 16, byteorder=">"),
    "float.tiff": lambda path: tifffile.imwrite(path, GREY.astype("f4")),
    "white.tif": lambda path: tifffile.imwrite(path, ~GREY, photometric="miniswhite"),
    "deep-white.tif": lambda path: tifffile.imwrite(path, ~DEEP, photometric="miniswhite"),
    "plain.dcm": lambda path: dicom(path, GREY),
    "no-extension": lambda path: dicom(path, DEEP),
    "1.2.840.77": lambda path: dicom(path, DEEP),
    "signed.dcm": lambda path: dicom(path, GREY.astype("i2") - 100),
    "inverted.dcm": lambda path: dicom(path, 1023 - DEEP, "MONOCHROME1"),
    "rle.dcm": lambda path: dicom(path, DEEP, syntax=pydicom.uid.RLELossless),
    "rgb.dcm": lambda path: dicom(path, np.dstack([GREY] * 3), "RGB"),
    "flat.nii.gz": lambda path: nifti(path, GREY, np.eye(4)),
}


def frames_of(path, window=None):
    return read_input(Input(path, path.name), window)


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_lossless_encoding_loads_equal(tmp_path, name):
    ENCODINGS[name](tmp_path / name)
    (found,) = find_inputs([tmp_path])
    (image,) = read_input(found)
    np.testing.assert_array_equal(image, GREY / np.float32(127.5) - 1)


def test_sixteen_bits_are_not_clipped_or_rounded(tmp_path):
    deep = np.arange(192, dtype="u2").reshape(SHAPE) ** 2
    save(tmp_path / "a.png", deep)
    save(tmp_path / "a_gt.png", vessel())
    np.testing.assert_array_equal(read(tmp_path).grey(0), deep)


@given(arrays("u1", (3, 4)), st.integers(1, 200), st.integers(-30000, 10000))
def test_stretching_ignores_gain_and_offset(pixels, gain, offset):
    grey, levels = stretch(pixels)
    other, other_levels = stretch(pixels.astype("i4") * gain + offset)
    assert levels == other_levels and grey.dtype == other.dtype and (grey == other).all()
    assert (np.argsort(grey, None, "stable") == np.argsort(pixels, None, "stable")).all()


def test_every_orientation_gives_the_same_slices_and_gets_its_own_header_back(tmp_path):
    hu, mask = ct("a"), vessel((3, *SHAPE))
    mask[0] = False
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        turn = np.column_stack([order, signs])
        source, truth = (
            nibabel.Nifti1Image(array.T, LPS).as_reoriented(turn)
            for array in (hu, mask.astype("u1"))
        )
        nibabel.save(source, tmp_path / "a.nii")
        frames = frames_of(tmp_path / "a.nii")
        np.testing.assert_array_equal(frames.scan.values, hu)
        assert frames.scan.spacing == (0.75, 0.5)
        (path,) = write_masks(frames, mask, tmp_path / "out")
        written = nibabel.load(path)
        np.testing.assert_array_equal(written.dataobj, truth.dataobj)
        np.testing.assert_allclose(written.affine, source.affine, atol=1e-5)


def test_nifti_nrrd_and_a_dicom_series_pack_equal(tmp_path):
    hu, mask = ct("a"), vessel((3, *SHAPE)).astype("u1")
    path = nifti(tmp_path / "images/a.nii.gz", hu)
    sitk.WriteImage(sitk.ReadImage(path), tmp_path / "images/b.nrrd")
    series(tmp_path / "images/c", hu)
    nifti(tmp_path / "labels/a.nii.gz", mask)
    nifti(tmp_path / "labels/b.nii", mask)
    backwards = nibabel.Nifti1Image(mask.T, LPS).as_reoriented([[0, -1], [1, -1], [2, 1]])
    nibabel.save(backwards, tmp_path / "labels/c.nii.gz")
    pack = read(tmp_path)
    assert [case.name for case in pack.cases[5:7]] == ["images/b.nrrd#00002", "images/c#00000"]
    assert len(pack.cases) == 9 and pack.window == (-200, 800)
    for index, case in enumerate(pack.cases):
        expected = (hu[case.frame].clip(-200, 800) - 300) / 500
        np.testing.assert_allclose(pack.image(index), expected, atol=1e-6)
        np.testing.assert_array_equal(pack.mask(index), vessel())
        assert case.spacing == (0.75, 0.5)


def test_predict_sees_what_training_saw(tmp_path):
    path = nifti(tmp_path / "a.nii.gz", ct("a"))
    nifti(tmp_path / "a_seg.nii.gz", vessel((3, *SHAPE)).astype("u1"))
    pack = read(tmp_path, window=(0, 400))
    assert [found.name for found in find_inputs([tmp_path])] == ["a.nii.gz"]
    np.testing.assert_array_equal(list(frames_of(path, pack.window)), [*map(pack.image, range(3))])


def test_a_mask_whose_header_disagrees_is_refused(tmp_path):
    nifti(tmp_path / "a.nii", ct("a"))
    nifti(tmp_path / "a_seg.nii", vessel((3, *SHAPE)).astype("u1"), np.eye(4))
    with pytest.raises(UserError, match=r"header of .*a_seg\.nii disagrees"):
        read(tmp_path)


def test_a_volume_mask_for_a_cine_must_not_be_turned(tmp_path):
    dicom(tmp_path / "a.dcm", picture("a", (3, *SHAPE)))
    nifti(tmp_path / "a_seg.nii", vessel((3, *SHAPE)).astype("u1"))
    assert (read(tmp_path).mask(2) == vessel()).all()
    nifti(tmp_path / "a_seg.nii", vessel((3, *SHAPE)).astype("u1"), np.eye(4))
    with pytest.raises(UserError, match="may be flipped"):
        read(tmp_path)


@pytest.mark.parametrize("scale, offset", [(0.001, 0), (1, 1024)])
def test_a_volume_that_is_not_in_hounsfield_units_needs_a_window(tmp_path, scale, offset):
    path = nifti(tmp_path / "a.nii", (ct("a") * scale + offset).astype("f4"))
    with pytest.raises(UserError, match="not CT in Hounsfield units"):
        frames_of(path)
    assert len(np.unique(frames_of(path, (offset, offset + 500 * scale)).image(0))) > 30


def test_a_faulty_series_is_refused(tmp_path):
    (series(tmp_path / "gap", ct("a", 5)) / "IM3").unlink()
    with pytest.raises(UserError, match="one is missing"):
        read_scan(tmp_path / "gap")
    series(series(tmp_path / "two", ct("a", 5)), ct("b", 2), SeriesInstanceUID="1.2.4")
    with pytest.raises(UserError, match="several DICOM series"):
        read_scan(tmp_path / "two")


@pytest.mark.parametrize(
    "name", ["a.png", "a.jpg", "a.tif", "a.bmp", "a.pgm", "a.dcm", "a.nii", "a.nii.gz", "a.nrrd"]
)
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    path, pixels = tmp_path / name, picture("a", (4, 64, 64))
    if name.endswith(("nii", "gz", "nrrd")):
        sitk.WriteImage(sitk.GetImageFromArray(pixels), path)
    else:
        (dicom if name.endswith("dcm") else save)(path, pixels[0])
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=f"{name}.*truncated"):
        read_scan(path)


def test_a_volume_compressed_in_blocks_is_not_taken_for_truncated(tmp_path):
    whole = nifti(tmp_path / "a.nii", ct("a")).read_bytes()
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(whole[:600]) + gzip.compress(whole[600:]))
    np.testing.assert_array_equal(read_scan(tmp_path / "b.nii.gz").values, ct("a"))


@pytest.mark.parametrize("side", [9000, 30000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    png = bytearray(save(tmp_path / "a.png", GREY).read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    nii = bytearray(nifti(tmp_path / "a.nii", ct("a")).read_bytes())
    nii[42:46] = struct.pack("<hh", side, side)
    (tmp_path / "a.nii").write_bytes(nii)
    dicom(tmp_path / "a.dcm", GREY, Rows=side, Columns=side)
    for name in ("a.png", "a.nii", "a.dcm"):
        for reader in (read_scan, read_labels):
            with pytest.raises(UserError, match="limit"):
                reader(tmp_path / name)


@pytest.mark.parametrize(
    "header, spacing",
    [
        ({"PixelSpacing": [0.2, 0.3]}, (0.2, 0.3)),
        ({"ImagerPixelSpacing": [0.3, 0.3]}, None),
        (
            {"ImagerPixelSpacing": [0.3, 0.3], "EstimatedRadiographicMagnificationFactor": 1.5},
            (0.2, 0.2),
        ),
        ({"PixelSpacing": [0, 0]}, None),
    ],
)
def test_spacing_is_at_the_patient(tmp_path, header, spacing):
    assert read_scan(dicom(tmp_path / "a.dcm", GREY, **header)).spacing == spacing


def test_masks_keep_their_inputs_names_and_never_share_one(tmp_path):
    for folder in "ab":
        save(tmp_path / folder / "1.jpg", GREY)
    dicom(tmp_path / "a/run.dcm", picture("a", (2, *SHAPE)))
    series(tmp_path / "b/ct", ct("a"))
    written = []
    for found in find_inputs([tmp_path / "a", tmp_path / "b"]):
        frames = read_input(found)
        written += write_masks(frames, [vessel()] * len(frames), tmp_path / "out")
    names = [path.relative_to(tmp_path / "out").as_posix() for path in written]
    assert names == ["a/1.png", "a/run/00000.png", "a/run/00001.png", "b/1.png", "b/ct.nii.gz"]
    np.testing.assert_allclose(nibabel.load(written[-1]).affine, LPS)
    save(tmp_path / "a/1.png", GREY)
    with pytest.raises(UserError, match="masks of the same name"):
        find_inputs([tmp_path / "a"])
