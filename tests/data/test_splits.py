import tracemalloc

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from bpexp.data.dataset import moments
from bpexp.data.load import from_arrays, load
from bpexp.data.options import DataOptions
from bpexp.errors import InputError


def test_a_seed_fixes_the_split():
    iris = load(DataOptions("iris"))
    assert iris.split(1).test.tolist() == iris.split(1).test.tolist() != iris.split(2).test.tolist()
    assert np.bincount(iris.y[iris.split(1).test]).tolist() == [10, 10, 10]


@pytest.mark.parametrize("case", range(20))
def test_splits_are_stratified_partitions_of_equal_size(case):
    rng = np.random.default_rng(case)
    counts = np.array([40, *rng.choice([1, 1, 2, 3, 7, 50], size=rng.integers(1, 9))])
    y = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    dataset = from_arrays(rng.normal(size=(len(y), 2)), y)
    for seed in range(3):
        split = dataset.split(seed)
        parts = (split.train, split.val, split.test)
        assert tuple(map(len, parts)) == dataset.info.sizes
        assert sorted(np.concatenate(parts)) == list(range(len(y)))
        assert set(y[split.train]) == set(y)
        for rows, share in zip(parts, (0.6, 0.2, 0.2), strict=True):
            assert np.abs(np.bincount(y[rows], minlength=len(counts)) - share * counts).max() < 1


def test_scaling_equals_scikit_learns_on_the_training_rows():
    rng = np.random.default_rng(0)
    x = rng.normal([0, 1e9, -3], [1, 2, 1e-6], size=(50_000, 3))
    x[rng.random(x.shape) < 0.1] = np.nan
    y = rng.normal([5, -2], [3, 0.1], size=(len(x), 2))
    dataset = from_arrays(x, y)
    split = dataset.split(0)
    inputs, targets = StandardScaler().fit(x[split.train]), StandardScaler().fit(y[split.train])
    assert dataset.has_missing
    np.testing.assert_allclose([split.shift, 1 / split.scale], [inputs.mean_, inputs.scale_], rtol=1e-9)
    np.testing.assert_allclose([split.target_mean, split.target_std], [targets.mean_, targets.scale_])


def test_a_test_value_does_not_move_the_scale():
    mean, std = moments(np.array([[0.0], [2.0], [100.0]]), np.array([0, 1]))
    assert (100 - mean) / std == 99


def test_a_column_that_is_constant_or_empty_in_training_scales_to_zero():
    y = np.arange(50) % 2
    x = np.stack([np.full(50, 0.1), np.full(50, np.nan)], axis=1)
    x[from_arrays(x, y).split(0).test] = 7
    split = from_arrays(x, y).split(0)
    assert not np.nan_to_num((x - split.shift) * split.scale).any()


def test_a_rare_category_is_not_blown_up():
    dataset = from_arrays([["rare"]] * 5 + [["common"]] * 495, np.arange(500) % 2)
    split = dataset.split(0)
    assert 0.9 < np.abs((dataset.x - split.shift) * split.scale).max() < 1


def test_a_split_makes_no_copy_of_the_rows():
    dataset = from_arrays(np.random.default_rng(0).normal(size=(100_000, 40)), np.arange(100_000) % 3)
    tracemalloc.start()
    dataset.split(0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < dataset.x.nbytes / 4


@pytest.mark.parametrize(
    ("y", "message"),
    [(["cat"] * 6, "one class only, 'cat'"), ([0, 1, 0], "too few rows"), ([1.5] * 6, "1.5 in every row")],
)
def test_data_that_cannot_be_learned_from_is_refused(y, message):
    with pytest.raises(InputError, match=message):
        from_arrays(np.arange(len(y)), y)
