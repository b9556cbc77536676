"""Packing: its time and memory as a set grows, the cores it uses, and the cost of a second start.

python -m benchmarks.packing [--images 500 5000] [--volumes 4 8] [--size 512] [--slices 250]

Each start is a fresh process. The files are links to a few generated ones, so they come from the
page cache; each is still decoded and written in full. It needs 2 GB in the temporary folder.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from angiosweep.analysis.render import render
from angiosweep.data import load
from angiosweep.data.phantoms import draw_patient
from angiosweep.data.settings import PhantomSettings, Source


def write_originals(folder: Path, size: int, slices: int) -> None:
    """Two different images and a mask, as pictures and as volumes."""
    import SimpleITK as sitk

    (image, mask), (other, _) = draw_patient(PhantomSettings(frames=2, size=size), 0)
    for name, pixels in {"image": image, "other": other, "mask": mask.astype("u1")}.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
        values = pixels if name == "mask" else 800 - 6 * pixels.astype("i2")
        volume = np.stack([np.roll(values, shift, axis=0) for shift in range(slices)])
        sitk.WriteImage(sitk.GetImageFromArray(volume), folder / f"{name}.nii.gz", True, 1)


def start(data: Path, cache: Path) -> dict[str, Any]:
    os.environ["ANGIOSWEEP_CACHE"] = str(cache)
    wall, processor = time.perf_counter(), time.process_time()
    with mock.patch.object(load, "decode", wraps=load.decode) as decode:
        pack = load.load_pack(Source(str(data)))
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "key": pack.key,
        "images": len(pack.cases),
        "seconds": wall,
        "cores": processor / wall,
        "megabytes": peak // (2**20 if sys.platform == "darwin" else 2**10),
        "decoded": decode.call_count,
    }


def fresh(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(originals: Path, ending: str, count: int, change: bool) -> dict[str, Any]:
    data, cache = originals / "run/data", originals / "run/cache"
    data.mkdir(parents=True)
    for number in range(count):
        (data / f"{number}{ending}").symlink_to(originals / f"image{ending}")
        (data / f"{number}_gt{ending}").symlink_to(originals / f"mask{ending}")
    first, second = fresh(start, data, cache), fresh(start, data, cache)
    noticed = None
    if change:
        (data / f"0{ending}").unlink()
        (data / f"0{ending}").symlink_to(originals / f"other{ending}")
        noticed = fresh(start, data, cache)["key"] != first["key"]
    shutil.rmtree(originals / "run")
    return {
        "files": f"{count} {ending}",
        "images": first["images"],
        "first (s)": first["seconds"],
        "ms/image": 1000 * first["seconds"] / first["images"],
        "cores busy": first["cores"],
        "peak (MB)": first["megabytes"],
        "second (s)": second["seconds"],
        "read again": second["decoded"],
        "change noticed": noticed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="*", default=[500, 5000])
    parser.add_argument("--volumes", type=int, nargs="*", default=[4, 8])
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--slices", type=int, default=250)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child starts with its parent's peak memory.
        fresh(write_originals, Path(folder), arguments.size, arguments.slices)
        rows = [
            measure(Path(folder), ending, count, change=count == counts[0])
            for ending, counts in ((".png", arguments.images), (".nii.gz", arguments.volumes))
            for count in counts
        ]
    print(render(rows))


if __name__ == "__main__":
    main()
