"""A trained model made ready to run, by torch or by ONNX Runtime."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeVar

import numpy as np
import torch

from angiosweep.analysis.show import describe
from angiosweep.data.decode import in_order
from angiosweep.errors import UserError
from angiosweep.inference.bundle import MANIFEST, read_bundle
from angiosweep.inference.onnx_model import onnx_network
from angiosweep.inference.trained import Trained, Window, build, fetch_trial
from angiosweep.store.tables import open_store
from angiosweep.training.config import TrainConfig
from angiosweep.training.predict import Network, predict_masks

Engine = Literal["auto", "torch", "onnx"]
T = TypeVar("T")
R = TypeVar("R")

SYNTHETIC = "SYNTHETIC DATA: this model has seen only phantoms, and no real angiogram."


@dataclass(frozen=True)
class Segmenter:
    network: Network
    config: TrainConfig
    window: Window | None = None
    engine: Engine = "torch"
    device: str = "cpu"
    notes: tuple[str, ...] = ()

    def masks(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """A boolean mask for each `[H, W]` image in [-1, 1]."""
        return predict_masks(self.network, images, self.config, self.device)

    def map(self, work: Callable[[T], R], tasks: Iterable[T]) -> Generator[R, None, None]:
        """`map` for work that calls `masks`. ONNX Runtime's tasks run side by side.

        A small network uses a core for each image better than all cores for one image. A torch
        module need not be safe to share between threads, so its tasks run one by one.
        """
        if self.engine == "torch":
            yield from map(work, tasks)
            return
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # for resizing, whose idle threads would spin on the cores
        try:
            yield from in_order(work, tasks)
        finally:
            torch.set_num_threads(threads)


def load_segmenter(
    model: str | os.PathLike[str],
    store: str | os.PathLike[str] = "results",
    *,
    engine: Engine = "auto",
    device: str | None = None,
    trust_plugins: bool = False,
    pretrained: Path | None = None,
) -> Segmenter:
    """From a bundle's folder, or a trial in `store`. The device is a GPU if there is one.

    `auto` is ONNX Runtime for a bundle of an fp32 model on a CPU, and otherwise torch.
    """
    device = _device(device, engine)
    with TemporaryDirectory() as temporary:
        trained = _find(os.fspath(model), store, Path(temporary))
        config, notes = trained.prediction, [SYNTHETIC] if trained.synthetic else []
        if engine == "auto":
            suits = trained.onnx and device == "cpu" and config.precision == "fp32"
            engine = "onnx" if suits else "torch"
        network: Network
        if engine == "torch":
            network, changes = build(trained, trust_plugins, pretrained, device)
            torch.backends.cudnn.allow_tf32 = False  # as when the trial was scored
            notes += changes
        elif trained.onnx:
            network = onnx_network(trained.onnx, config.size)
        else:
            raise UserError(
                f"'{model}' has no ONNX model; `angiosweep export` makes a bundle with one."
            )
    return Segmenter(network, config, trained.window, engine, device, tuple(notes))


def _find(model: str, store: str | os.PathLike[str], folder: Path) -> Trained:
    path = Path(model).expanduser()
    # A folder named like a trial, such as that trial's earlier output, does not hide the trial.
    names_a_trial = ":" in model or set(model) <= set("0123456789abcdef")
    if (path / MANIFEST).exists() or (not names_a_trial and (path.exists() or os.sep in model)):
        return read_bundle(path)
    opened = open_store(store)
    return fetch_trial(opened, describe(opened, model), folder)


def _device(asked: str | None, engine: Engine) -> str:
    gpus = torch.cuda.device_count()
    if asked is None:
        return "cuda" if gpus and engine != "onnx" else "cpu"
    known = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if asked not in known:
        raise UserError(f"there is no device '{asked}' here. Choose from: {', '.join(known)}.")
    if engine == "onnx" and asked != "cpu":
        raise UserError("the ONNX engine runs on the CPU; for a GPU use --engine torch.")
    return asked
