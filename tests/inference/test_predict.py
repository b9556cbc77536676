import json

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from angiosweep.data.overlays import AGREED
from angiosweep.inference.files import predict_files
from angiosweep.inference.segmenter import load_segmenter
from angiosweep.store import layout


def dice(ours, truth):
    return 2 * (ours & truth).sum() / (ours.sum() + truth.sum())


@pytest.mark.parametrize(
    ("trial", "data", "options"),
    [("transcc", "xray", []), ("transcc_on_ct", "ct", ["--window", -300, 900])],
)
def test_predict_then_score_gives_the_stored_dice(
    trial, data, options, lab, ask, cli, tmp_path, request
):
    trial, data = request.getfixturevalue(trial), getattr(lab, data)
    assert (
        ask("predict", trial.id[:8], data / "images", "-o", tmp_path, "--overlays").returncode == 0
    )
    scored = cli("score", tmp_path, "--data", data, "--split", "test", "--format=json", *options)
    assert trial.dice > 0.4
    assert json.loads(scored.stdout)["dice"] == pytest.approx(trial.dice, abs=1e-4)


def test_a_cine_gives_each_frame_its_mask_and_overlay(transcc, cine, ask, read_masks, tmp_path):
    result = ask(
        "predict", transcc.id, cine.path, "-o", tmp_path / "out", "--overlays", "--format=json"
    )
    masks = read_masks(tmp_path / "out/run")
    (row,) = json.loads(result.stdout)
    assert (row["frames"], row["vessel_share"]) == (11, pytest.approx(masks.mean()))
    assert masks.shape == cine.masks.shape
    for index, mask in enumerate(masks):
        assert np.argmax([dice(mask, truth) for truth in cine.masks]) == index
        drawn = np.asarray(Image.open(tmp_path / f"out/overlays/run/{index:05d}.png"), int)
        assert np.array_equal(drawn[..., np.argmax(AGREED)] > drawn[..., 0], mask)


@pytest.mark.parametrize(("name", "orientation"), [("a.nii.gz", "RAS"), ("b.nrrd", "SLA")])
def test_a_volumes_mask_has_its_header(name, orientation, transcc_on_ct, volume, ask, tmp_path):
    image, truth = volume(name, orientation)
    assert ask("predict", transcc_on_ct.id, image, "-o", tmp_path / "out").stderr == ""
    given, written, true = map(sitk.ReadImage, (image, tmp_path / "out" / name, truth))
    for part in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(written, part)() == pytest.approx(getattr(given, part)())
    assert dice(*map(sitk.GetArrayFromImage, (written, true))) > 0.4


def test_the_real_cine(transcc_bundle, real_data, read_masks, cli, tmp_path):
    cli("predict", transcc_bundle, real_data / "formats/jpeg_baseline_8bit.dcm", "-o", tmp_path)
    assert read_masks(tmp_path / "jpeg_baseline_8bit").shape == (96, 512, 512)


def test_progress_adds_up_over_inputs_of_any_length(transcc_bundle, cine, lab, tmp_path):
    shares, inputs = [], [cine.path, lab.xray / "images/scan0v0.dcm"]
    predict_files(load_segmenter(transcc_bundle), inputs, tmp_path / "out", advance=shares.append)
    assert (len(shares), sum(shares)) == (12, pytest.approx(1))


def test_says_when_the_input_is_not_what_the_model_knows(transcc, volume, ask, tmp_path):
    result = ask("predict", transcc.id, volume("a.nii", "LPS")[0], "-o", tmp_path / "out")
    assert "trained on X-ray images, and is given CT" in result.stderr


def test_an_earlier_mask_is_replaced_only_on_request(transcc, cine, ask, tmp_path):
    earlier = tmp_path / "out/run/00007.png"
    earlier.parent.mkdir(parents=True)
    earlier.write_bytes(b"corrected")
    command = ("predict", transcc.id, cine.path, "-o", tmp_path / "out")
    refused = ask(*command)
    assert refused.returncode == 2 and "--overwrite" in refused.stderr
    assert [file.read_bytes() for file in earlier.parent.iterdir()] == [b"corrected"]
    assert ask(*command, "--overwrite").returncode == 0
    assert Image.open(earlier).size == (64, 56)


@pytest.mark.parametrize("given", ["images", "images/a.png"])
def test_an_input_is_never_overwritten(given, transcc, cine, ask, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "images")
    Image.fromarray(cine.images[0]).save(tmp_path / "images/a.png")
    result = ask("predict", transcc.id, tmp_path / given, "-o", tmp_path / "link", "--overwrite")
    assert result.returncode == 2 and "an input" in result.stderr
    assert np.array_equal(Image.open(tmp_path / "images/a.png"), cine.images[0])


def test_earlier_output_within_the_input_folder_is_not_input(transcc, cine, ask, tmp_path):
    for _ in range(2):
        result = ask(
            "predict", transcc.id, tmp_path, "-o", tmp_path / "out", "--overwrite", "--format=json"
        )
        assert [row["input"] for row in json.loads(result.stdout)] == ["run.dcm"]


def test_an_unreadable_file_does_not_stop_the_others(transcc, cine, ask, read_masks, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"no picture")
    result = ask("predict", transcc.id, tmp_path, "-o", tmp_path / "out")
    assert result.returncode == 2 and "broken.png" in result.stderr
    assert len(read_masks(tmp_path / "out/run")) == 11


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--device", "tpu"], "no device 'tpu'"),
        (["--engine", "onnx"], "has no ONNX model"),
        (["--window", 5, 5], "lowest, highest"),
        (["absent.png"], "no file or folder"),
        (["-o", __file__], "is a file"),
    ],
)
def test_mistaken_options(options, message, transcc, cine, ask, tmp_path):
    result = ask("predict", transcc.id, cine.path, "-o", tmp_path / "out", *options)
    assert result.returncode == 2 and message in result.stderr


def test_mistaken_models(lab, cine, ask, tmp_path):
    def error(model):
        result = ask("predict", model, cine.path, "-o", tmp_path / "out")
        assert result.returncode == 2
        return result.stderr

    model = {"name": "resunet", "width": 1}
    paused = lab.train(model, lab.xray, state="paused", images_per_epoch=4)
    lost = lab.train(model, lab.xray, images_per_epoch=8)
    lab.store.files.remove([layout.weights_file(lost.id, "a")])
    assert "its state is 'paused'" in error(paused.id)
    assert "missing or damaged" in error(lost.id)
    assert "there is no trial" in error("0" * 20)
    assert "not a bundle" in error(cine.path)
    assert not (tmp_path / "out").exists()


def test_a_frozen_backbone_must_be_the_one_trained_on(moe, cine, ask, tmp_path):
    command = ("predict", moe.id, cine.path, "-o", tmp_path / "out", "--pretrained")
    other = tmp_path / "other.safetensors"
    other.write_bytes(moe.pretrained.read_bytes()[:-4] + b"\0\0\0\1")
    assert "is not the 'test_vit' file" in ask(*command, other).stderr
    assert ask(*command, moe.pretrained).returncode == 0
