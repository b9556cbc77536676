"""Reusing a frozen backbone's work on a CPU.

The blocks before the first adapter give the same tokens to every epoch, seed and arm that sees the
same view of an image, so a node keeps them on disk. An entry cannot be stale: it is named after the
pixels that went in, and after what the block makes of a fixed test image, which changes with its
weights, code, precision and kernels. Images always pass those blocks one at a time, so a result is
the same to the bit whether or not it was found.
"""

import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from angiosweep.cache import cache_root
from angiosweep.digests import digest
from angiosweep.errors import UserError
from angiosweep.models.backbone import Backbone, Layout
from angiosweep.training.config import TrainConfig

LIMIT_VARIABLE, DEFAULT_GB = "ANGIOSWEEP_FEATURES_GB", 4.0
CHECKS = 32  # a process measures the cache each time it has written this part of the limit


def reuse_features(model: nn.Module, config: TrainConfig, device: str) -> None:
    """Have the model's backbones use the node's cache, in training only if views recur."""
    recurring = config.augment != "full" and not config.crop and not config.masking
    for part in model.modules():
        if isinstance(part, Backbone) and device == "cpu":
            part.memo = Features(part, recurring)


def limit_bytes() -> int:
    try:
        return int(float(os.environ.get(LIMIT_VARIABLE) or DEFAULT_GB) * 1e9)
    except (ValueError, OverflowError):
        raise UserError(f"{LIMIT_VARIABLE} must be a number of gigabytes") from None


class Features:
    """Stands in for `Backbone.through`."""

    def __init__(self, backbone: Backbone, in_training: bool) -> None:
        self.backbone, self.in_training = backbone, in_training
        self.root, self.limit = cache_root() / "features", limit_bytes()
        self._tests: dict[torch.Size, tuple[dict[int, tuple[Path, Tensor]], Layout]] = {}
        self._allowance = 0  # bytes that may be written before the cache is measured again
        self._full = self.limit <= 0

    def __call__(self, images: Tensor, blocks: list[int]) -> tuple[dict[int, Tensor], Layout]:
        if self.backbone.training and not self.in_training:
            return self.backbone.through(images, blocks)
        if (shape := images.shape[1:]) not in self._tests:
            noise = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
            tokens, layout = self.backbone.through(noise, blocks)
            folders = {n: (self.root / digest(_bytes(each)), each) for n, each in tokens.items()}
            self._tests[shape] = folders, layout
        found = [self._one(image, blocks) for image in images.split(1)]
        return {n: torch.cat([each[n] for each in found]) for n in blocks}, self._tests[shape][1]

    def _one(self, image: Tensor, blocks: list[int]) -> dict[int, Tensor]:
        folders, layout = self._tests[image.shape[1:]]
        name, found = digest(_bytes(image)), {}
        for number in blocks:
            folder, like = folders[number]
            if (tokens := _read(folder / name, like) if self.limit > 0 else None) is None:
                break
            found[number] = tokens
        if missing := blocks[len(found) :]:
            start = (max(found), found[max(found)], layout) if found else None
            found |= self.backbone.through(image, missing, start)[0]
            for number in missing:
                self._write(folders[number][0] / name, _bytes(found[number]))
        return found

    def _write(self, path: Path, data: bytes) -> None:
        """A cache that is full, or cannot be written, only costs time."""
        data += zlib.crc32(data).to_bytes(4)
        if not self._full and self._allowance < len(data):
            wanted = max(self.limit // CHECKS, len(data))
            self._allowance = min(self._room(wanted), wanted)
            self._full = self._allowance < len(data)
        if self._full:
            return
        self._allowance -= len(data)
        with suppress(OSError):
            self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data)

    def _room(self, wanted: int) -> int:
        """Free bytes, after dropping other backbones' oldest folders if there are too few.

        This one's own entries are kept: epochs go round, so replacing them would gain nothing.
        """
        mine = {folder for folders, _ in self._tests.values() for folder, _ in folders.values()}
        sizes = {}
        for folder in self.root.glob("*"):
            with suppress(OSError):  # another process dropped it
                size = sum(entry.stat().st_size for entry in os.scandir(folder))
                sizes[folder.stat().st_mtime, folder] = size
        room = self.limit - sum(sizes.values())
        for (_, folder), size in sorted(sizes.items()):
            if room < wanted and folder not in mine:
                shutil.rmtree(folder, ignore_errors=True)
                room += size
        return room


def _bytes(tensor: Tensor) -> bytes:
    return tensor.contiguous().view(torch.uint8).numpy().tobytes()


def _read(path: Path, like: Tensor) -> Tensor | None:
    """None unless the file is whole: another process may be writing it, or have died doing so."""
    try:
        data = bytearray(path.read_bytes())
    except OSError:
        return None
    if len(data) != like.nbytes + 4 or zlib.crc32(memoryview(data)[:-4]).to_bytes(4) != data[-4:]:
        return None
    return torch.frombuffer(data, dtype=like.dtype, count=like.numel()).view(like.shape)
