"""A trained model, from a store or a bundle: what it is, and building it again."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from angiosweep.digests import file_digest
from angiosweep.errors import UserError
from angiosweep.models.pretrained import RANDOM, Pretrained, locate_weights
from angiosweep.store import layout
from angiosweep.store.tables import Store
from angiosweep.study.config import SettingError, parse, parse_config
from angiosweep.study.identity import PLUGIN, recipe_of
from angiosweep.study.plugins import Plugin, activate
from angiosweep.training.config import TrainConfig, TrialConfig
from angiosweep.training.tuned import tune
from angiosweep.training.weights import load_own_state, read_metadata

Window = tuple[float, float]
PREDICTION_SETTINGS = ("image_size", "crop", "precision")
PREDICTION_CODE = ("models/", "data/pack.py", "training/predict.py")


@dataclass(frozen=True)
class Trained:
    trial: str
    config: dict[str, Any]
    """Canonical, as the store has it."""
    code: dict[str, str]
    window: Window | None
    """What its training volumes were clipped to; None if it saw only X-ray frames."""
    synthetic: bool
    weights: Path
    plugins: tuple[Plugin, ...] = ()
    onnx: Path | None = None

    @property
    def prediction(self) -> TrainConfig:
        """The part of its training settings that prediction must repeat."""
        return parse(TrainConfig, {key: self.config["train"][key] for key in PREDICTION_SETTINGS})


def fetch_trial(store: Store, trial: dict[str, Any], folder: Path) -> Trained:
    """The trial that `analysis.show.describe` describes, with its weights copied into `folder`."""
    name, weights = trial["trial"], folder / "trial.safetensors"
    if trial["model"] == "predictions":
        raise UserError(f"trial {name} is an outside method's masks, and has no model to run.")
    if trial["state"] != "complete":
        raise UserError(
            f"trial {name} has no final weights: its state is '{trial['state']}'. "
            "Name a complete trial, or run its study again to finish it."
        )
    stored = layout.weights_file(name, trial["attempt"])
    try:
        store.files.download(stored, weights)
        window = read_metadata(weights)["preprocessing"]["window"]
    except (FileNotFoundError, SafetensorError):
        raise UserError(
            f"{store.uri}/{stored} is missing or damaged. Restore it from a copy of the store."
        ) from None
    runs = store.runs.filter(run=trial["run"]).select("plugins").collect()
    plugins = [Plugin(**plugin) for listed in runs["plugins"].to_list() for plugin in listed or ()]
    used = tuple(plugin for plugin in plugins if PLUGIN + plugin.file in trial["code"])
    window = window and tuple(window)
    return Trained(name, trial["config"], trial["code"], window, trial["synthetic"], weights, used)


def build(
    trained: Trained,
    trust_plugins: bool = False,
    pretrained: Path | None = None,
    device: str | None = None,
) -> tuple[nn.Module, list[str]]:
    """The model in evaluation mode, and what its user should know.

    With a device it is tuned for that one, as when its trial was scored; without, it is plain.
    Pretrained weights are looked for only if the saved ones leave a frozen backbone out.
    """
    settings, size = _settings(trained, trust_plugins), trained.prediction.size
    try:
        state = load_file(trained.weights)
    except (OSError, SafetensorError):
        raise UserError(f"{trained.weights} is missing or damaged. Copy it again.") from None
    changed = _changed_code(trained, settings)
    model = settings.build(size)
    if "weights" in trained.code and _leaves_out(state, model):
        file = _pretrained_file(settings.backbone, trained.code["weights"], pretrained)
        del model  # before its twin is made: it may take gigabytes
        model = dataclasses.replace(settings, weights=str(file)).build(size)
    try:
        load_own_state(model, state)
    except (ValueError, RuntimeError):
        raise UserError(
            f"the weights of trial {trained.trial} do not fit its model as this angiosweep builds "
            f"it (changed: {', '.join(changed) or 'nothing known'}). Use the version that trained "
            "it, or train it again."
        ) from None
    if device:
        tune(model.to(device), TrialConfig(settings, trained.prediction), device)
    notes = [f"Changed since training, so the masks may differ: {', '.join(changed)}."]
    return model.eval(), notes if changed else []


def _settings(trained: Trained, trust_plugins: bool) -> Any:
    """The model's settings, set to fetch nothing. Plug-ins run only if it cannot do without."""
    values = {"model": trained.config["model"]}
    try:
        activate(())
        try:
            settings = parse_config(values).model
        except SettingError:
            if not trained.plugins:
                raise
            _require_trust(trained, trust_plugins)
            activate(trained.plugins)
            settings = parse_config(values).model
    except SettingError as error:
        raise UserError(
            f"this angiosweep cannot build trial {trained.trial} ({error}). "
            "Use the version that trained it."
        ) from None
    if isinstance(settings, Pretrained):
        return dataclasses.replace(settings, weights=RANDOM)
    return settings


def _require_trust(trained: Trained, trusted: bool) -> None:
    if not trusted:
        files = ", ".join(plugin.file for plugin in trained.plugins)
        other = " `predict --engine onnx` runs none of it." if trained.onnx else ""
        raise UserError(
            f"building trial {trained.trial} runs Python code that was stored with it ({files}). "
            f"If you trust where it came from, add --trust-plugins.{other}"
        )


def _changed_code(trained: Trained, settings: Any) -> list[str]:
    now = recipe_of(TrialConfig(settings)).code
    return [
        file
        for file, then in trained.code.items()
        if file.startswith(PREDICTION_CODE) and now.get(file, then) != then
    ]


def _leaves_out(state: dict[str, Tensor], model: nn.Module) -> bool:
    return state.keys() < model.state_dict().keys()


def _pretrained_file(backbone: str, expected: str, given: Path | None) -> Path:
    advice = "Give the file that it was trained from with --pretrained FILE."
    try:
        file = locate_weights(backbone, str(given.absolute()) if given else None)
    except UserError:
        if given:
            raise
        raise UserError(
            f"the trial needs the pretrained weights of '{backbone}', which are not on this "
            f"machine and cannot be downloaded. {advice}"
        ) from None
    if file is None or file_digest(file) != expected:
        raise UserError(
            f"{file} is not the '{backbone}' file that the trial started from "
            f"(digest {expected}). {advice}"
        )
    return file
