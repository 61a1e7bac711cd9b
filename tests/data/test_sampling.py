"""The settings that choose each seed's rows: split, folds, group, train_size and label_noise."""

import numpy as np
import pandas as pd
import pytest

import bpexp
from bpexp.data.encode import encode_new
from bpexp.data.load import from_arrays, load
from bpexp.data.options import DataOptions
from bpexp.errors import InputError

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(203, 3)), RNG.choice(3, 203, p=[0.6, 0.3, 0.1])


def parts(dataset, seed):
    """A seed's rows, which never overlap and have the sizes that the data set announces."""
    split = dataset.split(seed)
    rows = (split.train, split.val, split.test)
    assert tuple(map(len, rows)) == dataset.sizes(seed)
    assert len(set(np.concatenate(rows) % dataset.rows)) == sum(dataset.sizes(seed))
    return rows


def test_defaults_spelled_out_change_nothing_and_other_values_do():
    def fingerprint(**settings):
        return from_arrays(X, Y, **settings).info.fingerprint

    assert fingerprint() == fingerprint(split=[0.6, 0.2, 0.2], train_size=1, label_noise=0)
    assert fingerprint() == fingerprint(train_size=122)
    others = [{}, {"split": [0.5, 0.25, 0.25]}, {"folds": 5}, {"train_size": 50}, {"label_noise": 0.1}]
    assert len({fingerprint(**settings) for settings in others}) == len(others)


@pytest.mark.parametrize("shares", [(0.8, 0.1, 0.1), (0.3, 0.05, 0.65)])
def test_shares_hold_in_every_class(shares):
    dataset = from_arrays(X, Y, split=shares)
    for rows, share in zip(parts(dataset, 1), shares, strict=True):
        assert abs(len(rows) - share * len(X)) <= 1
        assert np.abs(np.bincount(Y[rows], minlength=3) - share * np.bincount(Y)).max() < 2


def test_a_given_test_set_takes_two_shares():
    dataset = from_arrays(X[:200], Y[:200], test=(X[200:], np.eye(3)[Y[200:]]), split=[0.9, 0.1])
    assert dataset.info.sizes == (180, 20, 3) and parts(dataset, 4)[2].tolist() == [200, 201, 202]
    np.testing.assert_array_equal(dataset.y, Y)


def test_smaller_training_sets_nest_in_larger_ones():
    small, half, whole = (parts(from_arrays(X, Y, train_size=size), 2) for size in (3, 0.5, None))
    assert set(small[0]) < set(half[0]) < set(whole[0]) and len(half[0]) == 61
    assert sorted(Y[small[0]]) == [0, 1, 2]
    assert np.abs(np.bincount(Y[half[0]]) - np.bincount(Y[whole[0]]) / 2).max() <= 1
    assert small[1].tolist() == whole[1].tolist() and small[2].tolist() == whole[2].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_label_noise_touches_only_training_labels(seed):
    clean, wrong = parts(from_arrays(X, Y), seed), []
    for noise in (0.1, 0.5):
        dataset = from_arrays(X, Y, label_noise=noise)
        train, val, test = parts(dataset, seed)
        np.testing.assert_array_equal(dataset.x[np.r_[train, val, test]], X[np.concatenate(clean)])
        np.testing.assert_array_equal(dataset.y[np.r_[val, test]], Y[np.r_[clean[1], clean[2]]])
        wrong.append(set(clean[0][dataset.y[train] != Y[clean[0]]]))
    assert [len(rows) for rows in wrong] == [12, 61] and wrong[0] < wrong[1]


@pytest.mark.parametrize(("rows", "folds"), [(200, 5), (203, 10), (203, 3)])
def test_a_pass_of_folds_tests_each_row_once(rows, folds):
    dataset = from_arrays(X[:rows], Y[:rows], folds=folds)
    assert dataset.info.folds == folds and sum(dataset.info.sizes) == rows
    first, second = (
        np.concatenate([parts(dataset, seed)[2] for seed in range(start, start + folds)])
        for start in (0, folds)
    )
    assert len(set(first)) == len(set(second)) == len(first) == rows - rows % folds
    assert first.tolist() != second.tolist()


@pytest.mark.parametrize("settings", [{}, {"folds": 4}, {"split": [0.5, 0.25, 0.25]}])
@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize("sizes", [[10] * 20, range(1, 20)])
def test_a_group_stays_in_one_part(sizes, pure, settings):
    subject = np.arange(len(sizes)).repeat(sizes)
    frame = pd.DataFrame(X[: len(subject)]).add_prefix("x").assign(subject=subject)
    dataset = from_arrays(frame, subject % 2 if pure else Y[: len(subject)], group="subject", **settings)
    assert dataset.info.features == ("x0", "x1", "x2")
    tested = []
    for seed in range(40):
        train, val, test = (set(subject[rows]) for rows in parts(dataset, seed))
        assert sum(dataset.sizes(seed)) == len(subject)
        assert not (train & val or train & test or val & test)
        tested.append(test)
    assert len(set().union(*tested)) > 0.9 * len(sizes)
    if settings.get("folds"):
        assert sum(map(len, tested[:4])) == len(set().union(*tested[:4])) == len(sizes)


def test_equal_groups_lose_no_row():
    x = np.c_[X[:200], np.arange(200) // 10]
    assert from_arrays(x, Y[:200], group=-2).info.sizes == (120, 40, 40)


def test_modular_addition():
    dataset = load(DataOptions("modular", modulus=7))
    a, b = dataset.x[:, :7].argmax(axis=1), dataset.x[:, 7:].argmax(axis=1)
    assert len(set(zip(a, b, strict=True))) == 49 and dataset.y.tolist() == ((a + b) % 7).tolist()
    np.testing.assert_array_equal(encode_new(dataset.info, np.c_[a, b]), dataset.x)


def test_a_truth_table_can_be_split():
    assert load(DataOptions("parity", bits=6, split=[0.5, 0.25, 0.25])).info.sizes == (32, 16, 16)
    with pytest.raises(InputError, match=r"data\.split"):
        load(DataOptions("parity", label_noise=0.1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": [60, 20, 20]}, "add up to 1"),
        ({"split": [0, 0.8, 0.2]}, "above 0"),
        ({"split": [0.8, 0.2]}, "takes 3 shares"),
        ({"split": [0.998, 0.001, 0.001]}, "too few rows"),
        ({"split": [0.6, 0.2, 0.2], "folds": 5}, "Leave one out"),
        ({"folds": 2}, "from 3 to 100"),
        ({"folds": 5, "test": (X + 1, Y)}, "has a test set"),
        ({"train_size": 500}, "from 3 to 122"),
        ({"train_size": 2.5}, "a number of rows"),
        ({"label_noise": 10}, "from 0 to 1"),
        ({"label_noise": 0.1, "task": "regression"}, "is for classes"),
        ({"test": (X[:, :2], Y)}, "the test x has 2 columns"),
        ({"test": (X + 1, Y[:5])}, "the test x has 203 rows, but y has 5"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        from_arrays(X, Y, **settings)


@pytest.mark.parametrize(
    ("subject", "test", "message"),
    [
        (["a", "b"] * 10, None, "too few groups"),
        ([*"abcdefghi", None] * 2, None, "row 9 .*names no group"),
        ([*"abcdefghij"] * 2, (pd.DataFrame({"size": [9.5], "subject": ["c"]}), [0]), "shares 1 group"),
    ],
)
def test_groups_that_cannot_be_kept_apart_are_refused(subject, test, message):
    with pytest.raises(InputError, match=message):
        from_arrays(pd.DataFrame({"size": X[:20, 0], "subject": subject}), Y[:20], test=test, group="subject")


def test_a_sweep_over_ones_own_data_with_a_test_set(tmp_path):
    x, y = X[:, :2], (X[:, 0] > 0).astype(int)
    settings = ("data.label_noise=0,1", "epochs=30", "lr=1", "report=false", "workers=1", f"out={tmp_path}")
    runs = bpexp.sweep(*settings, data=(x[:150], y[:150]), test=(x[150:], y[150:]), quiet=True).runs
    scores = runs.set_index("data.label_noise")["test_accuracy"]
    assert scores[0.0] > 0.9 and scores[1.0] < 0.1
