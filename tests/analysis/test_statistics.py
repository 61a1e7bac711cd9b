import math

import numpy as np
import pytest
from scipy import stats

from bpexp.analysis.statistics import holm, paired

DIFFERENCES = (0.02, 0.01, 0.03, 0.0, 0.04)


def test_known_intervals():
    plain, corrected = paired(DIFFERENCES), paired(DIFFERENCES, overlap=1 / 3)
    assert (plain.mean, plain.low, plain.high) == pytest.approx((0.02, 0.00037, 0.03963), abs=5e-6)
    assert (corrected.mean, corrected.low, corrected.high) == pytest.approx(
        (0.02, -0.01206, 0.05206), abs=5e-6
    )


@pytest.mark.parametrize("n", [2, 3, 10, 200])
def test_plain_interval_is_scipys(n):
    a, b = np.random.default_rng(n).normal(size=(2, n))
    ours, theirs = paired(list(a - b)), stats.ttest_rel(a, b)
    assert (ours.low, ours.high, ours.p) == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))


def test_corrected_interval_follows_scipys_t():
    error = math.sqrt(np.var(DIFFERENCES, ddof=1) * (1 / 5 + 1 / 3))
    ours = paired(DIFFERENCES, overlap=1 / 3, resolution=0.01)
    assert (ours.low, ours.high) == pytest.approx(stats.t.interval(0.95, 4, 0.02, error))
    assert ours.p == pytest.approx(2 * stats.t.sf(0.02 / error, 4))


def test_one_seed_has_no_interval():
    estimate = paired([0.3])
    assert estimate.mean == 0.3
    assert np.isnan([estimate.low, estimate.high, estimate.p, paired([]).mean]).all()


def test_seeds_that_agree_by_luck_are_not_certain():
    one_row = [29 / 30 - 28 / 30, 28 / 30 - 27 / 30]  # equal but for rounding
    assert paired(one_row, resolution=1 / 30).p > 0.05
    assert paired([0.5] * 10, resolution=0.25).p < 0.001
    assert paired([0.0] * 10).p == 1


def test_holm_rejects_what_the_step_down_procedure_rejects():
    random = np.random.default_rng(0)
    for _ in range(200):
        p = random.uniform(size=random.integers(1, 12)) ** 4
        rejected = set()
        for rank, index in enumerate(np.argsort(p)):
            if p[index] >= 0.05 / (len(p) - rank):
                break
            rejected.add(index)
        assert set(np.flatnonzero(holm(p) < 0.05)) == rejected


def test_holm_does_not_count_what_was_not_tested():
    np.testing.assert_allclose(holm([0.04, math.nan, 0.01, 0.03, 0.9]), [0.09, math.nan, 0.04, 0.09, 0.9])
