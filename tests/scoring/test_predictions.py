import json
import shutil

import numpy as np
import pytest
from PIL import Image

from angiosweep.data.inputs import find_inputs, read_input, write_masks
from angiosweep.data.load import packed
from angiosweep.data.nnunet import export
from angiosweep.data.prepare import prepare
from angiosweep.data.settings import DataSettings, PhantomSettings
from angiosweep.errors import UserError
from angiosweep.scoring.predictions import read_predictions
from tests.data.trees import SHAPE, ct, dicom, nifti, pairs, picture, read, save, series, vessel


def score(cli, folder, data, *options):
    result = cli("score", folder, "--data", data, "--format", "json", *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def segment(folder, output):
    """A method whose mask differs from image to image, so that any mix-up shows."""
    for found in find_inputs([folder]):
        frames = read_input(found)
        write_masks(frames, (image > 0.2 for image in frames), output)


@pytest.fixture
def mixed(tmp_path):
    """Pictures, a cine, a volume and a series, labelled as `segment` labels them."""
    images = tmp_path / "set/images"
    for name in ("a/1", "b/1", "c/1", "c/2"):
        save(images / f"{name}.jpg", picture(name))
    dicom(images / "d/run.dcm", picture("run", (3, *SHAPE)))
    nifti(images / "e/heart.nii.gz", ct("e"), np.diag([1, 1, -2, 1]))
    series(images / "f/chest", ct("f"))
    segment(images, tmp_path / "set/masks")
    frames = [Image.open(path) for path in sorted((tmp_path / "set/masks/d/run").iterdir())]
    save(tmp_path / "set/masks/d/run.tif", frames[0], save_all=True, append_images=frames[1:])
    shutil.rmtree(tmp_path / "set/masks/d/run")
    return tmp_path / "set"


@pytest.mark.parametrize("given", ["", "images"])
def test_what_predict_writes_is_matched(mixed, tmp_path, cli, given):
    segment(mixed / given, tmp_path / "out/deeper")
    save(tmp_path / "out/overlays/images/a/1.png", picture(0))
    summary = score(cli, tmp_path / "out", mixed)
    assert (summary["images"], summary["groups"], summary["dice"]) == (13, 6, 1)


def test_an_export_is_nnunets_layout_and_its_names_are_matched(mixed, tmp_path, cli):
    other = pairs(tmp_path / "other", "{}.png", "{}_gt.png", [1, 2])
    out = tmp_path / "Dataset501_X"
    assert cli("data", "export", mixed, "--external", other, "-o", out).returncode == 0
    (fold,) = prepare(DataSettings(str(mixed), external=(str(other),))).folds
    (split,) = json.loads((out / "splits_final.json").read_text())
    names = sorted(split["train"] + split["val"])
    assert len(split["val"]) == len(fold.val.indices)
    assert json.loads((out / "dataset.json").read_text())["numTraining"] == len(names)
    assert sorted(p.name for p in (out / "imagesTr").iterdir()) == [f"{n}_0000.png" for n in names]
    assert np.unique(Image.open(out / f"labelsTr/{names[0]}.png")).tolist() == [0, 1]
    assert sorted(case.split for case in read(out).cases).count("val") == len(split["val"])

    for subset in (fold.test, *fold.external):
        pack = packed(subset.pack)
        masks = read_predictions(out / "labelsTs", pack, subset)
        for index, mask in zip(subset.indices, masks, strict=True):
            np.testing.assert_array_equal(mask, pack.mask(index))
    assert read_predictions(out / "labelsTs", packed(fold.val.pack), fold.val) is None
    assert score(cli, out / "labelsTr", mixed, "--split", "val")["dice"] == 1
    assert "not empty" in cli("data", "export", mixed, "-o", out).stderr


def test_each_fold_is_exported_with_its_own_test_images(tmp_path):
    export(prepare(DataSettings(folds=3, phantoms=PhantomSettings(9, 1, 32))), tmp_path)
    for number, split in enumerate(json.loads((tmp_path / "splits_final.json").read_text())):
        test = [path.stem for path in (tmp_path / f"labelsTs_fold{number}").iterdir()]
        assert len(test) == 3 and len({*test, *split["train"], *split["val"]}) == 9


def test_the_scores_are_those_of_the_masks(tmp_path, cli):
    data = pairs(tmp_path / "set", "images/{}.png", "masks/{}.png", [1, 2])
    save(tmp_path / "out/1_pred.png", vessel())
    save(tmp_path / "out/2_mask.png", np.zeros(SHAPE, bool))
    summary = score(cli, tmp_path / "out", data)
    assert (summary["dice"], summary["hd95"], summary["misses"]) == (0.5, 10, 1)
    assert [row["fn"] for row in score(cli, tmp_path / "out", data, "--cases")] == [0, 14]
    assert "hd95 (px)" in cli("score", tmp_path / "out", "--data", data).stdout


@pytest.mark.parametrize(
    "masks, message",
    [
        ({"9": vessel()}, "No file under"),
        ({"1": vessel()}, "no mask for 1 of the 2"),
        ({"1": vessel(), "2": vessel((9, 9))}, "own size"),
        ({"1": vessel(), "2": np.arange(192, dtype="u1").reshape(SHAPE) % 3}, "holds 1, 2"),
        ({"a/1": vessel(), "b/1": vessel(), "2": vessel()}, "several predictions"),
    ],
)
def test_faulty_predictions_are_refused(tmp_path, cli, masks, message):
    data = pairs(tmp_path / "set", "{}.png", "{}_gt.png", [1, 2])
    for name, mask in masks.items():
        save(tmp_path / f"out/{name}.png", mask)
    result = cli("score", tmp_path / "out", "--data", data)
    assert result.returncode == 2 and message in result.stderr


def test_a_bare_name_that_fits_two_parts_counts_only_when_the_part_is_named(tmp_path, cli):
    for part in ("train", "val", "test"):
        pairs(tmp_path / "set", f"{part}/images/{{}}.png", f"{part}/masks/{{}}.png", [1])
    save(tmp_path / "out/1.png", vessel())
    (fold,) = prepare(DataSettings(str(tmp_path / "set"))).folds
    with pytest.raises(UserError, match="could be the mask of"):
        read_predictions(tmp_path / "out", packed(fold.val.pack), fold.val)
    assert score(cli, tmp_path / "out", tmp_path / "set", "--split", "test")["dice"] == 1


def test_a_study_gives_its_own_split_to_export_and_score(tmp_path, cli):
    study = tmp_path / "study.yaml"
    study.write_text(
        "name: mine\ndata: {phantoms: {patients: 8, frames: 1, size: 32}, split: {test: 0.5}}\n"
        "arms: {other: {predictions: [out]}}\n"
    )
    exported = cli("data", "export", study, "data.split.seed=3", "-o", tmp_path / "out")
    assert exported.returncode == 0 and "synthetic" in exported.stderr
    options = "--study", study, "--split", "test", "--format", "json"
    summary = json.loads(
        cli("score", tmp_path / "out/labelsTs", "data.split.seed=3", *options).stdout
    )
    assert (summary["images"], summary["dice"], summary["synthetic"]) == (4, 1, True)
    assert cli("score", tmp_path / "out/labelsTs", *options).returncode == 2
