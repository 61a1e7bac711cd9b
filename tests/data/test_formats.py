"""One table in every format is one data set, and any other format is refused by name."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from bpexp.data.encode import encode_new
from bpexp.data.load import from_arrays, load
from bpexp.data.options import DataOptions
from bpexp.data.readers import packed
from bpexp.errors import InputError

X, Y = np.random.default_rng(0).uniform(-9, 9, (30, 2)).round(2), np.arange(30) % 3
FRAME = pd.DataFrame(X, columns=["length", "body mass"]).assign(colour=["red", "sky blue"] * 15, label=Y)
CSV = FRAME.to_csv(index=False).encode()
ROWS = FRAME.to_csv(index=False, header=False).replace("sky blue", "'sky blue'")
ARFF = (
    "% Birds\n@RELATION birds\n\n@attribute length numeric\n@attribute 'body mass' REAL\n"
    "@attribute colour {red, 'sky blue'}\n@attribute label {0,1,2}\n@data\n"
)


def saved(save, *arguments):
    file = io.BytesIO()
    save(file, *arguments)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


TABLES = {
    "a.csv.gz": gzip.compress(CSV),
    "a.CSV.BZ2": bz2.compress(CSV),
    "a.xz": lzma.compress(CSV),
    "a.zip": zipped({"birds/": "", "birds/a.csv": CSV, "__MACOSX/birds/._a.csv": "x", "README.txt": "x"}),
    "parquet.zip": zipped({"a.parquet": FRAME.to_parquet()}),
    "a.jsonl": FRAME.to_json(orient="records", lines=True),
    "a.ndjson.gz": gzip.compress(FRAME.to_json(orient="records", lines=True).encode("utf-16")),
    "a.arff": ARFF + ROWS + "%\n%\n",
    "double.arff": ARFF + ROWS.replace("'", '"'),
    "spaced.arff": ARFF + ROWS.replace(",", ", ").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_in_another_format_is_the_same_data(read, write, name):
    path = write(TABLES[name], name)
    dataset = load(DataOptions("file", path))
    assert dataset.info.fingerprint == read(CSV).info.fingerprint
    np.testing.assert_array_equal(encode_new(dataset.info, path), dataset.x)


def test_an_arff_files_nominal_numbers_are_categories_and_question_marks_are_missing(write):
    header = "@relation r\n@attribute size numeric\n@attribute floor {1,2}\n@attribute class {a,b}\n@data\n"
    dataset = load(DataOptions("file", write(header + "?,1,a\n2.5,?,b\n3.5,2,a\n" * 3, "a.arff")))
    np.testing.assert_array_equal(dataset.x[:3], [[np.nan, 1, 0], [2.5, np.nan, np.nan], [3.5, 0, 1]])


def test_one_matrix_is_a_table_without_a_header(read, write):
    plain = read(FRAME.drop(columns="colour").to_csv(index=False, header=False)).info
    for name, content in {
        "a.npy": saved(np.save, np.c_[X, Y]),
        "a.mat": saved(savemat, {"m": np.c_[X, Y]}),
    }.items():
        assert load(DataOptions("file", write(content, name))).info.fingerprint == plain.fingerprint
    np.testing.assert_array_equal(encode_new(plain, write(saved(np.save, X), "new.npy")), X)


def test_a_mat_file_of_inputs_and_a_target(write):
    path = write(saved(savemat, {"X": X, "y": Y}), "a.mat")
    assert load(DataOptions("file", path)).info.fingerprint == from_arrays(X, Y).info.fingerprint


REFUSED = {
    "a.json": (FRAME.to_json(), r"doesn't read \.json"),
    "a.pkl": (saved(FRAME.to_pickle), r"doesn't read \.pkl"),
    "a.tar.gz": (gzip.compress(CSV), r"doesn't read \.tar"),
    "lines.txt": (TABLES["a.jsonl"], "is JSON"),
    "sparse.txt": ("+1 1:0.7 2:0.1 3:4\n-1 2:0.5\n" * 9, "LIBSVM"),
    "ranked.dat": ("2 qid:1 7:1 19:0.25 # a note\n0 qid:1 3:1\n" * 9, "LIBSVM"),
    "nested.jsonl": ('{"size": {"w": 1.5, "h": 2}, "label": "a"}\n' * 9, "'size' holds nested"),
    "lists.parquet": (pd.DataFrame({"size": X.tolist(), "label": Y}).to_parquet(), "'size' holds nested"),
    "two.zip": (zipped({"a.csv": CSV, "b.csv": CSV}), r"2 files: a\.csv, b\.csv"),
    "cut.csv.gz": (gzip.compress(CSV)[:-20], "cannot read"),
    "objects.npy": (saved(np.save, X.astype(object)), "pickle"),
    "short.arff": (ARFF + "1,2\n", "line 9: 2 cells"),
    "sparse.arff": (ARFF + "{0 1, 3 2}\n", "sparse"),
    **{f"csv.{kind}": (CSV, f"csv.{kind}") for kind in ("zip", "gz", "xz", "jsonl", "arff", "npy", "mat")},
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_is_refused_with_the_cause(write, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        load(DataOptions("file", write(content, name)))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip"])
def test_a_packed_file_meets_the_limit_as_it_unpacks(write, monkeypatch, name):
    monkeypatch.setattr(packed, "MAX_FILE_BYTES", 100_000)
    large = CSV * 10_000
    content = zipped({"a.csv": large}) if name == "a.zip" else gzip.compress(large)[:-20]  # never reached
    assert len(content) < 100_000
    with pytest.raises(InputError, match="limit"):
        load(DataOptions("file", write(content, name)))


def test_a_long_file_keeps_its_order_and_its_line_numbers(read):
    content = "".join(f"{row}.5,{'0,' * 200}{row % 2}\n" for row in range(6000))
    np.testing.assert_array_equal(read(content, target=-1).x[:, 0], np.arange(6000) + 0.5)
    with pytest.raises(InputError, match="line 5991, column 'column_0': 'oops'"):
        read(content.replace("\n5990.5", "\noops"), target=-1)
