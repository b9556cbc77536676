"""What decides a trial's weights, and what only decides how fast they come."""

from dataclasses import dataclass
from typing import Any, Literal

from angiosweep.models.registry import component
from angiosweep.settings import require_positive, require_within
from angiosweep.training.losses import DiceBCE
from angiosweep.training.masking import Masking


@dataclass(frozen=True)
class TrainConfig:
    epochs: int = 40
    images_per_epoch: int | None = None
    """By default, each training image once."""
    batch_size: int = 4
    """Over all workers together."""
    image_size: int | None = 256
    """Images are resized to this square; None keeps their own resolution."""
    crop: int | None = None
    """Train on random squares of this side, and predict with sliding windows."""
    augment: Literal["none", "flips", "full"] = "none"
    masking: Masking | None = None
    loss: Any = component("loss", DiceBCE())
    optimizer: Literal["adamw", "adam"] = "adamw"
    lr: float = 3e-4
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.01
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: float = 0.0
    """The share of the steps over which the learning rate rises from zero."""
    precision: Literal["fp32", "bf16"] = "fp32"

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "images_per_epoch", "batch_size", "lr")
        require_within(self, 16, 8192, "image_size", "crop")
        require_within(self, 0, 1, "weight_decay", "warmup")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError(f"betas must be from 0 to below 1, not {list(self.betas)}")
        if self.image_size is None and self.crop is None:
            raise ValueError("training at native resolution (image_size: null) needs a crop")
        if self.image_size and self.crop and self.crop > self.image_size:
            raise ValueError(f"crop ({self.crop}) is larger than image_size ({self.image_size})")
        if self.crop == self.image_size:
            object.__setattr__(self, "crop", None)

    @property
    def size(self) -> int:
        """The side of what the model is given."""
        return self.crop or self.image_size or 0


@dataclass(frozen=True)
class TrialConfig:
    model: Any = component("model")
    train: TrainConfig = TrainConfig()


@dataclass(frozen=True)
class Execution:
    """How one worker computes. None of it changes the experiment."""

    device: str = "cpu"
    micro_batch: int | None = None
    """Accumulate gradients over pieces of a worker's share of the batch."""
    recompute: bool = False
    """Activation checkpointing."""
    compile: bool | None = None
    """By default, on a GPU and for a long trial."""
