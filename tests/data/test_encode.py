import json

import numpy as np
import pandas as pd
import pytest

from bpexp.data.encode import encode_new
from bpexp.data.info import DatasetInfo
from bpexp.data.load import from_arrays, load
from bpexp.data.options import DataOptions
from bpexp.errors import InputError

TRAINING = "id,kind,Body Mass,colour,size\n" + "".join(
    f"{row},{'ab'[row % 2]},{row}.5,{['red', 'blue', 'blue'][row % 3]},{row % 4}\n" for row in range(12)
)
EXPECTED = [[1.5, 0, 1, 2], [np.nan, 1, 0, 3]]  # Body Mass, colour=blue, colour=red, size


@pytest.fixture
def info(read):
    return DatasetInfo.from_json(
        json.loads(json.dumps(read(TRAINING, target="kind", missing=-9).info.to_json()))
    )


@pytest.mark.parametrize(
    "content",
    [
        "id,kind,Body Mass,colour,size\n1,a,1.5,red,2\n2,,NA,blue,3\n",
        "SIZE,remark,body_mass,Colour\n2,new,1.5,RED\n\n3,old,-9,blue\n,,,\n",
        "size;Body Mass;colour\n2;1,5;red\n3;;blue\n",
        "1,a,1.5,red,2\n2,b,,blue,3\n",
        "1,1.5,red,2\n2,,blue,3\n",
        "1.5,red,2\n?,blue,3\n",
    ],
)
def test_columns_are_found_by_name_or_position(info, write, content):
    np.testing.assert_array_equal(encode_new(info, write(content, "new.csv")), EXPECTED)


def test_frames_and_lists(info):
    frame = pd.DataFrame({"size": [2, 3], "colour": ["red", "blue"], "body mass": [1.5, None]})
    np.testing.assert_array_equal(encode_new(info, frame), EXPECTED)
    np.testing.assert_array_equal(encode_new(info, [[1.5, "red", 2], [np.nan, "blue", 3]]), EXPECTED)
    np.testing.assert_array_equal(encode_new(info, [1.5, "red", 2]), EXPECTED[:1])


def test_every_row_comes_back_and_an_unseen_category_is_reported(info, write, caplog):
    x = encode_new(info, write("Body Mass,colour,size\n,,\n1,green,2\n"))
    np.testing.assert_array_equal(x, [[np.nan] * 4, [1, 0, 0, 2]])
    assert "'green'" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,kind,colour,size\n1,a,red,2\n", "lacks 1 column that training used: Body Mass"),
        ("a,b,c\n1.5,red,2\n", "lacks 3 columns"),
        ("1.5,2\n", "in this order: Body Mass, colour, size"),
        ("Body Mass,colour,size\nheavy,red,2\n", "line 2, column 'Body Mass': 'heavy' is not a number"),
        ("Body Mass,colour,size\ninf,red,2\n", "infinite"),
        ("Body Mass,colour,size\n", "no rows"),
    ],
)
def test_new_rows_that_do_not_fit_are_refused(info, write, content, message):
    with pytest.raises(InputError, match=message):
        encode_new(info, write(content, "new.csv"))


@pytest.mark.parametrize(
    "header",
    [
        "petal_width,petal_length,sepal_width,sepal_length",
        "Petal.Width,Petal.Length,Sepal.Width,Sepal.Length",
        "PetalWidthCm,PetalLengthCm,SepalWidthCm,SepalLengthCm",
    ],
)
def test_iris_columns_go_by_their_usual_names(write, header):
    assert encode_new(load(DataOptions("iris")).info, write(f"{header}\n4,3,2,1\n")).tolist() == [
        [1, 2, 3, 4]
    ]


def test_built_in_sets_by_position(write):
    iris, xor, digits = (load(DataOptions(name)) for name in ("iris", "xor", "digits"))
    assert encode_new(iris.info, write("1,2,3,4\n5,3,1,2\n")).tolist() == [[1, 2, 3, 4], [5, 3, 1, 2]]
    assert encode_new(iris.info, write("1,2,3,4,setosa")).tolist() == [[1, 2, 3, 4]]
    assert encode_new(xor.info, write("a,b\n0,1\n")).tolist() == [[0, 1]]
    np.testing.assert_array_equal(encode_new(digits.info, digits.x[:5].reshape(5, 8, 8)), digits.x[:5])


def test_a_first_row_of_known_words_is_not_a_header(read, write):
    info = read("red,big,yes\nblue,small,no\n" * 4, target=2).info
    assert encode_new(info, write("red,big\nblue,small\n")).tolist() == [[0, 1, 1, 0], [1, 0, 0, 1]]


def test_one_column_does_not_stand_in_for_two():
    info = from_arrays(pd.DataFrame({"a": [0.5, 2.5] * 3, "A": [1.5, 0.5] * 3}), [0, 1] * 3).info
    assert encode_new(info, pd.DataFrame({"A": [2], "a": [1]})).tolist() == [[1, 2]]
    with pytest.raises(InputError, match="training used: A"):
        encode_new(info, pd.DataFrame({"a": [1]}))
