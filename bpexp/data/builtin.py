"""The sets that have names: those that ship in the package, generated ones, and MNIST's kind."""

from pathlib import Path

import numpy as np

from bpexp.data.dataset import RawData, Target
from bpexp.data.info import Layout
from bpexp.data.readers.idx import read_images
from bpexp.data.sampling import Structure

_EMBEDDED = Path(__file__).parent / "embedded"


def iris() -> RawData:
    x, y = _embedded("iris")
    inputs = ("sepal length (cm)", "sepal width (cm)", "petal length (cm)", "petal width (cm)")
    target = Target(("species",), y, ("setosa", "versicolor", "virginica"))
    return RawData(x, target, Layout((*inputs, "species"), inputs))


def digits() -> RawData:
    x, y = _embedded("digits")
    target = Target(("label",), y, tuple(range(10)))
    return RawData(x, target, Layout.numbered("pixel", 64, "label"), white=16, axes=(1, 8, 8))


def mnist1d() -> RawData:
    """Greydanus and Kobak's 4,000 training signals, of which a tenth validate, and their 1,000 to test."""
    x, y = _embedded("mnist1d")
    target = Target(("label",), y, tuple(range(10)))
    structure = Structure(val_rows=400, test_rows=1000, official=True)
    return RawData(x, target, Layout.numbered("x", 40, "label"), structure, axes=(1, 40))


def images(name: str, folder: str | None) -> RawData:
    """MNIST or Fashion-MNIST. The last sixth of the training images validate, as is the custom."""
    pixels, labels, test_rows = read_images(name, folder)
    classes, y = np.unique(labels, return_inverse=True)
    target = Target(("label",), y, tuple(classes.tolist()))
    x = pixels.reshape(len(pixels), -1)
    # No label column: some CSV copies put it first and some last, and without a header they look alike.
    layout = Layout.numbered("pixel", x.shape[1])
    structure = Structure(val_rows=(len(x) - test_rows) // 6, test_rows=test_rows, official=True)
    return RawData(x, target, layout, structure, white=255, axes=(1, *pixels.shape[1:]))


def parity(name: str, bits: int) -> RawData:
    """Every pattern of `bits` bits; the class is 1 where an odd number are set. Two bits give XOR."""
    places = np.arange(bits)[::-1]
    x = ((np.arange(2**bits)[:, None] >> places) & 1).astype(np.float32)
    target = Target((name,), x.sum(axis=1) % 2, (0, 1))
    return RawData(x, target, Layout.numbered("bit", bits, name), Structure(truth_table=True))


def modular(modulus: int) -> RawData:
    """Every pair a, b of residues, each one-hot; the class is a + b modulo `modulus`."""
    a, b = np.divmod(np.arange(modulus**2), modulus)
    one_hot = np.eye(modulus, dtype=np.float32)
    residues = [str(residue) for residue in range(modulus)]
    target = Target(("sum",), (a + b) % modulus, tuple(range(modulus)))
    layout = Layout(("a", "b", "sum"), ("a", "b"), {"a": residues, "b": residues})
    return RawData(np.hstack([one_hot[a], one_hot[b]]), target, layout)


def spirals() -> RawData:
    """Two interleaved arms of 250 points and one and a half turns each, the same for every seed."""
    step = np.arange(250)
    along = np.sqrt(0.01 + 0.99 * step / step[-1])  # the root spaces the points evenly along the arm
    across = (step * (5**0.5 - 1) / 2) % 1 - 0.5  # golden-ratio steps scatter them without a generator
    radius = along + 0.1 * across
    angle = 3 * np.pi * along
    arm = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    arm = arm.round(6)  # the last bits of sin and cos, and with them the fingerprint, vary by platform
    target = Target(("arm",), np.repeat([0, 1], len(arm)), (0, 1))
    return RawData(np.concatenate([arm, -arm]), target, Layout(("x", "y", "arm"), ("x", "y")))


def _embedded(name: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(_EMBEDDED / f"{name}.npz", allow_pickle=False) as arrays:
        return arrays["x"], arrays["y"]
