"""Imports run one way."""

import ast
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# From the bottom up. A package may import those of an earlier line, and never one of its own line.
ORDER = [
    "errors limits spreadsheet streams __version__",
    "settings",
    "backprop engine data",
    "config layers",
    "training",
    "checking study",
    "analysis",
    "board sweeps",
    "results",
    "api",
    "cli sklearn",
    "__init__ __main__",
]
LEVEL = {package: level for level, line in enumerate(ORDER) for package in line.split()}


def nodes(path):
    return ast.walk(ast.parse(path.read_text("utf-8")))


def imports(path):
    """Dotted names, also of the imports inside functions."""
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


SOURCES = sorted((ROOT / "bpexp").rglob("*.py"))


def package_of(path):
    return path.relative_to(ROOT / "bpexp").parts[0].removesuffix(".py")


def used_by(package):
    """bpexp's other packages, and libraries outside the standard one."""
    names = [name.split(".") for path in SOURCES if package_of(path) == package for name in imports(path)]
    return {
        ".".join(name[:2]) if name[0] == "bpexp" else name[0]
        for name in names
        if name[0] not in sys.stdlib_module_names
    } - {f"bpexp.{package}"}


@pytest.mark.parametrize("package", sorted(set(map(package_of, SOURCES))))
def test_a_package_imports_only_those_below_it(package):
    own = [name.removeprefix("bpexp.") for name in used_by(package) if name.partition(".")[0] == "bpexp"]
    assert [name for name in own if LEVEL.get(name, len(ORDER)) >= LEVEL[package]] == []


def test_the_equations_need_only_torch_and_numpy():
    assert used_by("backprop") <= {"torch", "numpy", "bpexp.errors", "bpexp.limits", "bpexp.settings"}


def test_the_engine_knows_no_part():
    assert {name for name in used_by("engine") if name.startswith("bpexp")} <= {"bpexp.errors"}


@pytest.mark.parametrize(
    "file", ["checking/reference.py", "checking/rounding.py", "training/torch_reference.py"]
)
def test_the_reference_never_calls_the_hand_written_passes(file):
    attributes = {
        ast.unparse(node) for node in nodes(ROOT / "bpexp" / file) if isinstance(node, ast.Attribute)
    }
    by_hand = (
        ".backward .sigma .send_back .windows model.layers model.flat_layers model.loss model.output_units"
    )
    assert not [name for name in attributes if name.endswith(tuple(by_hand.split()))]
    assert not [name for name in attributes if name.startswith("passes.") and name[7].islower()]
