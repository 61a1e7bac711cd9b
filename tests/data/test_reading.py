"""One table, saved in many ways, must give the same numbers or name what is wrong."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bpexp.data.encode import encode_new
from bpexp.data.load import load
from bpexp.data.options import DataOptions
from bpexp.data.readers import packed
from bpexp.errors import InputError

X = np.random.default_rng(0).uniform(-9, 9, (30, 3)).round(2)
LABELS = ["cat", "dog", "猫"] * 10
FRAME = pd.DataFrame(X, columns=["length", "width", "mass"]).assign(kind=LABELS)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CSV.split("\n", 1)


def assert_is_the_table(dataset):
    np.testing.assert_array_equal(dataset.x, X)
    assert [dataset.info.classes[index] for index in dataset.y] == LABELS


def with_line(number, line):
    lines = CSV.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]]) + "\n"


WITH_HEADER = {
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last newline": CSV.strip(),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "pipes": CSV.replace(",", "|"),
    "runs of spaces": FRAME.to_string(index=False),
    "runs of tabs": CSV.replace(",-", ",,-").replace(",", "\t"),
    "spaces": CSV.replace(",", " , "),
    "spaces before quotes": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "capitals": CSV.replace(HEADER, HEADER.upper()),
    "title": "Animals, 2024\n\n" + CSV,
    "padded title": "Animals,,,\n,,,\nExported,2024-01-02,,\n" + CSV,
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "empty lines": with_line(5, "\n   \n,,,") + ",,,\n,,,\n\n",
    "delimiter after every line": CSV.replace("\n", ",\n"),
    "delimiter after the header": f"{HEADER},\n{BODY}",
    "delimiter after the rows": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "pandas index": FRAME.to_csv(),
    "R row names": FRAME.to_csv(sep=" ", index_label=False),
    "savetxt": "# " + CSV.replace(",", " "),
    "totals": CSV + "1,2,3,Total\n",
    "nul": CSV.replace("dog", "dog\0", 1),
}


@pytest.mark.parametrize("form", WITH_HEADER)
def test_the_way_a_file_is_saved_changes_nothing(read, form):
    dataset = read(WITH_HEADER[form])
    assert_is_the_table(dataset)
    assert dataset.info.fingerprint == read(CSV, target="kind").info.fingerprint


@pytest.mark.parametrize(
    "content",
    [BODY, "Animals\n" + BODY, BODY.replace(",", ";").replace(".", ","), "0,1,2,3\n" + BODY],
    ids=["bare", "title", "decimal commas", "numbered by pandas"],
)
def test_files_without_names(read, content):
    assert_is_the_table(read(content))


def test_a_table_of_words_may_or_may_not_have_a_header(read):
    body = "red,big,yes\nblue,small,no\nred,small,no\n" * 4
    assert len(read(body, target=2).x) == len(read("colour,size,buy\n" + body, target=2).x) == 12


@pytest.mark.parametrize("names", [(900.5, 902.4, 904.3), (1100, 950, 4000), (400.5, 380.25)])
@pytest.mark.parametrize("target", [LABELS, X[:, 0] ** 2], ids=["classes", "values"])
def test_a_header_of_mostly_numbers(read, names, target):
    dataset = read(pd.DataFrame(X[:, : len(names)], columns=names).assign(kind=target).to_csv(index=False))
    assert dataset.info.features == tuple(map(str, names)) and len(dataset.x) == 30


def test_a_header_of_rising_numbers_within_the_range_of_the_data(read):
    x = np.random.default_rng(0).uniform(0, 9, (30, 6)).round(2)
    frame = pd.DataFrame(x, columns=[0.5, 1.5, 2.25, 3, 4.5, 8]).assign(kind=LABELS)
    np.testing.assert_array_equal(read(frame.to_csv(index=False)).x, x)


@pytest.mark.parametrize("first", ["1.5,-2.5,3.5,rare", "1.5,2.5,3.5,rare", "900,-800,700,cat"])
def test_a_first_row_that_is_merely_unusual_is_data(read, first):
    assert len(read(f"{first}\n{BODY}", target=3).x) == 31


def test_a_sparse_first_row_is_not_a_title(read):
    assert len(read("1.5,,,cat\n" + BODY, target=3).x) == 31


def test_a_tsv_keeps_its_empty_cells_and_spaces(read):
    dataset = read("a\tb\tcity\n" + "1.5\t\tNew York\n\t2.5\tSan Jose\n" * 4, target="city")
    np.testing.assert_array_equal(dataset.x[:2], [[1.5, np.nan], [np.nan, 2.5]])
    assert dataset.info.classes == ("New York", "San Jose")


@pytest.mark.parametrize("delimiter", [", ", "  \t"])
def test_spaces_around_quoted_cells_go_and_those_inside_stay(read, delimiter):
    rows = [["1.5", '"a,  ""b"""'], ["2.5", '"c\nd"']] * 4
    dataset = read("".join(f" {delimiter.join(row)}\n" for row in rows), target=1)
    assert dataset.info.classes == ('a,  "b"', "c\nd")


def test_gbk_is_recognised_and_remembered_for_a_few_new_rows(read, write):
    body = "青绿,0.5,好瓜\n乌黑,0.7,坏瓜\n浅白,0.2,好瓜\n" * 4
    info = read(f"颜色,密度,结果\n{body}".encode("gbk"), target="结果").info
    assert info.classes == ("坏瓜", "好瓜")
    for encoding in ("gbk", "utf-8"):
        assert encode_new(info, write("乌黑,0.1\n".encode(encoding))).tolist() == [[1, 0, 0, 0.1]]


def test_settings_override_what_is_inferred(read):
    content = ("a,b,c,d\n1,2,3,4\n400.5:410:7:kind\n" + BODY.replace(",", ":")).encode("big5", "replace")
    dataset = read(content.replace(b"?", b"x"), skip_rows=2, delimiter=":", header=True, encoding="big5")
    np.testing.assert_array_equal(dataset.x, X)
    assert dataset.info.features == ("400.5", "410", "7")
    assert len(read("up,in\n" + "down,out\nleft,off\n" * 4, header=False, target=1).x) == 9


def test_thousands_are_never_guessed(read):
    content = "price;label\n" + "1,234;a\n2,500;b\n" * 3
    with pytest.raises(InputError, match=r"(?s)line 2.*'1,234'.*data\.decimal"):
        read(content)
    assert read(content, decimal="point").x[0, 0] == 1234
    assert read(content, decimal="comma").x[0, 0] == 1.234
    assert read(content.replace("2,500", "2.500,5"), decimal="comma").x[1, 0] == 2500.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n,,\n", "is empty"),
        (HEADER, "no rows"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
        (with_line(7, "1,oops,2,cat"), "line 7, column 'width': 'oops' is not a number"),
        ("Title\n\n" + with_line(3, '\n1,2,3,"c\nat"\n1,oops,2,cat'), "line 8, column 'width'"),
        (with_line(4, "1,2,-inf,cat"), "line 4, column 'mass': '-inf' is infinite"),
        (with_line(4, "1,2,1e999,cat"), "line 4, column 'mass'"),
        (with_line(4, '1,"2,5",3,cat'), "line 4, column 'width': '2,5'"),
        (with_line(9, HEADER), "line 9, column 'length'"),
        (with_line(9, "1,2,cat"), "line 9: 3 cells where most rows have 4"),
        (with_line(9, "1,2,3,4,cat"), "line 9: 5 cells"),
        ("1.5,2,3\n" + BODY, "line 1: 3 cells"),
        (with_line(9, '1,2,3,"cat'), "line 9: a quote"),
        (with_line(9, '1, 2, 3, "cat'), "line 9: a quote"),
        (with_line(31, '1,2,3,"cat').strip(), "line 31: a quote"),
        (CSV.replace("width", "mass"), "several columns named mass"),
    ],
    ids=lambda value: value if len(value) < 60 and isinstance(value, str) else "",
)
def test_a_faulty_file_is_refused_with_the_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "klingon"])
def test_a_wrong_encoding_is_refused(read, encoding):
    with pytest.raises(InputError, match=r"data\.encoding"):
        read(CSV.replace("猫", "狗").encode("gbk"), encoding=encoding)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.npz"])
def test_a_file_that_is_not_what_its_name_says(write, name):
    with pytest.raises(InputError, match=name):
        load(DataOptions("file", write(CSV, name)))


def test_paths_that_cannot_be_read(tmp_path, write, monkeypatch):
    monkeypatch.setattr(packed, "MAX_FILE_BYTES", 100)
    for path, message in [(tmp_path / "no.csv", "no such file"), (tmp_path, "folder"), (write(CSV), "limit")]:
        with pytest.raises(InputError, match=message):
            load(DataOptions("file", str(path)))


def test_a_workbook(tmp_path):
    path = str(tmp_path / "my 数据 (1).XLSX")
    with Path(path).open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        FRAME.to_excel(book, sheet_name="good", index=False, startrow=3, startcol=2)
        book.sheets["good"]["C1"] = "Animals"
        FRAME.to_excel(book, sheet_name="bad", index=False)
        book.sheets["bad"]["B6"] = "oops"
    assert_is_the_table(load(DataOptions("file", path, target=3)))
    for settings, message in [
        ({"sheet": "bad"}, "row 6, column 'width'"),
        ({"sheet": 1}, "row 6, column 'width'"),
        ({"sheet": "god"}, "Did you mean 'good'"),
        ({"target": "price"}, "Read sheet 'good', of good, bad"),
        ({"delimiter": "tab"}, "means nothing"),
    ]:
        with pytest.raises(InputError, match=message):
            load(DataOptions("file", path, **settings))


def test_parquet_leaves_out_the_pandas_index(tmp_path):
    frame = FRAME.astype({"kind": "category"}).assign(tags=[[row] for row in range(30)])
    frame.set_axis(np.arange(30)[::-1] ** 2).to_parquet(tmp_path / "a.parquet")
    assert_is_the_table(load(DataOptions("file", str(tmp_path / "a.parquet"), target="kind", drop="tags")))


def test_npz(tmp_path):
    path = str(tmp_path / "a.npz")
    np.savez(path, X=X, y=LABELS)
    dataset = load(DataOptions("file", path))
    assert_is_the_table(dataset)
    np.testing.assert_array_equal(encode_new(dataset.info, path), X)
    np.savez(path, x_train=X[:24], y_train=LABELS[:24], x_test=X[24:], y_test=LABELS[24:])
    assert load(DataOptions("file", path)).split(0).test.tolist() == list(range(24, 30))
    np.savez(path, x=X, kind=LABELS)
    assert_is_the_table(load(DataOptions("file", path, target="kind")))
    with pytest.raises(InputError, match=r"data\.target.*kind"):
        load(DataOptions("file", path))


def test_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=np.array(LABELS, dtype=object))
    with pytest.raises(InputError, match="pickle"):
        load(DataOptions("file", str(tmp_path / "a.npz")))


@pytest.mark.parametrize(
    ("name", "target", "rows", "features", "classes"),
    [
        ("iris.data", None, 150, 4, 3),
        ("iris_kaggle.csv", None, 150, 4, 3),
        ("iris_R_writecsv.csv", None, 150, 4, 3),
        ("iris.xlsx", None, 150, 4, 3),
        ("wine.data", 0, 178, 13, 3),
        ("winequality-red.csv", None, 1599, 11, 6),
        ("breast-cancer-wisconsin.data", None, 699, 9, 2),
        ("penguins.csv", "species", 344, 10, 3),
        ("seeds_dataset.txt", None, 210, 7, 3),
        ("abalone.csv", -1, 4177, 10, 0),
        ("auto-mpg.data", 0, 398, 7, 0),
        ("concrete.csv", None, 1030, 8, 0),
        ("titanic.csv", "Survived", 891, 10, 2),
        ("watermelon_3_gbk.csv", None, 17, 19, 2),
    ],
)
def test_real_files(shared_data, name, target, rows, features, classes):
    path = str(shared_data / "tables" / name)
    dataset = load(DataOptions("file", path, target))
    assert (*dataset.x.shape, len(dataset.info.classes)) == (rows, features, classes)
    np.testing.assert_array_equal(encode_new(dataset.info, path), dataset.x)
    if target is not None:
        with pytest.raises(InputError, match="Candidates"):
            load(DataOptions("file", path))
