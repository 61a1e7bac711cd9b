"""What columns are taken to mean: the target, the features, and what is left out."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from bpexp.data import features
from bpexp.data.encode import encode_new
from bpexp.data.info import DatasetInfo
from bpexp.data.load import from_arrays
from bpexp.errors import InputError

ROWS = np.arange(60)
SIZE = np.random.default_rng(0).normal(size=60).round(3)
KIND = np.repeat(["a", "b", "c"], 20)


def csv(header=True, **columns):
    return pd.DataFrame(columns).to_csv(index=False, header=header)


def labels(dataset):
    info = DatasetInfo.from_json(json.loads(json.dumps(dataset.info.to_json())))
    return [info.classes[index] for index in dataset.y]


@pytest.mark.parametrize(
    "written",
    [
        ["cat", "dog", "猫"],
        [-1, 3, 7],
        ["007", "7", "07"],
        ["+", "-", "None"],
        [0.0, 1.0, 2.0],
        ["a", "A", "b"],
    ],
)
def test_labels_come_back_unchanged(read, written):
    for dataset in (read(csv(size=SIZE, label=written * 20)), from_arrays(SIZE, written * 20)):
        assert repr(labels(dataset)) == repr(written * 20)


@pytest.mark.parametrize("written", [[True, False], ["1", "2"], [2**60, 2**60 + 1]])
def test_labels_from_python_keep_their_type(written):
    assert repr(labels(from_arrays(SIZE, written * 30, "classification"))) == repr(written * 30)


def test_spellings_of_one_label_are_merged_and_reported(read):
    dataset = read(csv(size=SIZE, label=["Cat", "Cat", "CAT", "dog", "dog", "dog."] * 10))
    assert dataset.info.classes == ("Cat", "dog") and dataset.info.class_counts == (30, 30)
    assert "Read as their commoner spellings: CAT, dog.." in dataset.info.notes
    assert read(csv(size=SIZE, label=["1", "1.0", "2"] * 20)).info.class_counts == (40, 20)


@pytest.mark.parametrize("target", ["kind (new)", "KIND (NEW)", "kind_new", 0, "0", -2])
def test_the_target_by_name_or_number(read, target):
    assert labels(read(csv(**{"kind (new)": KIND, "size": SIZE}), target=target)) == KIND.tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "knd"}, "Did you mean 'kind'"),
        ({"target": 2}, "0 to 1"),
        ({"target": "kind", "task": "regression"}, "line 2, column 'kind': 'a' is not a number"),
        ({"target": "size", "task": "classification"}, "too many for classes"),
        ({"target": (0, 1), "task": "classification"}, "one column"),
        ({"target": "kind", "drop": "size"}, "no column to learn from"),
        ({"target": "kind", "numeric": "kind"}, "both data.target and data.numeric"),
    ],
)
def test_impossible_targets(read, settings, message):
    with pytest.raises(InputError, match=message):
        read(csv(size=SIZE, kind=KIND), **settings)


@pytest.mark.parametrize(
    ("columns", "objection"),
    [
        ({"code": ROWS // 20, "size": SIZE, "mass": ROWS * 37 % 1000}, "code looks more like classes"),
        ({"size": SIZE, "kind": KIND, "mass": SIZE}, "kind looks more like classes"),
        ({"kind": KIND, "size": SIZE, "year": 2007 + ROWS % 2}, "kind looks more like classes"),
        ({"size": SIZE, "label": KIND, "colour": KIND[::-1]}, "another is called 'label'"),
        ({"size": SIZE, "kind": KIND, "row": ROWS}, "row numbers"),
        ({"size": SIZE, "port": ["x", "y", ""] * 20}, "empty cells"),
        ({"size": SIZE, "kind": "cat"}, "always 'cat'"),
        ({"digit": ROWS % 3, "size": SIZE, "corner": 0}, "never varies"),
    ],
)
def test_a_doubtful_last_column_is_not_taken(read, columns, objection):
    with pytest.raises(InputError, match=rf"(?s){objection}.*data\.target.*Candidates"):
        read(csv(**columns))


def test_the_task_is_inferred_and_can_be_set(read):
    grades = csv(size=SIZE, grade=ROWS % 5)
    assert read(grades).info.classes == (0, 1, 2, 3, 4)
    assert read(grades, task="regression").y.tolist() == (ROWS % 5)[:, None].tolist()
    assert read(csv(size=SIZE, price=ROWS * 37 % 1000)).info.regression
    assert len(from_arrays(np.zeros(1000), np.arange(1000) % 100).info.classes) == 100
    several = read(csv(a=SIZE * 2, size=SIZE, b=SIZE * 4), target=["b", "a"])
    np.testing.assert_array_equal(several.y, SIZE[:, None] * [4, 2])


def test_a_stray_word_in_the_target_is_an_error_unless_it_is_a_class(read):
    content = csv(size=SIZE, label=[0, 1] * 29 + ["other", "other"])
    with pytest.raises(InputError, match="line 60, column 'label'"):
        read(content)
    assert read(content, target="label", task="classification").info.classes == ("0", "1", "other")


def test_rows_without_a_target_are_counted_and_skipped(read):
    dataset = read(csv(n=ROWS, size=SIZE, label=["a", "", "b", "NA", "a", "?"] * 10))
    np.testing.assert_array_equal(dataset.x[:, 0], SIZE[::2])
    assert "Skipped 30 rows without a target." in dataset.info.notes
    assert dataset.info.unbalanced and dataset.info.majority == 2 / 3


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", ROWS + 1),
        ("n", ROWS * 3),
        ("", ROWS * 7919 % 1000 + 100_000),
        ("PassengerId", ROWS * 37 % 1000),
        ("patient_id", ROWS // 4),
        ("CUSTOMERID", ROWS * 37 % 1000),
        ("patientid", ROWS // 4),
        ("VIDEOID", ROWS // 4),
        ("idCustomer", ROWS // 4),
        ("AccountNo", ROWS * 37 % 1000),
        ("Sample number", ROWS * 37 % 1000),
        ("name", [f"person {row}" for row in ROWS]),
        ("ticket", [f"PC {row}" if row % 4 == 0 else row * 37 for row in ROWS]),
        ("remark", ""),
        ("remark", ["checked"] + [""] * 59),
        ("", ROWS % 20),  # pandas' index of three tables that were joined
        ("index", ROWS % 20),
        ("Sample No", ROWS + 1901),
    ],
)
def test_columns_that_would_leak_or_mean_nothing_are_left_out(read, name, values):
    info = read(csv(**{name: values, "size": SIZE, "label": KIND})).info
    assert info.features == ("size",)
    assert any(note.startswith(f"Left out: {name or 'column_0'} (") for note in info.notes)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("income", ROWS * 7919 % 1000 + 100_000),
        ("acid", ROWS % 9),
        ("AMOUNTPAID", ROWS * 37 % 1000),
        ("thyroid", ROWS % 9),
        ("candid", ROWS % 2),
        ("index", SIZE),
        ("house number", ROWS % 9),
        ("year", ROWS + 1961),
        ("season", ROWS + 1961),
        ("Age (years)", ROWS + 18),
    ],
)
def test_measurements_that_resemble_ids_are_kept(read, name, values):
    assert read(csv(**{name: values, "label": KIND})).info.features == (name,)


def test_settings_decide_what_a_column_is(read):
    content = csv(id=ROWS, floor=ROWS % 2, size=SIZE, depth=[-999.0, 1.5] * 30, label=KIND)
    dataset = read(content, numeric="id", categorical=1, drop=("SIZE",), missing=-999)
    assert dataset.info.features == ("id", "floor=0", "floor=1", "depth")
    np.testing.assert_array_equal(dataset.x[:2], [[0, 1, 0, np.nan], [1, 0, 1, 1.5]])


def test_categories_equal_pandas_dummies_and_missing_cells_are_nan(read):
    doors = pd.Series(["2", "3", "4", "5more", None] * 12)
    dataset = read(csv(doors=doors, size=["1.5", "?", "-"] * 20, label=KIND))
    np.testing.assert_array_equal(dataset.x[:, :4], pd.get_dummies(doors, dtype=float).where(doors.notna()))
    np.testing.assert_array_equal(dataset.x[:, 4], [1.5, np.nan, np.nan] * 20)
    assert "Missing cells get the mean of the training rows: doors (12), size (40)." in dataset.info.notes


def test_a_frequent_word_among_numbers_is_an_error_until_declared_missing(read):
    content = csv(size=["unknown" if row % 3 else size for row, size in enumerate(SIZE)], label=KIND)
    with pytest.raises(InputError, match=r"(?s)line 3.*data\.missing"):
        read(content)
    assert np.isnan(read(content, missing="unknown").x).sum() == 40


def test_too_many_values_are_refused(read, monkeypatch):
    monkeypatch.setattr(features, "MAX_CELLS", 100)
    with pytest.raises(InputError, match="60 rows of 3 features"):
        read(csv(colour=KIND, label=KIND))


def test_a_test_file_is_the_test_set_of_every_seed(read, write):
    train = csv(size=SIZE, label=KIND)
    dataset = read(train, test_path=write("LABEL;size\nc;0,5\n;1\na;100\n", "test.csv"))
    assert dataset.info.splitting == "fixed_test" and dataset.info.sizes == (48, 12, 2)
    assert dataset.x[60:, 0].tolist() == [0.5, 100] and labels(dataset)[60:] == ["c", "a"]
    assert dataset.split(0).test.tolist() == dataset.split(1).test.tolist() == [60, 61]
    assert dataset.split(0).val.tolist() != dataset.split(1).val.tolist()
    for path, message in [
        (write("size,label\n1,a\n2,z\n", "new.csv"), "line 3, column 'label': 'z' is not a class"),
        (write("size\n1\n", "bare.csv"), "(?s)lacks the target, label.*bpexp predict"),
        (write(train), "the training file itself"),
    ]:
        with pytest.raises(InputError, match=message):
            read(train, test_path=path)


def test_the_fingerprint_follows_the_content(read):
    tables = [(SIZE, KIND), (SIZE + 1e-9, KIND), (SIZE, KIND[::-1]), (SIZE, np.char.add(KIND, "x"))]
    assert len({read(csv(size=size, label=kind)).info.fingerprint for size, kind in tables}) == 4


def test_arrays_lists_and_tensors_give_one_data_set():
    x, y = np.stack([ROWS, SIZE], axis=1), ROWS % 3
    forms = [
        (x.tolist(), y.tolist()),
        (np.asfortranarray(x), y[:, None]),
        (torch.tensor(x, requires_grad=True), torch.tensor(y)),
        (x.reshape(60, 2, 1), np.eye(3)[y]),
        (x.astype(">f8"), pd.Series(y)),
    ]
    assert {from_arrays(*form).info.fingerprint for form in forms} == {from_arrays(x, y).info.fingerprint}
    np.testing.assert_array_equal(from_arrays(x, y).x, x)


def test_a_data_frame_is_read_like_a_file():
    frame = pd.DataFrame({"Id": ROWS, "size": SIZE, "floor": pd.Categorical(ROWS % 2), "lit": ROWS < 9})
    frame["rooms"] = pd.array([2, None] * 30, dtype="Int64")
    dataset = from_arrays(frame, pd.Series(KIND, name="kind", dtype="category"))
    assert dataset.info.features == ("size", "floor=0", "floor=1", "lit=false", "lit=true", "rooms")
    np.testing.assert_array_equal(dataset.x[1], [SIZE[1], 0, 1, 0, 1, np.nan])
    assert labels(dataset) == KIND.tolist()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (SIZE, KIND[:5], "60 rows, but y has 5"),
        ([[1, 2], [3]], [0, 1], "rectangular"),
        ([], [], "must have rows"),
        (np.where(ROWS == 4, np.inf, SIZE), KIND, r"x\[4, 0\] is inf"),
        (SIZE, np.where(ROWS == 4, np.inf, SIZE), "row 4 .*infinite"),
        (SIZE, np.full(60, np.nan), "no row"),
        (pd.DataFrame({"size": SIZE, "kind": KIND}), pd.Series(KIND, name="kind"), "like the target"),
        (pd.DataFrame({"size": SIZE}), pd.Series(KIND)[::-1], "different orders"),
    ],
)
def test_wrong_arrays_are_refused(x, y, message):
    with pytest.raises(InputError, match=message):
        from_arrays(x, y)


@pytest.mark.parametrize("form", ["${}", "{} €", "{}%", "{} mm", "{}kg", "{} m/s2", "{}°C"])
def test_numbers_with_one_unit_throughout_are_numbers(read, write, form):
    plain = read(csv(size=SIZE, label=KIND))
    content = csv(size=[form.format(size) for size in SIZE], label=KIND)
    info = read(content).info
    assert info.fingerprint == plain.info.fingerprint
    assert read(content.replace(",", ";").replace(".", ",")).info.fingerprint == info.fingerprint
    assert encode_new(info, pd.DataFrame({"size": [form.format(1.5), "2"]})).tolist() == [[1.5], [2]]
    with pytest.raises(InputError, match="'3 cm' is not a number"):
        encode_new(info, pd.DataFrame({"size": ["3 cm"]}))


def test_a_price_is_no_id_and_can_be_the_target(read):
    prices = [f"${30000 + 731 * row}" for row in ROWS]
    assert read(csv(income=prices, label=KIND)).x[:2].tolist() == [[30000], [30731]]
    assert read(csv(size=SIZE, price=prices)).y[:2].tolist() == [[30000], [30731]]
    assert read(csv(size=SIZE, label=["1 star", "2 star"] * 30)).info.classes == ("1 star", "2 star")


@pytest.mark.parametrize(
    "values", [["3G", "4G", "5G"], ["1 mm", "2 mm", "3 cm"], ["0", "1"] * 14 + ["2", "3+"]]
)
def test_names_that_hold_digits_are_categories(read, values):
    info = read(csv(kind=np.resize(values, 60), label=KIND)).info
    assert info.layout.categories == {"kind": sorted(set(values))}


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%y", "%d.%m.%Y", "%b %d, %Y", "%Y-%m-%dT%H:%M", None])
def test_dates_are_left_out(form):
    days = pd.date_range("2024-03-01", periods=20).repeat(3)
    frame = pd.DataFrame({"day": days.strftime(form) if form else days, "size": SIZE})
    info = from_arrays(frame, KIND, order="none").info
    assert info.features == ("size",) and any("day (dates)" in note for note in info.notes)


def test_times_of_day_with_points_are_no_dates(read):
    hours = [f"{row % 24:02}.00.00" for row in ROWS]
    assert len(read(csv(time=hours, load=SIZE)).info.features) == 24
    days = [f"{row % 28 + 1:02}.03.24" for row in ROWS]
    assert read(csv(day=days, size=SIZE, label=KIND), order="none").info.features == ("size",)


@pytest.mark.parametrize("settings", [{}, {"categorical": "smoker"}])
@pytest.mark.parametrize("marks", [["x", "x"], ["x", "X"], ["Yes", "yes"], ["✓", "✓"], ["1", "1"]])
def test_a_mark_or_nothing_is_yes_or_no(read, write, marks, settings):
    dataset = read(csv(smoker=[*marks, ""] * 20, size=SIZE, label=KIND), **settings)
    assert dataset.x[:, 0].tolist() == [1, 1, 0] * 20
    info = DatasetInfo.from_json(json.loads(json.dumps(dataset.info.to_json())))
    new = write(f"smoker,size\n,2\n{marks[1]},3\n", "new.csv")
    assert encode_new(info, new).tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!"])
def test_a_formulas_error_is_a_missing_cell(read, error):
    np.testing.assert_array_equal(read(csv(size=[error, *SIZE[1:]], label=KIND)).x[:, 0], [np.nan, *SIZE[1:]])


def test_the_last_column_is_among_many_candidates_and_unanswered_rows_go_to_predict(read, write):
    inputs = {f"kind{number}": np.roll(KIND, number) for number in range(20)}
    content = csv(**inputs, price=SIZE)
    with pytest.raises(InputError, match=r"Candidates: price \(regression\)"):
        read(content)
    for unanswered, target in [(csv(**inputs), None), (csv(**inputs, price=""), "price")]:
        with pytest.raises(InputError, match="bpexp predict"):
            read(content, target=target, test_path=write(unanswered, "test.csv"))
