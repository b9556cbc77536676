"""Training batches. What a step sees depends on the seed alone: not on the model, the number of
workers, or where a run was resumed."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from angiosweep.data.pack import Pack
from angiosweep.training import augment
from angiosweep.training.config import TrainConfig
from angiosweep.training.masking import mask_vessels
from angiosweep.training.predict import resize, sent

ORDER, VIEW, MASKING = range(3)  # random streams


class Batches:
    """Steps through one shuffled pass over the images after another, so every batch is full."""

    def __init__(
        self, pack: Pack, indices: tuple[int, ...], config: TrainConfig, seed: int, device: str
    ) -> None:
        self.pack, self.indices, self.config = pack, indices, config
        self.seed, self.device = seed, device
        self.steps_per_epoch = steps_per_epoch(config, len(indices))
        self.steps = self.steps_per_epoch * config.epochs

    def draws(self, step: int) -> range:
        """The numbers of a step's samples, counted from the start of training."""
        return range(step * self.config.batch_size, (step + 1) * self.config.batch_size)

    def load(self, draws: range) -> tuple[Tensor, Tensor]:
        """Images and masks, `[B, 1, size, size]`. A resized mask holds shares of vessel."""
        pairs = torch.cat([self._sample(draw) for draw in draws])
        return pairs[:, :1].contiguous(), pairs[:, 1:].clamp(0, 1)

    def _sample(self, draw: int) -> Tensor:
        config = self.config
        lap, place = divmod(draw, len(self.indices))
        number = int(_order(self.seed, lap, len(self.indices))[place])
        image, mask = self.pack.image(self.indices[number]), self.pack.mask(self.indices[number])
        if config.masking:
            progress = draw // config.batch_size / self.steps
            rng = np.random.default_rng([self.seed, MASKING, lap, number])
            image = mask_vessels(image, mask, config.masking, progress, rng)
        pair = torch.from_numpy(np.stack([image, mask], dtype=np.float32))[None]
        pair = resize(sent(pair, self.device), config.image_size)
        rng = np.random.default_rng([self.seed, VIEW, lap, number])
        if config.crop:
            pair = augment.crop(pair, mask, config.crop, rng)
        if config.augment != "none":
            pair = augment.flip(pair, rng)
        if config.augment == "full":
            pair = augment.expose(augment.warp(pair, rng), rng)
        return pair


def steps_per_epoch(config: TrainConfig, images: int) -> int:
    return -(-(config.images_per_epoch or images) // config.batch_size)


@lru_cache(maxsize=2)
def _order(seed: int, lap: int, images: int) -> np.ndarray:
    return np.random.default_rng([seed, ORDER, lap]).permutation(images)
