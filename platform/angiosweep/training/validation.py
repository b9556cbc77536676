"""An epoch's validation score."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from angiosweep.data.pack import Pack
from angiosweep.data.splits import Subset
from angiosweep.scoring.metrics import overlap
from angiosweep.scoring.summary import group_mean
from angiosweep.training import routing, team
from angiosweep.training.config import TrainConfig
from angiosweep.training.predict import predict_masks

MOST_KEPT = 2**30  # pixels


class Masks:
    """Masks at a bit a pixel, so that scoring a finished trial need not predict them again."""

    def __init__(self) -> None:
        self._packed: list[tuple[np.ndarray, int]] = []

    def add(self, mask: np.ndarray) -> None:
        self._packed.append((np.packbits(mask, axis=1), mask.shape[1]))

    def __iter__(self) -> Iterator[np.ndarray]:
        return (np.unpackbits(bits, axis=1, count=width).view(bool) for bits, width in self._packed)


def validate(
    model: nn.Module, pack: Pack, val: Subset, config: TrainConfig, device: str
) -> tuple[float, list[dict[str, Any]], Masks | None]:
    """Dice at native size, averaged within groups first; the routers' choices; and the masks.

    Workers take every n-th image, so none is padded in or scored twice.
    """
    places = range(team.rank(), len(val.indices), team.size())
    pixels = sum(pack.cases[index].height * pack.cases[index].width for index in val.indices)
    kept = Masks() if team.size() == 1 and pixels <= MOST_KEPT else None
    dice: dict[int, float | None] = {}
    tallies: dict[int, Tensor] = {}
    with routing.recording(routing.routers(model)) as routes:
        masks = predict_masks(model, (pack.image(val.indices[p]) for p in places), config, device)
        for place, mask in zip(places, masks, strict=True):
            tp, fp, fn = overlap(mask, pack.mask(val.indices[place]))
            dice[place] = 2 * tp / (2 * tp + fp + fn) if tp + fn else None
            if kept:
                kept.add(mask)
            for layer, taken in routes.items():
                if taken:
                    tallies[layer] = routing.tally(taken).cpu() + tallies.get(layer, 0)
                    taken.clear()
    shards = team.gathered((dice, tallies))
    dice = {place: value for shard, _ in shards for place, value in shard.items()}
    totals = {n: sum(t[n] for _, t in shards if n in t) for n in shards[0][1]}
    mean = group_mean([dice[place] for place in range(len(val.indices))], val.groups)
    if mean is None:
        raise ValueError("no validation image has a vessel in its mask")
    return mean, routing.usage(totals), kept  # type: ignore[arg-type]
