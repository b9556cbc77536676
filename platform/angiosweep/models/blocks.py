"""Layers that several networks share, and padding so that any of them takes any image size."""

from torch import Tensor, nn
from torch.nn import functional as F


def pad_to_multiple(images: Tensor, multiple: int, least: int = 0) -> Tensor:
    """Add mid-grey below and to the right, until each side is a multiple and at least `least`."""
    rows, columns = (max(side + -side % multiple, least) - side for side in images.shape[-2:])
    return F.pad(images, (0, columns, 0, rows)) if rows or columns else images


def crop_like(logits: Tensor, images: Tensor, stride: int = 1) -> Tensor:
    """Undo `pad_to_multiple`, on logits that are `stride` times coarser than the images."""
    rows, columns = ((side + stride - 1) // stride for side in images.shape[-2:])
    return logits[..., :rows, :columns]


class AnySize(nn.Module):
    """Runs a network whose coarsest stride is `multiple` on images of any size.

    The coarsest map is kept at 2 x 2 or more, since a norm layer cannot train on one value.
    A list of logits, for deep supervision, is cropped scale by scale.
    """

    def __init__(self, net: nn.Module, multiple: int) -> None:
        super().__init__()
        self.net = net
        self.multiple = multiple

    def forward(self, images: Tensor) -> Tensor | list[Tensor]:
        padded = pad_to_multiple(images, self.multiple, least=2 * self.multiple)
        logits = self.net(padded)
        if isinstance(logits, Tensor):
            return crop_like(logits, images)
        scales = [crop_like(one, images, padded.shape[-1] // one.shape[-1]) for one in logits]
        return scales if len(scales) > 1 else scales[0]


def conv_block(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    *,
    stride: int = 1,
    dilation: int = 1,
    bias: bool = True,
    activation: type[nn.Module] = nn.ReLU,
) -> nn.Sequential:
    """Convolution, BatchNorm, activation. With a stride of 1 it keeps the size."""
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=bias),
        nn.BatchNorm2d(outputs),
        activation(),
    )


def conv_stack(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """3x3 `conv_block`s from each width to the next."""
    steps = range(len(widths) - 1)
    return nn.Sequential(
        *(conv_block(widths[i], widths[i + 1], activation=activation) for i in steps)
    )


def preactivated_conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    """BatchNorm, ReLU, 3x3 convolution."""
    return nn.Sequential(
        nn.BatchNorm2d(inputs), nn.ReLU(), nn.Conv2d(inputs, outputs, 3, stride, padding=1)
    )


def transposed_up(inputs: int, outputs: int) -> nn.Module:
    """Doubles the size with a 2x2 transposed convolution."""
    return nn.ConvTranspose2d(inputs, outputs, 2, stride=2)


class PreactivatedResidual(nn.Module):
    """Two `preactivated_conv`s and a projected shortcut. A stem does not activate its input."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, *, stem: bool = False) -> None:
        super().__init__()
        first = preactivated_conv(inputs, outputs, stride)
        self.body = nn.Sequential(first[-1] if stem else first, preactivated_conv(outputs, outputs))
        self.shortcut = conv_block(inputs, outputs, 1, stride=stride, activation=nn.Identity)

    def forward(self, features: Tensor) -> Tensor:
        return self.body(features) + self.shortcut(features)
