"""Each command as a whole process, on a small input and a large one.

    python -m benchmarks.every_command

The inputs are sets of 512 px phantoms, and a study of a small U-Net with two arms on each.
"""

import sys
import tempfile
from pathlib import Path

from PIL import Image

from angiosweep.analysis.render import render
from angiosweep.data.load import load_pack
from angiosweep.data.settings import DataSettings, PhantomSettings
from angiosweep.sweep.connection import environment
from benchmarks.commands import timed

SIZES = {40: 2, 1000: 5}  # images, and seeds
STUDY = """
base:
  model: {name: unet, width: 4}
  train: {epochs: 2, images_per_epoch: 200, image_size: 64, lr: 1e-2}
arms: {narrow: {}, wide: {model: {width: 6}}}
"""


def write_set(folder: Path, images: int) -> None:
    pack = load_pack(DataSettings(phantoms=PhantomSettings(images, 1, 512, 0)))
    for kind, read in (("images", pack.grey), ("masks", pack.mask)):
        (folder / kind).mkdir(parents=True)
        for index in range(images):
            Image.fromarray(read(index)).save(folder / kind / f"{index}.png", compress_level=1)


def commands(at: Path, seeds: int) -> dict[str, list[object]]:
    run = ["run", at / "s.yaml", f"seeds={seeds}", "--data", at / "data"]
    return {
        "data check, first time": ["data", "check", at / "data"],
        "data check, again": ["data", "check", at / "data"],
        "data export": ["data", "export", at / "data", "-o", at / "raw"],
        "run --dry-run": [*run, "--dry-run"],
        "run": run,
        "run, with nothing to do": run,
        "status": ["status"],
        "leaderboard": ["leaderboard"],
        "compare": ["compare", "s"],
        "show": ["show", "s:wide"],
        "query": ["query", "select split, avg(dice) from cases group by split"],
        "report": ["report", "s", "-o", at / "report.html"],
        "export": ["export", "s:wide", "-o", at / "bundle"],
        "predict, from a trial": ["predict", "s:wide", at / "data/images", "-o", at / "a"],
        "predict, from a bundle": ["predict", at / "bundle", at / "data/images", "-o", at / "b"],
        "score": ["score", at / "b", "--data", at / "data"],
    }


def main() -> None:
    rows: dict[str, dict[str, object]] = {}
    for images, seeds in SIZES.items():
        with tempfile.TemporaryDirectory() as scratch:
            at = Path(scratch)
            with environment(
                {"ANGIOSWEEP_CACHE": f"{at}/cache", "ANGIOSWEEP_STORE": f"{at}/store"}
            ):
                write_set(at / "data", images)
                (at / "s.yaml").write_text(STUDY)
                for name, arguments in commands(at, seeds).items():
                    row = rows.setdefault(name, {"seconds": name})
                    row[f"{images} images"] = f"{timed('angiosweep', *arguments):.1f}"
                    print(row, file=sys.stderr)
    print(render(list(rows.values())))


if __name__ == "__main__":
    main()
