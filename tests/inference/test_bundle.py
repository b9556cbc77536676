import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from timm.models.vision_transformer_sam import VisionTransformerSAM

import angiosweep
from angiosweep.inference.onnx_model import onnx_network, write_onnx
from angiosweep.models.moe import Router
from angiosweep.models.moe_adapter import MoEAdapter
from angiosweep.study.plugins import Plugin
from angiosweep.training.predict import predict_masks

PLUGIN = b"""
from dataclasses import dataclass
from torch import nn
from angiosweep import register

print("the plug-in ran")

class Net(nn.Conv2d):
    branches = False
    def forward(self, images):
        if self.branches and images.mean() > 0:
            return -super().forward(images)
        return super().forward(images) * (len(images) > 0)

@register("model", "edges")
@dataclass(frozen=True)
class Edges:
    branches: bool = False
    def build(self, size):
        net = Net(1, 1, 5, padding=2)
        net.branches = self.branches
        return net

@register("loss", "squares")
@dataclass(frozen=True)
class Squares:
    def build(self):
        return lambda logits, masks: (logits.sigmoid() - masks).square().mean((1, 2, 3))
"""
PLUGINS = [Plugin("mine.py", PLUGIN)]


def stretched(images):
    low, high = images.min((1, 2), keepdims=True), images.max((1, 2), keepdims=True)
    return ((images - low) / (high - low) * 2 - 1).astype(np.float32)


def assert_both_engines_give_the_trials_masks(bundle, trial, cine, cli, read_masks, folder):
    expected = np.stack(list(predict_masks(trial.module, stretched(cine.images), trial.config)))
    assert 0.005 < expected.mean() < 0.5
    for engine in ("onnx", "torch"):
        result = cli("predict", bundle, cine.path, "-o", folder / engine, "--engine", engine)
        assert (result.returncode, result.stderr) == (0, "")
        assert (read_masks(folder / engine / "run") != expected).sum() <= 2


def test_transcc(transcc_bundle, transcc, cine, cli, read_masks, tmp_path):
    moved = shutil.copytree(transcc_bundle, tmp_path / "elsewhere")
    assert_both_engines_give_the_trials_masks(moved, transcc, cine, cli, read_masks, tmp_path)
    assert json.loads((moved / "bundle.json").read_text())["onnx"]["shape"] == ["batch", 1, 48, 48]


def test_the_moe_adapter_with_real_routing(moe, cine, ask, cli, read_masks, tmp_path, monkeypatch):
    bundle = tmp_path / "bundle"
    assert ask("export", moe.id, "-o", bundle, "--pretrained", moe.pretrained).returncode == 0
    monkeypatch.delattr("angiosweep.inference.trained.locate_weights")
    assert_both_engines_give_the_trials_masks(bundle, moe, cine, cli, read_masks, tmp_path)

    generator = torch.Generator().manual_seed(0)
    images = torch.rand(12, 1, 16, 16, generator=generator).repeat(1, 1, 4, 4) * 2 - 1
    routes = []
    routers = [part for part in moe.module.modules() if isinstance(part, Router)]
    hooks = [r.register_forward_hook(lambda _, __, route: routes.append(route)) for r in routers]
    with torch.no_grad():
        expected = moe.module(images)
    for hook in hooks:
        hook.remove()
    assert any(len(route.chosen.sort().values.unique(dim=0)) > 1 for route in routes)
    logits = onnx_network(bundle / "model.onnx", 64)(images)
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)


def test_the_card_has_the_scores_and_the_warning(transcc_bundle, transcc):
    card = (transcc_bundle / "README.md").read_text()
    assert f"{transcc.dice:.4f}" in card and "Resize to 48 x 48" in card
    assert "For research, not for diagnosis" in card and "SYNTHETIC" not in card


def test_holds_no_header_text_file_name_or_local_path(transcc_bundle, lab, cine):
    assert cine.name.encode() in (lab.xray / "images/scan0v0.dcm").read_bytes()
    private = [cine.name, "scan0v", lab.folder, Path(angiosweep.__file__).parent, sys.prefix]
    for file in transcc_bundle.iterdir():
        assert [text for text in private if str(text).encode() in file.read_bytes()] == [], file


def test_keeps_the_ct_window(transcc_on_ct, volume, ask, cli, tmp_path):
    image, _ = volume("a.nii", "LPS")
    ask("export", transcc_on_ct.id, "-o", tmp_path / "bundle", "--no-onnx")
    ask("predict", transcc_on_ct.id, image, "-o", tmp_path / "trial")
    cli("predict", tmp_path / "bundle", image, "-o", tmp_path / "own")
    cli("predict", tmp_path / "bundle", image, "-o", tmp_path / "other", "--window", -200, 800)
    trial, own, other = ((tmp_path / f / "a.nii").read_bytes() for f in ("trial", "own", "other"))
    assert trial == own != other


def test_a_model_of_phantoms_says_so(lab, cine, ask, cli, tmp_path):
    trial = lab.train({"name": "resunet", "width": 1}, None, images_per_epoch=4)
    ask("export", trial.id, "-o", tmp_path / "bundle", "--no-onnx")
    assert "SYNTHETIC" in (tmp_path / "bundle/README.md").read_text()
    assert (
        "SYNTHETIC" in cli("predict", tmp_path / "bundle", cine.path, "-o", tmp_path / "o").stderr
    )


def test_export_replaces_nothing(transcc, ask, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for output in (tmp_path, tmp_path / "notes.txt"):
        assert "already exists" in ask("export", transcc.id, "-o", output).stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("name", "old", "new", "status", "message"),
    [
        ("model.onnx", b"logits", b"logit5", 2, "Copy it again"),
        ("bundle.json", b"{", b"[", 2, "is damaged"),
        ("bundle.json", b'"image_size": 48', b'"image_size": -1', 2, "is damaged"),
        ("bundle.json", b'"format": 1', b'"format": 2', 2, "Upgrade angiosweep"),
        ("bundle.json", b'"fie"', b'"later_setting"', 2, "Use the version that trained it"),
        ("bundle.json", b'"width": 24', b'"width": 12', 2, "do not fit"),
        ("bundle.json", b'transcc.py": "', b'transcc.py": "0', 0, "differ: models/transcc.py"),
    ],
)
def test_a_damaged_or_foreign_bundle(
    name, old, new, status, message, transcc_bundle, cine, cli, tmp_path
):
    file = shutil.copytree(transcc_bundle, tmp_path / "bundle") / name
    file.write_bytes(file.read_bytes().replace(old, new))
    result = cli("predict", file.parent, cine.path, "-o", tmp_path / "out", "--engine=torch")
    assert result.returncode == status and message in result.stderr


def test_a_plugins_code_runs_only_when_trusted(lab, cine, ask, cli, read_masks, tmp_path):
    trial, bundle = lab.train({"name": "edges"}, lab.xray, PLUGINS), tmp_path / "bundle"
    from_bundle = ("predict", bundle, cine.path, "-o")
    for command in (
        ("predict", trial.id, cine.path, "-o", tmp_path / "trial"),
        ("export", trial.id, "-o", bundle),
        (*from_bundle, tmp_path / "torch", "--engine=torch"),
    ):
        refused, trusted = ask(*command), ask(*command, "--trust-plugins")
        assert refused.returncode == 2 and "mine.py" in refused.stderr and refused.stdout == ""
        assert trusted.returncode == 0 and "the plug-in ran" in trusted.stdout
    assert "the plug-in ran" not in cli(*from_bundle, tmp_path / "onnx", "--device=cpu").stdout
    assert np.array_equal(read_masks(tmp_path / "onnx/run"), read_masks(tmp_path / "trial/run"))
    assert (bundle / "plugins/mine.py").read_bytes() == PLUGIN
    assert json.loads((bundle / "bundle.json").read_text())["onnx"]["shape"][0] == 1  # len(images)


def test_a_plugin_loss_is_not_needed_to_predict(lab, cine, ask, tmp_path):
    model = {"name": "resunet", "width": 1}
    trial = lab.train(model, lab.xray, PLUGINS, loss="squares", images_per_epoch=4)
    result = ask("predict", trial.id, cine.path, "-o", tmp_path / "out")
    assert result.returncode == 0 and "the plug-in ran" not in result.stdout


def test_a_model_that_onnx_cannot_hold_leaves_no_half_bundle(lab, ask, tmp_path):
    trial = lab.train({"name": "edges", "branches": True}, lab.xray, PLUGINS, images_per_epoch=4)
    command = ("export", trial.id, "-o", tmp_path / "bundle", "--trust-plugins")
    refused = ask(*command)
    assert refused.returncode == 2 and refused.stderr.count("\n") == 1
    assert "--no-onnx" in refused.stderr and list(tmp_path.iterdir()) == []
    assert ask(*command, "--no-onnx").returncode == 0


def test_sams_windowed_attention_exports(tmp_path, monkeypatch):
    def tiny_sam(*_, **__):
        options = {"window_size": 3, "use_rel_pos": True, "global_attn_indexes": (3,)}
        return VisionTransformerSAM(img_size=128, embed_dim=16, depth=4, num_heads=2, **options)

    monkeypatch.setattr("timm.create_model", tiny_sam)
    model = MoEAdapter(weights="random", stages=(), decoder_width=16).build(64).eval()
    write_onnx(model, 64, tmp_path / "model.onnx")
    images = torch.rand(2, 1, 64, 64)
    logits = onnx_network(tmp_path / "model.onnx", 64)(images)
    torch.testing.assert_close(logits, model(images), atol=1e-3, rtol=1e-3)
