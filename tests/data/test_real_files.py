"""The values here were worked out apart from this code, from the files themselves."""

import json
from collections import Counter

import nibabel
import numpy as np
import pytest
from PIL import Image

from angiosweep.data.formats.read import read_scan
from angiosweep.data.layouts.public import imagecas_splits
from angiosweep.errors import UserError
from tests.data.trees import picture, read, save


@pytest.mark.parametrize(
    "name, expected", [("ica_nj", (550, 188, 8_436_830, 1)), ("cimat40", (40, 40, 199_334, 0))]
)
def test_angiograms(real_data, cli, name, expected):
    result = cli("data", "check", real_data / name, "--format", "json")
    report = json.loads(result.stdout)
    counts = report["images"], report["groups"], report["foreground_pixels"]
    assert result.returncode == 0 and (*counts, len(report["duplicates"])) == expected
    assert ("No patient ids" in result.stderr) == (name == "cimat40")


def test_stenoses_are_not_taken_for_vessels(real_data):
    folder = real_data / "arcade_stenosis"
    with pytest.raises(UserError, match="they hold 26"):
        read(folder)
    document = json.loads((folder / "annotations.json").read_bytes())
    names = {image["id"]: f"images/{image['file_name']}" for image in document["images"]}
    areas = Counter()
    for annotation in document["annotations"]:
        areas[names[annotation["image_id"]]] += annotation["area"]
    found = {case.file: case.foreground for case in read(folder, labels=(26,)).cases}
    assert found == pytest.approx(dict(areas), rel=0.02)


@pytest.mark.parametrize(
    "name, listed, label",
    [("xacv_catheter_masks", "127, 255", 127), ("mosxav_instance_masks", "1, 2, 3, 4", 2)],
)
def test_masks_with_several_labels_need_a_mapping(real_data, tmp_path, name, listed, label):
    (tmp_path / "masks").symlink_to(real_data / name)
    expected = 0
    for path in (real_data / name).rglob("*.png"):
        values = np.atleast_3d(Image.open(path))[..., 0]
        expected += (values == label).sum()
        save(tmp_path / "images" / path.relative_to(real_data / name), picture(path, values.shape))
    with pytest.raises(UserError, match=f"several labels.*{listed}"):
        read(tmp_path)
    assert sum(case.foreground for case in read(tmp_path, labels=(label,)).cases) == expected


def test_dicom(real_data):
    cine = read_scan(real_data / "formats/jpeg_baseline_8bit.dcm")
    assert (cine.kind, cine.values.shape, cine.spacing) == ("cine", (96, 512, 512), None)
    rle, jpeg = (read_scan(real_data / "formats" / name).values for name in ("XA1_RLE", "XA1_JPLL"))
    assert (rle == jpeg).all() and rle.sum() == 112_478_027


def test_ct(real_data, tmp_path):
    (tmp_path / "a.nii.gz").symlink_to(real_data / "formats/ct_cropped.nii.gz")
    (tmp_path / "a_seg.nii.gz").symlink_to(real_data / "formats/aorta.nii.gz")
    pack = read(tmp_path)
    areas = [case.foreground for case in pack.cases]
    assert (len(areas), np.count_nonzero(areas), sum(areas)) == (164, 152, 72_810)
    assert {(case.group, case.spacing) for case in pack.cases} == {("a.nii.gz", (1.5, 1.5))}
    ras = nibabel.as_closest_canonical(nibabel.load(tmp_path / "a.nii.gz")).get_fdata()
    np.testing.assert_array_equal(pack.grey(80), ras[::-1, ::-1, 80].T.clip(-200, 800) + 200)


def test_the_imagecas_split(real_data):
    splits = imagecas_splits(real_data / "formats/imageCAS_data_split.xlsx")
    assert Counter(splits.values()) == {"train": 700, "val": 50, "test": 250}
