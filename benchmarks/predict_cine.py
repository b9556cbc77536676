"""Segmenting a cine from a bundle, beside a frame-by-frame eager loop over the same fp32 model.

python -m benchmarks.predict_cine [--bundle FOLDER] [--cine FILE] [--repeats 5]

Both run on the CPU with the same threads, from the file to a PNG for each frame, with the model
already loaded. By default it trains a small TransCC on phantoms, and draws 96 frames of 512 px.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from angiosweep.analysis.render import render
from angiosweep.data.inputs import find_inputs, read_input, write_masks
from angiosweep.data.load import packed
from angiosweep.data.phantoms import draw_patient
from angiosweep.data.prepare import prepare
from angiosweep.data.settings import DataSettings, PhantomSettings
from angiosweep.inference.files import predict_files
from angiosweep.inference.onnx_model import onnx_network, write_onnx
from angiosweep.inference.segmenter import Segmenter, load_segmenter
from angiosweep.models.transcc import TransCC
from angiosweep.training.config import TrainConfig, TrialConfig
from angiosweep.training.fit import fit


def small_transcc(folder: Path) -> tuple[Segmenter, Segmenter]:
    """One model, for torch and for ONNX Runtime."""
    train = TrainConfig(epochs=1, images_per_epoch=240, batch_size=2, image_size=128, lr=5e-3)
    config = TrialConfig(TransCC(width=96, depth=4, heads=3, decoder_width=8), train)
    (fold,) = prepare(DataSettings()).folds
    model = fit(config, 1, packed(fold.train.pack), fold.train, fold.val, folder / "weights").model
    write_onnx(model, train.size, folder / "model.onnx")
    network = onnx_network(folder / "model.onnx", train.size)
    return Segmenter(model, train, engine="torch"), Segmenter(network, train, engine="onnx")


def phantom_cine(path: Path) -> Path:
    import pydicom

    frames = [image for image, _ in draw_patient(PhantomSettings(frames=8, size=512), 1000)]
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.Modality = pydicom.uid.XRayAngiographicImageStorage, "XA"
    dataset.set_pixel_data(np.stack(frames * 12), "MONOCHROME2", 8)
    dataset.save_as(path, enforce_file_format=True)
    return path


def eager_loop(model: Segmenter, cine: Path, output: Path) -> None:
    frames = read_input(find_inputs([cine])[0], model.window)
    write_masks(frames, (next(model.masks([frame])) for frame in frames), output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--cine", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        cine = options.cine or phantom_cine(folder / "cine.dcm")
        if options.bundle:
            eager = load_segmenter(options.bundle, engine="torch", device="cpu")
            fast = load_segmenter(options.bundle, engine="onnx")
        else:
            eager, fast = small_transcc(folder)
        ways: dict[str, Callable[[Path], object]] = {
            "eager loop": lambda output: eager_loop(eager, cine, output),
            "predict, torch": lambda output: predict_files(eager, [cine], output, overwrite=True),
            "predict, onnx": lambda output: predict_files(fast, [cine], output, overwrite=True),
        }
        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(1 + options.repeats):  # in turns, the first to warm up
            for name, way in ways.items():
                started = time.perf_counter()
                way(folder / name)
                times[name].append(time.perf_counter() - started)
        masks = {
            name: np.stack([Image.open(file) for file in sorted((folder / name).rglob("*.png"))])
            > 0
            for name in ways
        }
    seconds = {name: statistics.median(each[1:]) for name, each in times.items()}
    rows = [
        {
            "way": name,
            "seconds": round(seconds[name], 3),
            "frames/s": round(len(masks[name]) / seconds[name], 1),
            "speed-up": round(seconds["eager loop"] / seconds[name], 2),
            "vessel pixels": int(masks[name].sum()),
            "pixels that differ": int((masks[name] != masks["eager loop"]).sum()),
        }
        for name in ways
    ]
    print(render(rows))
    print(f"{torch.get_num_threads()} thread(s); the median of {options.repeats} run(s).")


if __name__ == "__main__":
    main()
