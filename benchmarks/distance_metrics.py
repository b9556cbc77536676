"""HD, HD95, ASSD and NSD beside MONAI's, on one core. The target is five times its speed.

python -m benchmarks.distance_metrics [--sizes 512 1024] [--images 10]
"""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
import torch
from monai import metrics

from angiosweep.analysis.render import render
from angiosweep.data.phantoms import draw_patient
from angiosweep.data.settings import PhantomSettings
from angiosweep.scoring.metrics import boundary_scores

TARGET = 5
TOLERANCE = 2.0
Pair = tuple[np.ndarray, np.ndarray]


def ours(prediction: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return boundary_scores(prediction, truth, (1.0, 1.0), TOLERANCE)


def monai(prediction: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    pair = [torch.from_numpy(mask)[None, None] for mask in (prediction, truth)]
    scores = {
        "nsd": metrics.compute_surface_dice(*pair, [TOLERANCE], include_background=True),
        "hd": metrics.compute_hausdorff_distance(*pair, include_background=True),
        "hd95": metrics.compute_hausdorff_distance(*pair, include_background=True, percentile=95),
        "assd": metrics.compute_average_surface_distance(*pair, True, symmetric=True),
    }
    return {name: score.item() for name, score in scores.items()}


def make_pair(size: int, patient: int) -> Pair:
    """A tree, and a prediction of it that is shifted, lacks a band and has stray vessels."""
    (_, truth), (_, other) = draw_patient(PhantomSettings(frames=2, size=size), patient)
    prediction = np.roll(truth, 2, axis=1)
    prediction[size // 2 : size // 2 + size // 16] = False
    prediction[:, -size // 3 :] |= other[:, -size // 3 :]
    return prediction, truth


def timed(score: Callable[..., dict[str, float]], pairs: list[Pair]) -> tuple[float, np.ndarray]:
    """Milliseconds of processor time for each image, and the scores."""
    score(*pairs[0])
    start = time.process_time()
    scores = [[value for _, value in sorted(score(*pair).items())] for pair in pairs]
    return 1000 * (time.process_time() - start) / len(pairs), np.array(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[512, 1024])
    parser.add_argument("--images", type=int, default=10)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", FutureWarning)  # MONAI's, about its own calls
    rows = []
    for size in arguments.sizes:
        pairs = [make_pair(size, patient) for patient in range(arguments.images)]
        (our_time, our_scores), (their_time, their_scores) = timed(ours, pairs), timed(monai, pairs)
        rows.append(
            {
                "px": size,
                "ours (ms)": our_time,
                "MONAI (ms)": their_time,
                "times faster": their_time / our_time,
                "largest difference": float(np.abs(our_scores - their_scores).max()),
                f"at least {TARGET}x": their_time / our_time >= TARGET,
            }
        )
    print(render(rows))


if __name__ == "__main__":
    main()
