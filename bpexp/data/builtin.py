"""The small sets that need no file of the user's: two that ship in the package, and generated ones."""

from pathlib import Path

import numpy as np

from bpexp.data.building import assemble
from bpexp.data.dataset import Dataset, Target
from bpexp.data.info import Layout
from bpexp.data.options import DataOptions

_EMBEDDED = Path(__file__).parent / "embedded"


def iris(options: DataOptions) -> Dataset:
    x, y = _embedded("iris")
    inputs = ("sepal length (cm)", "sepal width (cm)", "petal length (cm)", "petal width (cm)")
    target = Target(("species",), y, ("setosa", "versicolor", "virginica"))
    return assemble(options, x, target, Layout((*inputs, "species"), inputs))


def digits(options: DataOptions) -> Dataset:
    x, y = _embedded("digits")
    target = Target(("label",), y, tuple(range(10)))
    return assemble(options, x, target, numbered("pixel", 64, "label"), white=16, shape=(1, 8, 8))


def parity(options: DataOptions, bits: int) -> Dataset:
    """Every pattern of `bits` bits; the class is 1 where an odd number are set. Two bits give XOR."""
    x = (np.arange(2**bits)[:, None] >> np.arange(bits)[::-1] & 1).astype(np.float32)
    target = Target((options.name,), x.sum(axis=1) % 2, (0, 1))
    return assemble(options, x, target, numbered("bit", bits, options.name), splitting="all_rows")


def modular(options: DataOptions, modulus: int) -> Dataset:
    """Every pair a, b of residues, each one-hot; the class is a + b modulo `modulus`."""
    a, b = np.divmod(np.arange(modulus**2), modulus)
    one_hot, residues = np.eye(modulus, dtype=np.float32), list(map(str, range(modulus)))
    target = Target(("sum",), (a + b) % modulus, tuple(range(modulus)))
    layout = Layout(("a", "b", "sum"), ("a", "b"), {"a": residues, "b": residues})
    return assemble(options, np.hstack([one_hot[a], one_hot[b]]), target, layout)


def spirals(options: DataOptions) -> Dataset:
    """Two interleaved arms of 250 points and one and a half turns each, the same for every seed."""
    step = np.arange(250)
    along = np.sqrt(0.01 + 0.99 * step / step[-1])  # the root spaces the points evenly along the arm
    across = (step * (5**0.5 - 1) / 2) % 1 - 0.5  # golden-ratio steps scatter them without a generator
    radius, angle = along + 0.1 * across, 3 * np.pi * along
    arm = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    arm = arm.round(6)  # the last bits of sin and cos, and with them the fingerprint, vary by platform
    target = Target(("arm",), np.repeat([0, 1], len(arm)), (0, 1))
    return assemble(options, np.concatenate([arm, -arm]), target, Layout(("x", "y", "arm"), ("x", "y")))


def numbered(prefix: str, inputs: int, *targets: str) -> Layout:
    names = tuple(f"{prefix}{index}" for index in range(inputs))
    return Layout((*names, *targets), names, named=False)


def _embedded(name: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(_EMBEDDED / f"{name}.npz", allow_pickle=False) as arrays:
        return arrays["x"], arrays["y"]
