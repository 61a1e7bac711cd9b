"""Data that version 0.1 got wrong is told apart from data that it got right."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from bpexp.data.encode import encode_new
from bpexp.data.info import DatasetInfo, Layout
from bpexp.data.load import from_arrays, load
from bpexp.data.options import DataOptions
from bpexp.errors import InputError
from bpexp.study.format_1 import Flaw, flaw_in_info, flaws_in_rows, spoils_predictions


def as_released(info):
    stored = json.loads(json.dumps(info.to_json()))
    return DatasetInfo.from_json(
        {key: stored[key] for key in stored.keys() - {"baselines", "folds", "trainable_counts", "version"}}
    )


def test_a_released_truth_table_must_not_predict():
    info = load(DataOptions("xor")).info
    assert flaw_in_info(info) is None
    assert spoils_predictions(flaw_in_info(as_released(info)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("CUSTOMERID", Flaw.ID), ("id", None), ("acid", None), ("size", None), ("label: low}", Flaw.JSON)],
)
def test_a_released_card_shows_a_column_that_was_misread(name, expected):
    info = replace(load(DataOptions("iris")).info, name="file", layout=Layout((name, "label"), (name,)))
    assert flaw_in_info(as_released(info)) is expected


def test_the_baseline_is_trainings_largest_class_on_the_other_rows(read, write):
    def table(labels, start):
        return "size,label\n" + "".join(f"{start + row}.5,{label}\n" for row, label in enumerate(labels))

    train = table(["no"] * 90 + ["yes"] * 10, 0)
    for yes, expected in [(25, 0.5), (50, 0.0)]:
        info = read(train, test_path=write(table(["no"] * (50 - yes) + ["yes"] * yes, 100), "test.csv")).info
        assert (info.val_baseline, info.test_baseline) == (0.9, expected)
    assert np.isclose(as_released(info).test_baseline, 90 / 150)


PIXELS = (np.arange(60 * 6) ** 2 * 7919 % 251).reshape(60, 6) + np.arange(60)[:, None] % 5
LABELS = np.arange(60) % 3


def assert_same_inputs(one, other):
    first, second = one.split(1), other.split(1)
    for part in ("train", "val", "test"):
        np.testing.assert_array_equal(getattr(first, part), getattr(second, part))
    np.testing.assert_array_equal(first.inputs(one.x), second.inputs(other.x), strict=True)
    np.testing.assert_array_equal(one.y, other.y)


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float16", "float32", "float64"])
def test_the_same_numbers_are_the_same_inputs_in_any_dtype_and_container(read, dtype, copies):
    x, y = PIXELS.repeat(copies, axis=0).astype(dtype), LABELS.repeat(copies)
    frame = pd.DataFrame(x, columns=list("abcdef"))
    file = read(frame.assign(label=y).to_csv(index=False))
    for form in (x, torch.tensor(x), torch.tensor(x).bfloat16(), frame):
        assert_same_inputs(from_arrays(form, y), file)


def test_an_image_tensor_is_an_image_array():
    images = PIXELS.reshape(60, 2, 3).astype(np.uint8)
    array, tensor = from_arrays(images, LABELS), from_arrays(torch.tensor(images), LABELS)
    assert tensor.info == array.info and not flaws_in_rows(array)
    np.testing.assert_allclose(tensor.split(0).inputs(tensor.x), PIXELS / 255)


def test_a_bool_array_can_be_predicted_from():
    dataset = from_arrays(PIXELS > 99, LABELS)
    np.testing.assert_array_equal(encode_new(dataset.info, PIXELS > 99), dataset.x)


@pytest.mark.parametrize(
    ("x", "released", "expected"),
    [  # the fingerprints are those that bpexp 0.1 gives
        (PIXELS, "46c776be91f46ce6", None),
        (PIXELS.astype(np.float32), "600ec0e072147bf1", None),
        (PIXELS.astype(np.uint8).reshape(60, 2, 3), "73767f0a0bed85bd", None),
        (PIXELS.astype(np.uint8), "7547814a149447b3", Flaw.SCALING),
        (torch.tensor(PIXELS.astype(np.uint8).reshape(60, 2, 3)), "7547814a149447b3", Flaw.SCALING),
        ((PIXELS + 1e9).astype(np.float32), "0736d274aa54a56c", Flaw.SCALING),
        (np.tile(PIXELS[:30], (2, 1)), "1e22ab5b9f3a8638", Flaw.COPIES),
    ],
)
def test_only_flawed_data_gets_a_new_fingerprint(x, released, expected):
    dataset = from_arrays(x, LABELS)
    assert flaws_in_rows(dataset) == ({released: expected} if expected else {})
    assert (dataset.info.fingerprint == released) == (expected is None)


@pytest.mark.parametrize(
    ("name", "released"),
    [("iris", "ad0fed4ae8458f9a"), ("digits", "423af1fc7532fee9"), ("spirals", "f5dfd7ccf8cd1df0")],
)
def test_built_in_sets_keep_their_fingerprints(name, released):
    assert load(DataOptions(name)).info.fingerprint == released


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("times", [4, [2] * 3 + [1] * 147, np.arange(150) % 7 + 1])
def test_copies_stay_in_one_part(times, regression):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(150, 4)).round(2), rng.normal(size=150) if regression else rng.integers(0, 2, 150)
    original = rng.permutation(np.arange(150).repeat(times))
    dataset = from_arrays(x[original], y[original])
    for seed in range(5):
        split = dataset.split(seed)
        parts = (split.train, split.val, split.test)
        assert tuple(map(len, parts)) == dataset.info.sizes and sum(dataset.info.sizes) == len(original)
        assert sum(len(set(original[rows])) for rows in parts) == 150


@pytest.mark.parametrize(("columns", "rows"), [(3, 100), (5, 60), (8, 600)])
def test_natural_repeats_are_split_row_by_row(columns, rows):
    rng = np.random.default_rng(0)
    x, distinct = rng.integers(0, 2, (rows, columns)), rng.normal(size=(rows, 1))
    for y in (x.sum(axis=1) % 2, rng.integers(0, 2, rows), x @ rng.random(columns)):
        assert from_arrays(x, y).split(0).test.tolist() == from_arrays(distinct, y).split(0).test.tolist()


def test_an_oversampled_survey_has_no_answer_on_both_sides():
    rng = np.random.default_rng(0)
    x, y = rng.integers(1, 6, (1000, 5)), rng.random(1000) < 0.15
    rows = np.arange(1000).repeat(np.where(y, 6, 1))
    dataset = from_arrays(x[rows], y[rows])
    for seed in range(3):
        split = dataset.split(seed)
        train, val, test = (set(map(bytes, dataset.x[part])) for part in (split.train, split.val, split.test))
        assert not (train & val or train & test or val & test)
        assert (len(split.train), len(split.val), len(split.test)) == dataset.info.sizes
        assert abs(dataset.y[split.test].mean() - dataset.y.mean()) < 0.05


def test_a_tally_of_one_hot_rows_and_a_file_of_irises_are_split_row_by_row():
    cases = np.arange(600) % 30
    iris = load(DataOptions("iris"))
    for x, y in [(np.eye(30)[cases], cases % 2), (iris.x, iris.y)]:
        distinct = np.arange(len(y))
        assert from_arrays(x, y).split(0).test.tolist() == from_arrays(distinct, y).split(0).test.tolist()


def test_a_test_set_holds_no_copies_of_training_rows(read, write):
    for x in (PIXELS, PIXELS[:, :2] % 2):
        text = pd.DataFrame(x).add_prefix("x").assign(label=LABELS).to_csv(index=False)
        with pytest.raises(InputError, match="60 of the 60 test rows are copies"):
            read(text, test_path=write(text, "copy.csv"))
    dataset = from_arrays(PIXELS[:40], LABELS[:40], test=(PIXELS[37:], LABELS[37:]))
    np.testing.assert_array_equal(dataset.x[dataset.split(0).test], PIXELS[40:])
    assert list(flaws_in_rows(dataset).values()) == [Flaw.COPIES]


def test_test_rows_decide_nothing(tmp_path):
    frame = pd.DataFrame({"size": PIXELS[:, 0] / 2, "colour": ["red", "blue"] * 30})
    odd = pd.DataFrame({"colour": ["green"], "size": [1e6]})
    dataset = from_arrays(frame, LABELS, test=(odd, [2]))
    assert dataset.info.features == ("size", "colour=blue", "colour=red")
    assert dataset.x[-1].tolist() == [1e6, 0, 0]
    np.savez(tmp_path / "a.npz", x_train=PIXELS, y_train=LABELS, x_test=PIXELS[:2] + 0.5, y_test=[0, 7])
    with pytest.raises(InputError, match="'7' is not a class of the training rows"):
        load(DataOptions("file", str(tmp_path / "a.npz")))
