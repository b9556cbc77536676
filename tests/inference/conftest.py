"""Small models, really trained and scored, in a store that is filled without Ray."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from angiosweep.data.load import packed
from angiosweep.data.phantoms import draw_patient
from angiosweep.data.prepare import prepare
from angiosweep.data.settings import DataSettings, PhantomSettings
from angiosweep.inference import bundle
from angiosweep.scoring.metrics import score_case
from angiosweep.scoring.summary import summarise
from angiosweep.store import layout
from angiosweep.store.tables import create_store
from angiosweep.study.config import parse_config
from angiosweep.study.identity import recipe_of, trial_id
from angiosweep.study.plugins import activate
from angiosweep.training.fit import fit
from angiosweep.training.predict import predict_masks

PLANTED = "Quillfeather"
TRANSCC = {"name": "transcc", "width": 24, "depth": 2, "heads": 2, "decoder_width": 4}
TRAIN = {"epochs": 1, "images_per_epoch": 240, "image_size": 48, "lr": 1e-2, "schedule": "cosine"}


def frames_of(patient, count):
    """Images and masks, `[count, 56, 64]`."""
    pairs = draw_patient(PhantomSettings(frames=count, size=64), patient)
    return tuple(np.stack(arrays)[:, :56] for arrays in zip(*pairs, strict=True))


def write_dicom(path, pixels, patient=0):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.Modality = pydicom.uid.XRayAngiographicImageStorage, "XA"
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
    dataset.PatientName, dataset.PatientID = f"{PLANTED}^Ada", f"{PLANTED}-{patient}"
    dataset.save_as(path, enforce_file_format=True)


def write_volume(path, slices, orientation="LPS"):
    volume = sitk.GetImageFromArray(slices)
    volume.SetSpacing((0.5, 0.75, 2))
    volume.SetOrigin((-12, 30, 7))
    sitk.WriteImage(sitk.DICOMOrient(volume, orientation), path)


def as_ct(images):
    return 900 - 5 * images.astype("i2")  # bright vessels


class Lab:
    def __init__(self, folder):
        self.folder, self.store = folder, create_store(folder / "store")
        self.xray, self.ct = folder / "xray", folder / "ct"
        for data in (self.xray, self.ct):
            (data / "images").mkdir(parents=True)
            (data / "masks").mkdir()
        for patient in range(14):
            images, masks = frames_of(patient, 2)
            for view, (image, mask) in enumerate(zip(images, masks, strict=True)):
                write_dicom(self.xray / f"images/scan{patient}v{view}.dcm", image, patient)
                Image.fromarray(mask).save(self.xray / f"masks/scan{patient}v{view}.png")
            write_volume(self.ct / f"images/{patient}.nii.gz", as_ct(images))
            write_volume(self.ct / f"masks/{patient}.nii.gz", masks.astype("u1"))

    def train(self, model, data, plugins=(), window=None, state="complete", **train):
        activate(plugins)
        config = parse_config({"model": model, "train": TRAIN | train})
        prepared = prepare(DataSettings(data and str(data), window=window))
        recipe, (fold,) = recipe_of(config), prepared.folds
        trial, pack = trial_id(recipe, 1, fold), packed(fold.train.pack)
        file, test = self.folder / "fitted.safetensors", fold.test
        module = fit(config, 1, pack, fold.train, fold.val, file).model
        masks = predict_masks(module, map(pack.image, test.indices), config.train)
        scores = summarise(
            score_case(mask, pack.mask(index), pack.cases[index].spacing, 2) | {"group": group}
            for mask, index, group in zip(masks, test.indices, test.groups, strict=True)
        )
        self.store.files.upload(file, layout.weights_file(trial, "a"))
        row = {"trial": trial, "attempt": "a", "run": trial, "created": datetime.now(UTC)}
        run = {"study": "lab", "dataset": prepared.name, "synthetic": prepared.synthetic}
        described = {"config": json.dumps(recipe.config), "code": json.dumps(recipe.code)}
        self.store.append("runs", [row | run | {"plugins": list(map(vars, plugins))}])
        self.store.append("evaluations", [row | scores | {"evaluation": trial, "split": "test"}])
        self.store.append("trials", [row | described | {"state": state, "model": model["name"]}])
        activate(())
        return SimpleNamespace(id=trial, module=module, dice=scores["dice"], config=config.train)


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("lab"))


@pytest.fixture
def ask(cli, lab):
    """A command on the lab's store."""
    return lambda *arguments: cli(*arguments, "--store", lab.store.uri)


@pytest.fixture(scope="session")
def transcc(lab):
    return lab.train(TRANSCC, lab.xray)


@pytest.fixture(scope="session")
def transcc_on_ct(lab):
    return lab.train(TRANSCC, lab.ct, window=(-300, 900), image_size=None, crop=32)


@pytest.fixture(scope="session")
def transcc_bundle(lab, transcc):
    bundle.export(lab.store, transcc.id, lab.folder / "bundle")
    return lab.folder / "bundle"


@pytest.fixture(scope="session")
def moe(lab):
    """Its frozen backbone comes from a local file, which the store does not hold."""
    torch.manual_seed(0)
    file = lab.folder / "backbone.safetensors"
    save_file(timm.create_model("test_vit").state_dict(), file)
    model = {"name": "moe_adapter", "backbone": "test_vit", "weights": str(file), "depth": 4}
    trial = lab.train(model | {"scale": 1, "decoder_width": 32}, lab.xray, image_size=64)
    trial.pretrained = file
    return trial


@pytest.fixture
def cine(tmp_path):
    """Eleven frames of a patient that no model has seen."""
    images, masks = frames_of(99, 11)
    write_dicom(tmp_path / "run.dcm", images)
    return SimpleNamespace(path=tmp_path / "run.dcm", images=images, masks=masks, name=PLANTED)


@pytest.fixture
def volume(tmp_path):
    """Writes an unseen CT and its true mask in one orientation."""

    def write(name, orientation):
        images, masks = frames_of(99, 5)
        write_volume(tmp_path / name, as_ct(images), orientation)
        write_volume(tmp_path / f"truth_{name}", masks.astype("u1"), orientation)
        return tmp_path / name, tmp_path / f"truth_{name}"

    return write


@pytest.fixture
def read_masks():
    return lambda folder: np.stack([Image.open(file) for file in sorted(folder.glob("*.png"))]) > 0
