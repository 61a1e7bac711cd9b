"""The engine's modules import each other in one direction."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import bpexp.engine


def imported_by(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names.add(node.module)
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def test_there_is_no_circle_of_imports():
    folder = Path(bpexp.engine.__file__).parent
    imports = {}
    for path in folder.rglob("*.py"):
        module = ".".join(["bpexp.engine", *path.relative_to(folder).with_suffix("").parts])
        imports[module] = imported_by(path)
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("bpexp.engine.graph") < order.index("bpexp.engine.choice")
