"""Data taken as given: no scaling, empty parts, one's own validation rows, several labels, and shapes."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

from bpexp.data.encode import encode_new
from bpexp.data.info import DatasetInfo
from bpexp.data.load import from_arrays, load
from bpexp.data.options import DataOptions
from bpexp.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(5, 3, size=(100, 4))
Y = RNG.integers(0, 3, 100)
TAGS = (RNG.random((100, 3)) < [0.2, 0.7, 0.4]).astype(int)
IMAGES = RNG.normal([[[1]], [[-20]], [[300]]], [[[1]], [[2]], [[3]]], size=(100, 3, 4, 5))


def stored(info):
    return DatasetInfo.from_json(json.loads(json.dumps(info.to_json())))


def test_unscaled_inputs_and_targets_stay_as_they_are():
    dataset = from_arrays(X, X[:, :2] * 7, scale="none")
    split = dataset.split(0)
    np.testing.assert_array_equal(split.inputs(dataset.x), X)
    assert split.target_mean.tolist() == [0, 0] and split.target_std.tolist() == [1, 1]
    errors = dataset.y[split.test] - dataset.y[split.train].mean(axis=0)
    assert dataset.baseline_rmse(split, "test") == pytest.approx(np.sqrt(np.mean(errors**2)))
    scaled = from_arrays(X, X[:, :2] * 7).info
    assert scaled.fingerprint != dataset.info.fingerprint
    assert "Targets are scaled" in " ".join(scaled.notes) and "Nothing is scaled." in dataset.info.notes
    digits = load(DataOptions("digits", scale="none"))
    assert digits.split(0).inputs(digits.x).max() == 16


def test_a_constant_column_among_the_targets_is_no_error():
    assert from_arrays(X, np.c_[X[:, 0], np.ones(100)]).split(0).target_std[1] == 1
    assert from_arrays(X, np.c_[TAGS, np.zeros(100)], "multilabel").info.outputs == 4


@pytest.mark.parametrize("settings", [{}, {"train_size": 30, "label_noise": 0.5}])
@pytest.mark.parametrize(
    ("shares", "val_rows", "test_rows"),
    [([1, 0, 0], "train", "train"), ([0.8, 0, 0.2], "train", "test"), ([0.8, 0.2, 0], "val", "val")],
)
def test_the_part_before_stands_in_for_an_empty_one(shares, val_rows, test_rows, settings):
    dataset = from_arrays(X, Y, split=shares, **settings)
    info, split = stored(dataset.info), dataset.split(1)
    assert (info.rows_of("val"), info.rows_of("test")) == (val_rows, test_rows)
    assert split.val.tolist() == getattr(split, val_rows).tolist()
    assert split.test.tolist() == getattr(split, test_rows).tolist()
    assert info.sizes == (len(split.train), len(split.val), len(split.test))
    assert len(split.train) == settings.get("train_size", 100 * shares[0])


def test_all_rows_may_train_beside_a_test_set():
    dataset = from_arrays(X[:70], Y[:70], test=(X[70:], Y[70:]), split=[1, 0])
    split = dataset.split(0)
    assert split.train.tolist() == split.val.tolist() == list(range(70)) and len(split.test) == 30
    assert not dataset.info.is_drawn("val")


@pytest.mark.parametrize("form", [np.array, pd.DataFrame])
def test_given_validation_rows_are_those_of_every_seed(form):
    train, val, test = ((form(X[rows]), Y[rows]) for rows in np.split(np.arange(100), [50, 80]))
    dataset = from_arrays(*train, val=val, test=test, label_noise=0.2)
    for seed in (0, 1):
        split = dataset.split(seed)
        for rows, (x, _) in [(split.train, train), (split.val, val), (split.test, test)]:
            np.testing.assert_array_equal(dataset.x[rows], x)
        np.testing.assert_allclose(split.shift, X[:50].mean(axis=0))
        assert (dataset.y[split.train] != Y[:50]).sum() == 10
    without_test = from_arrays(*train, val=val)
    assert without_test.info.sizes == (50, 30, 30) and without_test.info.rows_of("test") == "val"
    for settings, message in [
        ({"val": train}, "50 of the 50 validation rows are copies"),
        ({"val": val, "test": val}, "30 of the 30 test rows are copies"),
        ({"val": val, "folds": 5}, "data.folds means nothing"),
        ({"val": (X[:5, :2], Y[:5])}, "the val x has 2 columns"),
    ]:
        with pytest.raises(InputError, match=message):
            from_arrays(*train, **settings)


@pytest.mark.parametrize("size", [8, 32])
def test_one_hot_rows_are_classes_even_if_each_is_alone(size):
    info = from_arrays(np.eye(size), np.eye(size)).info
    assert info.classes == tuple(range(size)) and info.sizes == (size, size, size)
    assert info.rows_of("test") == "train"


@pytest.mark.parametrize("words", [{}, {0: False, 1: True}, {0: "no", 1: "Yes"}])
def test_several_labels_from_a_file(read, words):
    tags = pd.DataFrame(TAGS, columns=list("tuv")).map(lambda tag: words.get(tag, tag))
    content = pd.DataFrame(X, columns=list("abcd")).join(tags).to_csv(index=False)
    with pytest.raises(InputError, match="a column for each label"):
        read(content, task="multilabel")
    dataset = read(content, target=list("tuv"), task="multilabel")
    info, split = stored(dataset.info), dataset.split(0)
    np.testing.assert_array_equal(dataset.y, TAGS)
    assert (info.multilabel, info.regression, info.score, info.outputs) == (True, False, "accuracy", 3)
    assert not split.target_mean.any() and (split.target_std == 1).all()
    guesses = DummyClassifier().fit(X[split.train], TAGS[split.train]).predict(X[split.test])
    assert info.test_baseline == np.mean(guesses == TAGS[split.test])


def test_soft_labels_are_scored_by_rmse_and_lie_from_0_to_1():
    assert from_arrays(X, TAGS * 0.9, "multilabel").info.score == "rmse"
    assert from_arrays(X, np.eye(3)[Y], "multilabel").y.shape == (100, 3)
    assert from_arrays(X, TAGS, "multilabel").info.fingerprint != from_arrays(X, TAGS).info.fingerprint
    with pytest.raises(InputError, match="'2' is not from 0 to 1"):
        from_arrays(X, TAGS * 2, "multilabel")


def test_only_a_shape_that_differs_from_the_known_one_makes_other_data():
    flat, shaped = from_arrays(IMAGES.reshape(100, -1), Y).info, from_arrays(IMAGES, Y).info
    assert (flat.shape, stored(shaped).shape) == ((60,), (3, 4, 5))
    assert flat.fingerprint == shaped.fingerprint == from_arrays(IMAGES, Y, shape=[3, 4, 5]).info.fingerprint
    assert from_arrays(IMAGES, Y, shape=[3, 20]).info.fingerprint != shaped.fingerprint
    for shape, message in [([3, 4, 4], "holds 48 values, but a row has 60"), ([60], r"\[channels,length\]")]:
        with pytest.raises(InputError, match=message):
            from_arrays(IMAGES, Y, shape=shape)


@pytest.mark.parametrize(
    ("x", "shape", "message"),
    [
        (IMAGES.transpose(0, 2, 3, 1), None, r"transpose\(0, 3, 1, 2\)"),
        (IMAGES.transpose(0, 2, 3, 1), [3, 4, 5], r"transpose\(0, 3, 1, 2\)"),
        (IMAGES.transpose(0, 2, 3, 1), [4, 5, 3], r"transpose\(0, 3, 1, 2\)"),
        (IMAGES.reshape(100, 10, 6), [6, 10], r"transpose\(0, 2, 1\)"),
        (IMAGES[:, 0], None, r"data\.shape=\[1,4,5\]"),
        (X, None, r"data\.shape=\[1,4\]"),
    ],
)
def test_rows_that_no_convolution_can_take(x, shape, message):
    info = from_arrays(x, Y, shape=shape).info
    with pytest.raises(InputError, match=message):
        info.require_channels_first()


def test_a_channels_positions_are_scaled_alike():
    dataset = from_arrays(IMAGES, Y)
    dataset.info.require_channels_first()
    split = dataset.split(0, by_channel=True)
    np.testing.assert_allclose(split.shift, IMAGES[split.train].mean(axis=(0, 2, 3)).repeat(20))
    np.testing.assert_allclose(1 / split.scale, IMAGES[split.train].std(axis=(0, 2, 3)).repeat(20))


def test_new_rows_come_in_their_shape_or_flat():
    info, flat = from_arrays(IMAGES, Y).info, IMAGES.reshape(100, -1)
    for rows, expected in [(IMAGES[:3], flat[:3]), (flat[:3], flat[:3]), (IMAGES[0], flat[:1])]:
        np.testing.assert_array_equal(encode_new(info, rows), expected)
    with pytest.raises(InputError, match="Transpose"):
        encode_new(info, IMAGES.transpose(0, 2, 3, 1))


def test_shuffled_features_are_shuffled_alike_in_new_rows():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(colour=["red", "blue"] * 50)
    plain, shuffled = from_arrays(frame, Y), from_arrays(frame, Y, shuffle_features=True)
    places = [plain.info.features.index(name) for name in shuffled.info.features]
    assert places != sorted(places) and shuffled.info.fingerprint != plain.info.fingerprint
    np.testing.assert_allclose(
        shuffled.split(0).inputs(shuffled.x), plain.split(0).inputs(plain.x)[:, places]
    )
    np.testing.assert_array_equal(encode_new(stored(shuffled.info), frame), shuffled.x)
