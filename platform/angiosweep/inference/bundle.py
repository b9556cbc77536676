"""A folder that holds one trained model whole, and needs no store and no hub."""

import json
import shutil
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from angiosweep import __version__
from angiosweep.analysis.show import describe
from angiosweep.digests import file_digest
from angiosweep.errors import UserError
from angiosweep.inference.card import RESEARCH_ONLY, model_card, preprocessing_steps
from angiosweep.inference.onnx_model import write_onnx
from angiosweep.inference.trained import Trained, build, fetch_trial
from angiosweep.store.tables import Store
from angiosweep.study.config import SettingError
from angiosweep.study.plugins import Plugin
from angiosweep.training.weights import write_tensors

FORMAT = 1
MANIFEST, WEIGHTS, ONNX, CARD = "bundle.json", "weights.safetensors", "model.onnx", "README.md"
PLUGINS = "plugins"


def export(
    store: Store,
    trial: str,
    output: Path,
    *,
    onnx: bool = True,
    trust_plugins: bool = False,
    pretrained: Path | None = None,
) -> list[str]:
    """Write a trial's bundle as the new folder `output`, whole or not at all. Returns notes."""
    output = output.resolve()
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} already exists. Name a new folder, or remove that one.")
    described = describe(store, trial)
    with TemporaryDirectory() as temporary:
        trained = fetch_trial(store, described, Path(temporary))
        model, notes = build(trained, trust_plugins, pretrained)
    partial = output.with_name(f".{output.name}.{uuid.uuid4().hex[:8]}.partial")
    make_folder(partial)
    try:
        whole = {name: tensor.clone().contiguous() for name, tensor in model.state_dict().items()}
        write_tensors(whole, partial / WEIGHTS, {"trial": trained.trial})
        del whole
        graph = write_onnx(model, trained.prediction.size, partial / ONNX) if onnx else None
        for plugin in trained.plugins:
            (partial / PLUGINS).mkdir(exist_ok=True)
            _plugin_file(partial, plugin.file).write_bytes(plugin.source)
        manifest = _manifest(trained, described, graph, partial)
        (partial / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        (partial / CARD).write_text(model_card(described, trained, graph), encoding="utf-8")
        partial.rename(output)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return notes


def read_bundle(folder: Path) -> Trained:
    """The model in a bundle, once its files are found whole. None of its code is run."""
    if not (folder / MANIFEST).is_file():
        raise UserError(
            f"{folder} is not a bundle: it has no {MANIFEST}. The first argument is a trial, or a "
            "folder that `angiosweep export` wrote; the images come after it."
        )
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise UserError(
                f"the bundle {folder} has format {manifest['format']}, and this angiosweep reads "
                f"up to {FORMAT}. Upgrade angiosweep."
            )
        for name, expected in manifest["digests"].items():
            file = folder / Path(name).name
            if not file.is_file() or file_digest(file) != expected:
                raise UserError(f"{file} is missing or is not the bundle's own. Copy it again.")
        window = manifest["preprocessing"]["window"]
        trained = Trained(
            trial=manifest["trial"],
            config={part: manifest["config"][part] for part in ("model", "train")},
            code=dict(manifest["code"]),
            window=window and (float(window[0]), float(window[1])),
            synthetic=manifest["synthetic"],
            weights=folder / WEIGHTS,
            plugins=tuple(
                Plugin(name, _plugin_file(folder, name).read_bytes())
                for name in manifest["plugins"]
            ),
            onnx=folder / ONNX if manifest["onnx"] else None,
        )
        _ = trained.prediction  # checks its settings
    except (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError, SettingError):
        raise UserError(f"the bundle {folder} is damaged. Copy or export it again.") from None
    return trained


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        file = next(
            part for part in (folder, *folder.parents) if part.exists() or part.is_symlink()
        )
        raise UserError(f"{file} is a file, and a folder is needed there. Name another.") from None


def _plugin_file(bundle: Path, name: str) -> Path:
    return bundle / PLUGINS / Path(name).name


def _manifest(
    trained: Trained, trial: dict[str, Any], onnx: dict[str, Any] | None, folder: Path
) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "notice": RESEARCH_ONLY,
        "angiosweep": __version__,
        "trial": trained.trial,
        "synthetic": trained.synthetic,
        "config": trained.config,
        "preprocessing": {"window": trained.window, "steps": preprocessing_steps(trained)},
        "onnx": onnx,
        "plugins": [plugin.file for plugin in trained.plugins],
        # The weights are whole, so no pretrained file is ever to be looked for.
        "code": {part: value for part, value in trained.code.items() if part != "weights"},
        "versions": trial["versions"],
        "digests": {f.name: file_digest(f) for f in sorted(folder.iterdir()) if f.is_file()},
    }
