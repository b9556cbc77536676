"""The baselines that MONAI supplies, in 2D. MONAI is imported by `build`: it takes seconds."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from angiosweep.models.blocks import AnySize
from angiosweep.models.patches import PATCH, Tokens, require_whole_heads
from angiosweep.models.registry import register
from angiosweep.settings import require_positive, require_within

STRIDE = 16  # each has four halvings


@dataclass(frozen=True)
class _FiveScales:
    libraries: ClassVar[tuple[str, ...]] = ("monai",)

    width: int = 64
    """Channels at full resolution; they double at each of four coarser scales."""
    dropout: float = 0.0

    def __post_init__(self) -> None:
        require_within(self, 2, 1024, "width")
        require_within(self, 0, 0.9, "dropout")

    def _widths(self) -> list[int]:
        return [self.width * 2**scale for scale in range(5)]


@register("model", "unet")
@dataclass(frozen=True)
class UNet(_FiveScales):
    """U-Net (Ronneberger et al. 2015): MONAI's `BasicUNet`."""

    norm: Literal["instance", "batch"] = "instance"

    def build(self, size: int) -> nn.Module:
        from monai.networks.nets import BasicUNet

        features, norm = [*self._widths(), self.width], (self.norm, {"affine": True})
        return AnySize(BasicUNet(2, 1, 1, features, norm=norm, dropout=self.dropout), STRIDE)


@register("model", "unet_plus_plus")
@dataclass(frozen=True)
class UNetPlusPlus(_FiveScales):
    """UNet++ (Zhou et al. 2018): MONAI's `BasicUNetPlusPlus`, without deep supervision."""

    width: int = 32
    norm: Literal["instance", "batch"] = "instance"

    def build(self, size: int) -> nn.Module:
        from monai.networks.nets import BasicUNetPlusPlus

        features, norm = [*self._widths(), self.width], (self.norm, {"affine": True})
        net = BasicUNetPlusPlus(2, 1, 1, features, norm=norm, dropout=self.dropout)
        for unsupervised in ("final_conv_0_1", "final_conv_0_2", "final_conv_0_3"):
            setattr(net, unsupervised, nn.Identity())
        return AnySize(net, STRIDE)


@register("model", "attention_unet")
@dataclass(frozen=True)
class AttentionUNet(_FiveScales):
    """Attention U-Net (Oktay et al. 2018): MONAI's `AttentionUnet`."""

    def build(self, size: int) -> nn.Module:
        from monai.networks.nets import AttentionUnet

        net = AttentionUnet(2, 1, 1, self._widths(), (2, 2, 2, 2), dropout=self.dropout)
        return AnySize(net, STRIDE)


@register("model", "vnet")
@dataclass(frozen=True)
class VNet(_FiveScales):
    """V-Net (Milletari et al. 2016): MONAI's `VNet`, which these defaults reproduce."""

    width: int = 16
    dropout: float = 0.5

    def build(self, size: int) -> nn.Module:
        from monai.networks.nets import vnet

        # MONAI fixes the widths, so its stages are made again at ours.
        net = vnet.VNet(spatial_dims=2)
        w, elu, p = self.width, ("elu", {"inplace": True}), self.dropout
        net.in_tr = vnet.InputTransition(2, 1, w, elu)
        net.down_tr32 = vnet.DownTransition(2, w, 1, elu)
        net.down_tr64 = vnet.DownTransition(2, 2 * w, 2, elu)
        net.down_tr128 = vnet.DownTransition(2, 4 * w, 3, elu, p, dropout_dim=2)
        net.down_tr256 = vnet.DownTransition(2, 8 * w, 2, elu, p, dropout_dim=2)
        net.up_tr256 = vnet.UpTransition(2, 16 * w, 16 * w, 2, elu, (p, p), dropout_dim=2)
        net.up_tr128 = vnet.UpTransition(2, 16 * w, 8 * w, 2, elu, (p, p), dropout_dim=2)
        net.up_tr64 = vnet.UpTransition(2, 8 * w, 4 * w, 1, elu, (None, p), dropout_dim=2)
        net.up_tr32 = vnet.UpTransition(2, 4 * w, 2 * w, 1, elu, (None, p), dropout_dim=2)
        net.out_tr = vnet.OutputTransition(2, 2 * w, 1, elu)
        return AnySize(net, STRIDE)


@register("model", "unetr")
@dataclass(frozen=True)
class UNETR:
    """UNETR (Hatamizadeh et al. 2022): MONAI's, whose depth is always 12."""

    libraries: ClassVar[tuple[str, ...]] = ("monai",)

    width: int = 768
    heads: int = 12
    decoder_width: int = 16
    dropout: float = 0.0

    def __post_init__(self) -> None:
        require_positive(self, "width", "heads", "decoder_width")
        require_within(self, 0, 0.9, "dropout")
        require_whole_heads(self.width, self.heads)

    def build(self, size: int) -> nn.Module:
        from monai.networks import nets

        net: Any = nets.UNETR(
            in_channels=1,
            out_channels=1,
            img_size=PATCH,  # no matter: the position table is replaced below
            feature_size=self.decoder_width,
            hidden_size=self.width,
            mlp_dim=4 * self.width,
            num_heads=self.heads,
            dropout_rate=self.dropout,
            spatial_dims=2,
        )
        fixed = net.vit.patch_embedding
        tokens = Tokens(fixed.patch_embeddings, self.width, size)
        net.vit.patch_embedding = nn.Sequential(tokens, fixed.dropout)
        for block in net.vit.blocks:
            block.norm_cross_attn = block.cross_attn = nn.Identity()  # made, but never called
        return AnySize(_AnyGrid(net), PATCH)


class _AnyGrid(nn.Module):
    """Tells MONAI's UNETR each input's token grid, which it would otherwise take as fixed."""

    def __init__(self, unetr: Any) -> None:
        super().__init__()
        self.unetr = unetr

    def forward(self, images: Tensor) -> Tensor:
        grid = [side // PATCH for side in images.shape[-2:]]
        self.unetr.proj_view_shape = [*grid, self.unetr.hidden_size]
        return self.unetr(images)
