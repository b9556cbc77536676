"""The interval of a paired difference over both seeds and patients, and the verdict it gives."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
FEWEST_SEEDS = 3  # for any verdict
ENOUGH_SEEDS = 5  # for one that is not provisional
MOST_SEEDS = 100  # a confirmation larger than this is not proposed
POWER = 0.8


@dataclass(frozen=True)
class Interval:
    difference: float
    low: float
    high: float
    p: float
    """Two-sided, and like the interval adjusted for the number of contrasts."""


def paired_interval(differences: np.ndarray, contrasts: int = 1) -> Interval:
    """The t interval of the mean of `differences[seed, group]`, widened by Bonferroni.

    Its variance is var(seed means)/S + var(group means)/G, with Satterthwaite's degrees of
    freedom. One seed gives an interval over groups only. Two groups are needed.
    """
    mean = float(differences.mean())
    error, freedom = _combine(_sources(differences))
    if error == 0:
        return Interval(mean, mean, mean, float(mean == 0))
    half = _critical(freedom, contrasts) * error
    p = min(1.0, 2 * contrasts * float(stdtr(freedom, -abs(mean) / error)))
    return Interval(mean, mean - half, mean + half, p)


def verdict(interval: Interval, margin: float | None, lower_is_better: bool = False) -> str:
    """Equivalent, better, worse or inconclusive. With no margin, nothing is equivalent."""
    if margin is not None and -margin <= interval.low and interval.high <= margin:
        return "equivalent"
    if interval.low > 0 or interval.high < 0:
        return "better" if (interval.low > 0) != lower_is_better else "worse"
    return "inconclusive"


def seeds_to_settle(
    differences: np.ndarray, margin: float | None, contrasts: int = 1
) -> int | None:
    """The fresh seeds that would most likely give a verdict, if the difference is as measured.

    None if the spread between patients is too wide for any sensible number of seeds.
    """
    seeds, groups = differences.shape
    size = abs(float(differences.mean()))
    room = size if margin is None else max(size, margin - size)
    by_seed, by_group = differences.mean(axis=1), differences.mean(axis=0)
    residuals = differences - by_seed[:, None] - by_group + differences.mean()
    noise = float((residuals**2).sum()) / ((seeds - 1) * (groups - 1))
    # A patient's mean holds some noise that more seeds average away, and a part that stays.
    lasting = max(0.0, float(by_group.var(ddof=1)) - noise / seeds)
    seed_variance = float(by_seed.var(ddof=1))
    for count in range(ENOUGH_SEEDS, MOST_SEEDS + 1):
        error, freedom = _combine([(seed_variance, count), (lasting + noise / count, groups)])
        if (_critical(freedom, contrasts) + float(stdtrit(freedom, POWER))) * error <= room:
            return count
    return None


def mean_half_width(count: int) -> float:
    """Times a sample's standard deviation, half the 95% interval of its mean."""
    return _critical(count - 1, 1) / math.sqrt(count)


def _sources(differences: np.ndarray) -> list[tuple[float, int]]:
    means = (differences.mean(axis=1), differences.mean(axis=0))
    return [(float(each.var(ddof=1)), len(each)) for each in means if len(each) > 1]


def _combine(sources: list[tuple[float, int]]) -> tuple[float, float]:
    """The standard error and degrees of freedom, from variances and their sample sizes."""
    total = sum(variance / count for variance, count in sources)
    if total == 0:
        return 0.0, math.inf
    shares = sum((variance / count / total) ** 2 / (count - 1) for variance, count in sources)
    return math.sqrt(total), 1 / shares


def _critical(freedom: float, contrasts: int) -> float:
    return float(stdtrit(freedom, 1 - ALPHA / contrasts / 2))
