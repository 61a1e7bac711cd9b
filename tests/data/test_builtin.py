import functools
import gzip
import hashlib
import http.server
import json
import struct
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from bpexp.data.info import DatasetInfo
from bpexp.data.load import load
from bpexp.data.options import DataOptions
from bpexp.data.readers import idx
from bpexp.errors import InputError


@pytest.mark.parametrize("name", ["iris", "digits"])
def test_embedded_sets_equal_scikit_learns(name):
    dataset, reference = load(DataOptions(name)), getattr(datasets, f"load_{name}")()
    np.testing.assert_array_equal(dataset.x, reference.data)
    assert [dataset.info.classes[index] for index in dataset.y] == list(
        reference.target_names[reference.target]
    )


@pytest.mark.parametrize("name", ["iris", "digits", "xor", "parity", "spirals"])
def test_arrays_suit_torch_and_the_card_survives_json(name):
    dataset = load(DataOptions(name))
    assert dataset.x.flags.c_contiguous and dataset.x.flags.writeable and dataset.y.dtype == np.int64
    assert dataset.x.shape[1] == len(dataset.info.features)
    assert DatasetInfo.from_json(json.loads(json.dumps(dataset.info.to_json()))) == dataset.info


@pytest.mark.parametrize(("options", "bits"), [(DataOptions("xor"), 2), (DataOptions("parity", bits=5), 5)])
def test_truth_tables_are_complete_and_use_every_row(options, bits):
    dataset = load(options)
    numbers = [int("".join(map(str, row.astype(int))), 2) for row in dataset.x]
    assert numbers == list(range(2**bits))
    assert dataset.y.tolist() == [number.bit_count() % 2 for number in numbers]
    split = dataset.split(3)
    assert split.train.tolist() == split.val.tolist() == split.test.tolist() == numbers
    assert "truth table" in dataset.info.notes[-1]


def test_mnist1d_equals_its_makers_output():
    from mnist1d.data import make_dataset

    theirs = make_dataset()
    dataset = load(DataOptions("mnist1d"))
    split = dataset.split(0)
    assert dataset.info.sizes == (3600, 400, 1000) and dataset.info.shape == (1, 40)
    for rows, suffix in [(np.r_[split.train, split.val], ""), (split.test, "_test")]:
        np.testing.assert_allclose(dataset.x[rows], theirs[f"x{suffix}"], rtol=1e-7, atol=1e-12)
        np.testing.assert_array_equal(dataset.y[rows], theirs[f"y{suffix}"])


def test_spirals_are_separable_but_not_by_a_line():
    dataset = load(DataOptions("spirals"))
    split, x, y = dataset.split(0), dataset.x, dataset.y

    def accuracy(model):
        return model.fit(x[split.train], y[split.train]).score(x[split.test], y[split.test])

    assert accuracy(KNeighborsClassifier(1)) > 0.95
    assert accuracy(LogisticRegression()) < 0.75


def test_built_in_sets_import_no_heavy_library():
    script = (
        "import sys; from bpexp.data.load import load, DataOptions; load(DataOptions()).split(0);"
        "print(*{'pandas', 'pyarrow', 'scipy', 'torch', 'chardet'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "irs"}, "Did you mean 'iris'"),
        ({"target": "species"}, "Add data=file"),
        ({"path": "table.csv"}, "Add data=file"),
        ({"name": "xor", "bits": 3}, "Add data=parity"),
        ({"name": "parity", "bits": 64}, "from 2 to 20"),
        ({"name": "file"}, "data.path"),
        ({"name": "file", "path": "a", "task": "regresion"}, "Did you mean 'regression'"),
        ({"name": "file", "path": "a", "delimiter": "::"}, "data.delimiter"),
        ({"name": "file", "path": "a", "decimal": "dot"}, "data.decimal"),
        ({"name": "file", "path": "a", "skip_rows": -1}, "0 or more"),
        ({"name": "file", "path": "a", "target": {"a": 1}}, "a name or a number"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        DataOptions(**settings)


@pytest.fixture
def images(tmp_path):
    """A folder of four small gzipped IDX files, and the pixels and labels in them."""
    pixels = np.random.default_rng(0).integers(0, 256, (16, 3, 2), dtype=np.uint8)
    labels = np.arange(16, dtype=np.uint8) % 2
    folder = tmp_path / "idx"
    folder.mkdir()
    for file, array in zip(idx.FILES, [pixels[:12], pixels[12:], labels[:12], labels[12:]], strict=True):
        header = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape)
        (folder / f"{file}.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return folder, pixels.reshape(16, 6), labels


@pytest.mark.parametrize("unpack", [False, True])
def test_idx_files_keep_their_order_and_test_set(images, unpack):
    folder, pixels, labels = images
    for packed in list(folder.iterdir()) if unpack else []:
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    dataset = load(DataOptions("mnist", str(folder)))
    np.testing.assert_array_equal(dataset.x, pixels, strict=True)
    np.testing.assert_array_equal(dataset.y, labels)
    split = dataset.split(7)
    assert (split.val.tolist(), split.test.tolist()) == ([10, 11], [12, 13, 14, 15])
    np.testing.assert_allclose((pixels - split.shift) * split.scale, pixels / 255)


@pytest.mark.parametrize("file", idx.FILES[:2])
@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed[:-20],
        lambda packed: packed[:-8] + bytes(4) + packed[-4:],
        lambda packed: gzip.compress(gzip.decompress(packed)[:-1]),
        lambda packed: gzip.compress(b"<html>Not found</html>"),
        lambda packed: b"",
    ],
    ids=["cut", "checksum", "short", "html", "empty"],
)
def test_a_damaged_idx_file_is_named(images, file, damage):
    path = images[0] / f"{file}.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=file):
        load(DataOptions("mnist", str(images[0])))


def test_a_missing_idx_file_is_named(tmp_path):
    with pytest.raises(InputError, match="no train-images-idx3-ubyte"):
        load(DataOptions("mnist", str(tmp_path)))


@pytest.fixture
def requests_served(images, tmp_path, monkeypatch):
    """Serve the small files from this machine in place of the mirror, into an empty cache."""
    served = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            served.append(self.path)

    handler = functools.partial(Handler, directory=images[0])
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        sums = tuple(hashlib.md5((images[0] / f"{file}.gz").read_bytes()).hexdigest() for file in idx.FILES)
        monkeypatch.setitem(idx.MIRRORS, "mnist", idx.Mirror(f"http://127.0.0.1:{server.server_port}/", sums))
        monkeypatch.setattr(idx, "user_cache_path", lambda project: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        server.shutdown()
        thread.join()


def test_files_are_downloaded_once(images, requests_served):
    for _ in range(2):
        np.testing.assert_array_equal(load(DataOptions("mnist")).x, images[1])
    assert len(requests_served) == 4


def test_a_download_with_the_wrong_checksum_is_refused_and_not_kept(images, requests_served, tmp_path):
    (images[0] / f"{idx.FILES[0]}.gz").write_bytes(b"something else")
    with pytest.raises(InputError, match=r"(?s)MD5.*data\.path"):
        load(DataOptions("mnist"))
    assert list((tmp_path / "cache" / "mnist").iterdir()) == []


def test_real_mnist(shared_data):
    dataset = load(DataOptions("mnist", str(shared_data / "mnist")))
    header = struct.pack(">4I", 2051, 60000, 28, 28)
    official = "6bbc9ace898e44ae57da46a324031adb"
    assert hashlib.md5(header + dataset.x[:60000].tobytes()).hexdigest() == official
    assert dataset.info.sizes == (50000, 10000, 10000) and not dataset.info.unbalanced
    assert dataset.y[:5].tolist() == [5, 0, 4, 1, 9] and dataset.y[60000:60005].tolist() == [7, 2, 1, 0, 4]


def test_debians_fashion_mnist():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("dataset-fashion-mnist is not installed")
    info = load(DataOptions("fashion_mnist", str(folder))).info
    assert info.class_counts == (7000,) * 10 and len(info.features) == 784
