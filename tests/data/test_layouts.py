import json

import numpy as np
import openpyxl
import pytest
import SimpleITK as sitk
from PIL import Image

from angiosweep.errors import UserError
from tests.data.trees import (
    SHAPE,
    ct,
    dicom,
    findings,
    nifti,
    pairs,
    picture,
    read,
    save,
    series,
    vessel,
    volumes,
)


def outline(pack):
    """Each file with its split, and the number of groups. Every mask must be the vessel."""
    assert all((pack.mask(index) == vessel()).all() for index in range(len(pack.cases)))
    return {case.file: case.split for case in pack.cases}, len({c.group for c in pack.cases})


@pytest.mark.parametrize(
    "image, mask",
    [
        ("images/{}.png", "masks/{}.png"),
        ("deep/er/img/{}.JPG", "deep/er/label/{}.png"),
        ("Angiograms 2024/{}.png", "Ground Truth/{}_GT.bmp"),
        ("images/Case{}.png", "masks/case{}_mask.tif"),
        ("images/image_{}.png", "masks/mask_{}.png"),
        ("{}.png", "masks/{}.png"),
        ("Database_134_Angiograms/{}.pgm", "Database_134_Angiograms/{}_gt.pgm"),
        ("segmentation/images/{}.png", "segmentation/labels/{}.png"),
        ("{}/image.png", "{}/mask.png"),
        ("images/é [{}].v2.png", "masks/é [{}].v2.png"),
    ],
)
def test_folders_pair_by_name(tmp_path, image, mask):
    names = (1, 2, 11)
    for name in names:
        save(tmp_path / image.format(name), picture(name))
        save(tmp_path / mask.format(name), np.arange(192).reshape(SHAPE) < name)
    for junk in (".DS_Store", "._1.png", "Thumbs.db", "__MACOSX/1.png", "notes.txt", "LICENSE"):
        (tmp_path / junk).parent.mkdir(exist_ok=True)
        (tmp_path / junk).write_text("not data")
    (tmp_path / "loop").symlink_to(tmp_path)
    cases = read(tmp_path).cases
    assert {case.file: case.foreground for case in cases} == {image.format(n): n for n in names}
    assert len({case.group for case in cases}) == 3


@pytest.mark.parametrize("form", ["{split}/{role}", "{role}/{split}", "{split}_{role}"])
def test_split_folders_are_the_official_split(tmp_path, form):
    expected = {}
    for folder, split in {"training": "train", "Valid": "val", "test": "test"}.items():
        image, mask = (form.format(split=folder, role=r) + "/{}.png" for r in ("images", "masks"))
        pairs(tmp_path, image, mask, [1])
        expected[image.format(1)] = split
    assert outline(read(tmp_path)) == (expected, 3)


def test_patients_come_from_a_pattern_sub_folders_or_a_hint(tmp_path):
    names = [f"p{patient}_{view}" for patient in range(3) for view in "ab"]
    flat = pairs(tmp_path / "flat", "images/{}.png", "masks/{}.png", names)
    assert outline(read(flat))[1] == 6
    assert "No patient ids" in findings(flat).notes[0] and "3 patients" in findings(flat).notes[0]
    assert {case.group for case in read(flat, group=r"^p(\d)").cases} == {"0", "1", "2"}
    with pytest.raises(UserError, match="finds no patient in 4 file"):
        read(flat, group="^p(1)")
    nested = [
        f"{side}/{name.replace('_', '/')}" for side, name in zip("LLLLRR", names, strict=True)
    ]
    pairs(tmp_path / "nested", "images/{}.png", "masks/{}.png", nested)
    assert {case.group for case in read(tmp_path / "nested").cases} == {"L/p0", "L/p1", "R/p2"}


def test_a_series_beside_its_label(tmp_path):
    for patient, folder in {"a": "a", "b": "b/dicom"}.items():
        series(tmp_path / folder, ct(patient), PatientID=patient)
        nifti(tmp_path / patient / "label.nii.gz", vessel((3, *SHAPE)).astype("u1"))
    assert outline(read(tmp_path)) == ({"a": None, "b/dicom": None}, 2)


def test_dicom_headers_group_patients_and_their_text_goes_nowhere(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("ANGIOSWEEP_CACHE", str(tmp_path / "cache"))
    for number, patient in enumerate(["PLANTED1", "PLANTED2", "PLANTED1"]):
        path = tmp_path / f"set/images/{number}.dcm"
        dicom(path, picture(number), PatientID=patient, PatientName="PLANTED^Name", StudyID="x")
        save(tmp_path / f"set/masks/{number}.png", vessel())
    pack = read(tmp_path / "set")
    assert [case.group for case in pack.cases] == ["images/0.dcm", "images/1.dcm", "images/0.dcm"]
    dicom(path, picture(2), PixelSpacing=[0.123, 0.456])
    path.write_bytes(path.read_bytes().replace(b"0.123\\0.4", b"PLANTED\\4"))
    result = cli("data", "check", tmp_path / "set", "--format", "json")
    assert result.returncode == 2 and "2.dcm" in result.stderr
    cached = b"".join(p.read_bytes() for p in (tmp_path / "cache").rglob("*") if p.is_file())
    assert b"planted" not in (cached + (result.stdout + result.stderr).encode()).lower()
    assert str(tmp_path).encode() not in (pack.folder / "cases.json").read_bytes()


def test_every_problem_is_reported_at_once(tmp_path, cli):
    pairs(tmp_path, "train/images/{}.png", "train/masks/{}.png", range(6))
    pairs(tmp_path, "test/images/{}.png", "test/masks/{}.png", [9])
    (tmp_path / "train/masks/0.png").unlink()
    (tmp_path / "train/images/1.png").unlink()
    (tmp_path / "train/images/2.png").write_bytes(b"\x89PNG")
    save(tmp_path / "train/masks/3.png", vessel((20, 20)))
    save(tmp_path / "train/images/4.jpg", picture(4))
    save(tmp_path / "test/images/9.png", picture("train/images/5.png"))
    result = cli("data", "check", tmp_path, "--format", "json")
    report = json.loads(result.stdout)
    assert result.returncode == 2 and len(report["problems"]) == 6
    for text in ("images/0.png", "masks/1.png", "2.png cannot", "20 x 20", "4.jpg", "split leaks"):
        assert text in result.stderr
    assert report["unpaired"] == ["train/images/0.png", "train/masks/1.png"]
    assert report["duplicates"] == [["test/images/9.png", "train/images/5.png"]]


def test_check_counts_and_draws(tmp_path, cli):
    data = pairs(tmp_path / "set", "{}.png", "{}_gt.png", ["a1", "a2"])
    save(data / "b1.png", picture(1, (30, 20)))
    save(data / "b1_gt.png", np.zeros((30, 20), bool))
    for _ in range(2):
        options = "--group", "^(.)", "--labels", "255", "--sheet", tmp_path / "sheet.png"
        report = json.loads(cli("data", "check", data, *options, "--format", "json").stdout)
    assert (report["images"], report["groups"], report["foreground_pixels"]) == (3, 2, 28)
    assert report["sizes"] == {"16x12": 2, "20x30": 1} and report["empty_images"] == 1
    assert Image.open(tmp_path / "sheet.png").size == (768, 272)
    assert "not an earlier sheet" in cli("data", "check", data, "--sheet", data / "a1.png").stderr


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["nowhere"], "no data at"),
        (["."], "No images with masks"),
        ([".", "--group", "("], "not a regular expression"),
        ([".", "--labels", "vessel"], "give numbers"),
        ([".", "--window", "5", "1"], "lowest, highest"),
    ],
)
def test_check_explains_a_mistake(tmp_path, cli, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli("data", "check", *arguments)
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_mosxav(tmp_path, mode):
    classes = Image.fromarray((vessel() + 2 * np.roll(vessel(), 8, 1)).astype("u1")).convert("P")
    classes.putpalette([0, 0, 0, 85, 170, 255, 255, 0, 0])
    for video in ("trainval/{}/v00", "trainval/{}/v01", "test/{}/v00"):
        for frame in ("00000", "00001"):
            save(tmp_path / video.format("JPEGImages") / f"{frame}.jpg", picture(video + frame))
        save(tmp_path / video.format("Annotations_Semantic") / "00000.png", classes.convert(mode))
        save(tmp_path / video.format("Annotations") / "00000.png", ~vessel())
    (tmp_path / "trainval/ImageSets").mkdir()
    (tmp_path / "trainval/ImageSets/train.txt").write_bytes(b"v00\r\n")
    (tmp_path / "trainval/ImageSets/val.txt").write_bytes(b"v01\r\n")
    splits = {
        "test/JPEGImages/v00/00000.jpg": "test",
        "trainval/JPEGImages/v00/00000.jpg": "train",
        "trainval/JPEGImages/v01/00000.jpg": "val",
    }
    assert outline(read(tmp_path)) == (splits, 3)


def test_xacv(tmp_path):
    for video in ("CVAI-2828RAO2_CRA32", "CVAI-2828LAO4_CAU1", "CVAI-1207LAO44_CRA29"):
        patient = tmp_path / video[:9]
        pairs(patient, f"images/{video}/{{}}.png", f"ground_truth/{video}/{{}}.png", ["00056"])
        save(patient / f"images/{video}/00000.png", picture(video))
        save(patient / f"ground_truth/{video}CATH/00056.png", ~vessel())
    files, groups = outline(read(tmp_path))
    assert len(files) == 3 and groups == 2


def coco(path, names, category, categories):
    shapes = [[3, 2, 5, 2, 5, 8, 3, 8], [5, 2, 7, 2, 7, 3, 5, 3]]
    images = [{"id": 7 - n, "file_name": f"{n}.png", "height": 12, "width": 16} for n in names]
    annotations = [
        {"image_id": image["id"], "category_id": category + offset, "segmentation": [shape]}
        for image in images
        for offset, shape in zip((0, category < 26), shapes, strict=True)
    ]
    listed = [{"id": id_, "name": name} for id_, name in categories.items()]
    path.parent.mkdir(parents=True)
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": listed})
    )


def test_arcade(tmp_path):
    for task, category in {"syntax": 24, "stenosis": 26}.items():
        for split, ending in {"train": "json", "val": "JSON", "test": "json"}.items():
            folder = tmp_path / task / split
            save(folder / "images/1.png", picture(task + split))
            coco(folder / f"annotations/{split}.{ending}", [1], category, {1: "1", 26: "stenosis"})
    for task, labels in {"syntax": None, "stenosis": (26,)}.items():
        splits = {f"{task}/{split}/images/1.png": split for split in ("train", "val", "test")}
        assert outline(read(tmp_path, labels=labels)) == (splits, 3)


def test_other_coco_with_several_categories_needs_labels(tmp_path):
    save(tmp_path / "train2017/1.png", picture(1))
    coco(tmp_path / "annotations/instances_train2017.json", [1], 1, {1: "artery", 2: "wire"})
    with pytest.raises(UserError, match=r"several labels.*1, 2"):
        read(tmp_path)
    (case,) = read(tmp_path, labels=(1,)).cases
    assert (case.foreground, case.split) == (12, "train")


def test_xcad(tmp_path):
    pairs(tmp_path / "XCAD", "test/images/{}.png", "test/masks/{}.png", [1])
    pairs(tmp_path / "XCAD", "train/images/{}.png", "train/masks/{}.png", [2])
    assert outline(read(tmp_path)) == ({"XCAD/test/images/1.png": "test"}, 1)


def test_nnunet(tmp_path):
    for name in "abc":
        save(tmp_path / f"imagesTr/{name}_0000.png", picture(name))
        save(tmp_path / f"labelsTr/{name}.png", np.where(vessel(), 2, np.eye(*SHAPE)).astype("u1"))
    save(tmp_path / "imagesTs/d_0000.png", picture("d"))
    labels = {"background": 0, "catheter": 1, "vessel": 2}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}))
    (tmp_path / "splits_final.json").write_text(json.dumps([{"train": ["a", "b"], "val": ["c"]}]))
    files, _ = outline(read(tmp_path))
    assert list(files.values()) == ["train", "train", "val"]


def test_decathlon(tmp_path):
    volumes(tmp_path, "imagesTr/heart_{}.nii.gz", "labelsTr/heart_{}.nii.gz", [1, 2])
    (tmp_path / "imagesTr/._heart_1.nii.gz").write_text("resource fork")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"0": "background", "1": "x"}}))
    assert outline(read(tmp_path))[1] == 2 and findings(tmp_path).layout == "Decathlon"


@pytest.mark.parametrize("form", ["1-200/{}.%s.nii.gz", "{}/%s.nii.gz"])
def test_imagecas(tmp_path, form):
    volumes(tmp_path, form % "img", form % "label", [1, 2, 3])
    book = openpyxl.Workbook()
    rows = [[1, "Val", "Testing"], [2, "Testing", "Val"], [3, "Training", "Val"]]
    for row in [[None, "4-fold cross validation"], ["FileName", "Split-1", "Split-2"], *rows]:
        book.active.append(row)
    book.save(tmp_path / "imageCAS_data_split.xlsx")
    files, groups = outline(read(tmp_path))
    assert list(files.values()) == ["val", "test", "train"] and groups == 3


def test_asoca(tmp_path):
    arrays = {"Testset_Normal/0": ct(0)}
    for name in ("Normal/{}/Normal_1", "Normal/{}/Normal_2", "Diseased/{}/Diseased_1"):
        arrays[name.format("CTCA")] = ct(name)
        arrays[name.format("Annotations")] = vessel((3, *SHAPE)).astype("f8")
    for name, array in arrays.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(sitk.GetImageFromArray(array), tmp_path / f"{name}.nrrd")
    files, groups = outline(read(tmp_path))
    assert len(files) == groups == 3


def test_a_name_that_cannot_be_stored_is_refused(tmp_path):
    with pytest.raises(UserError, match="Rename"):
        read(pairs(tmp_path, "{}.png", "{}_gt.png", ["a\tb"]))


def test_coco_run_lengths(tmp_path):
    edges = np.flatnonzero(np.diff(vessel().T.ravel())) + 1
    runs = {"size": list(SHAPE), "counts": np.diff([0, *edges, vessel().size]).tolist()}
    image = {"id": 5, "file_name": save(tmp_path / "a.png", picture(1)).name}
    document = {
        "images": [{**image, "height": 12, "width": 16}],
        "annotations": [{"image_id": 5, "category_id": 3, "segmentation": runs}],
    }
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert outline(read(tmp_path)) == ({"a.png": None}, 1)
