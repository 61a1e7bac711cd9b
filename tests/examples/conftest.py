import importlib
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def example(monkeypatch, tmp_path):
    """Import an example by name, in an empty folder. Plug-ins are forgotten after each test, so it is too."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    names = []

    def load(name):
        names.append(name)
        return importlib.import_module(name)

    yield load
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def quick():
    """Overrides that leave out what no test here looks at."""
    return ("report=false", "device=cpu", "diagnostics_every=0", "histograms=false")
