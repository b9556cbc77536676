import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from angiosweep.analysis.statistics import Interval, paired_interval, seeds_to_settle, verdict


def differences(seed, seeds=5, groups=12):
    random = np.random.default_rng(seed)
    noise = random.normal(0, 0.01, (seeds, groups))
    return noise + random.normal(0, 0.01, (seeds, 1)) + random.normal(0.01, 0.01, groups)


@given(st.integers(0, 999), st.integers(2, 8), st.integers(2, 40), st.integers(1, 6))
def test_the_interval_is_welchs_on_seed_means_and_centred_patient_means(seed, seeds, groups, count):
    table = differences(seed, seeds, groups)
    welch = stats.ttest_ind(table.mean(1), table.mean(0) - table.mean(), equal_var=False)
    ours = paired_interval(table, count)
    assert (ours.low, ours.high) == pytest.approx(
        tuple(welch.confidence_interval(1 - 0.05 / count))
    )
    assert ours.p == pytest.approx(min(1, count * welch.pvalue))
    assert (ours.p < 0.05) == (ours.low > 0 or ours.high < 0)


def test_one_seed_gives_the_paired_t_interval_over_patients():
    table = differences(0, seeds=1)
    ours, theirs = paired_interval(table), stats.ttest_1samp(table[0], 0)
    assert (ours.low, ours.high, ours.p) == pytest.approx(
        (*theirs.confidence_interval(), theirs.pvalue)
    )


def test_no_variance_gives_a_point():
    assert paired_interval(np.zeros((3, 4))) == Interval(0, 0, 0, 1)


@pytest.mark.parametrize(
    ("low", "high", "margin", "lower_is_better", "expected"),
    [
        (0.001, 0.004, 0.005, False, "equivalent"),
        (-0.004, 0.004, 0.005, False, "equivalent"),
        (0.001, 0.006, 0.005, False, "better"),
        (-0.006, -0.001, 0.005, False, "worse"),
        (-0.001, 0.006, 0.005, False, "inconclusive"),
        (0.0, 0.006, 0.005, False, "inconclusive"),
        (1.0, 2.0, None, True, "worse"),
        (-2.0, -1.0, None, True, "better"),
        (-0.001, 0.001, None, True, "inconclusive"),
    ],
)
def test_the_interval_alone_decides(low, high, margin, lower_is_better, expected):
    assert verdict(Interval((low + high) / 2, low, high, 0.5), margin, lower_is_better) == expected


def test_the_proposed_confirmation_settles_it_about_four_times_in_five():
    random = np.random.default_rng(1)

    def draw(seeds):
        return random.normal(0.01, 0.015, (seeds, 1)) + random.normal(0, 0.005, (seeds, 60))

    pilot = draw(2000)  # large, so that it measures the truth
    needed = seeds_to_settle(pilot, 0.005)
    settled = [verdict(paired_interval(draw(needed)), 0.005) == "better" for _ in range(1000)]
    assert 0.75 < np.mean(settled) < 0.88


def test_no_number_of_seeds_settles_a_spread_between_patients():
    table = np.linspace(-0.05, 0.07, 6) + np.random.default_rng(0).normal(0, 1e-3, (3, 6))
    assert seeds_to_settle(table, 0.005) is None
