"""A U-Net on a pretrained timm encoder, from segmentation-models-pytorch. All of it is trained."""

from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from angiosweep.errors import UserError
from angiosweep.models.blocks import AnySize
from angiosweep.models.pretrained import Pretrained, timm_arguments
from angiosweep.models.registry import register
from angiosweep.settings import require_positive


@register("model", "pretrained_unet")
@dataclass(frozen=True)
class PretrainedUNet(Pretrained):
    libraries: ClassVar[tuple[str, ...]] = ("segmentation-models-pytorch", "timm")

    backbone: str = "resnet34.a1_in1k"
    """A convolutional timm model with a feature pyramid down to stride 32."""
    decoder_width: int = 16
    """Channels at full resolution; they double at each of four coarser scales."""

    def __post_init__(self) -> None:
        require_positive(self, "decoder_width")

    def build(self, size: int) -> nn.Module:
        import segmentation_models_pytorch as smp

        source = timm_arguments(self)
        pretrained = source.pop("pretrained")  # smp passes this one to timm itself
        try:
            net = smp.Unet(
                f"tu-{self.backbone}",
                encoder_weights=pretrained or None,
                decoder_channels=[self.decoder_width * 2**scale for scale in (4, 3, 2, 1, 0)],
                in_channels=1,
                **source,
            )
        except (ValueError, RuntimeError) as error:
            raise UserError(
                f"pretrained_unet cannot be built on '{self.backbone}' "
                f"({str(error).strip().splitlines()[0]}). Name a convolutional backbone such as "
                "resnet34.a1_in1k, and weights that belong to it; moe_adapter takes ViTs."
            ) from error
        return AnySize(net, 32)
