"""Pretrained timm weights: where they come from, and loading them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from angiosweep.errors import UserError, suggest

RANDOM = "random"


@dataclass(frozen=True)
class Pretrained:
    """The settings of any model that starts from a timm backbone."""

    backbone: str
    weights: str | None = None
    """A local file in place of the hub's, or `random` to ask for no pretraining."""


def locate_weights(backbone: str, weights: str | None) -> Path | None:
    """The file that holds the weights, downloaded if need be; None only for `random`."""
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if not timm.is_model(backbone):
        raise UserError(
            f"timm has no backbone named '{backbone}'. {suggest(backbone, timm.list_pretrained())}"
        )
    if weights == RANDOM:
        return None
    if weights is not None:
        if not Path(weights).is_file():
            raise UserError(f"the weights file {weights} does not exist")
        return Path(weights)
    try:
        config = timm.get_pretrained_cfg(backbone)
        if config is None or not config.hf_hub_id:
            raise LookupError("timm knows no pretrained weights for it")
        held = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
        if isinstance(held, str):
            return Path(held)
        return Path(hf_hub_download(config.hf_hub_id, "model.safetensors"))
    except Exception as error:
        raise UserError(
            f"the pretrained weights of '{backbone}' cannot be had "
            f"({str(error).strip().splitlines()[0]}). Connect to huggingface.co once, "
            "or set base.model.weights to a local file."
        ) from error


def timm_arguments(settings: Pretrained) -> dict[str, Any]:
    """What `timm.create_model` needs to load exactly the weights that the settings name."""
    file = locate_weights(settings.backbone, settings.weights)
    if file is None:
        return {"pretrained": False}
    return {"pretrained": True, "pretrained_cfg_overlay": {"file": str(file), "custom_load": False}}
