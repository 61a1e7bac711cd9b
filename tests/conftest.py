import os
from pathlib import Path

import pytest
import simulated_gpu
import torch

from bpexp.backprop.plugins import KINDS, PLUGINS
from bpexp.engine import capture

ROOT = Path(__file__).resolve().parents[1]


def pytest_configure(config):
    """The tests and the commands that they start share a cache of kernels, apart from the user's."""
    os.environ.setdefault("BPEXP_CACHE", str(ROOT / ".pytest_cache" / "kernels"))


def pytest_collection_modifyitems(items):
    """The native engine is for CPUs, so it has no tests on a GPU."""

    def is_native_on_gpu(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        return item.get_closest_marker("cuda") and given.get("engine") == "native"

    items[:] = [item for item in items if not is_native_on_gpu(item)]


@pytest.fixture
def simulated(monkeypatch):
    """Simulated GPUs for the test, its threads and its commands. They take the place of any real ones."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "gpu"), prepend=os.pathsep)
    monkeypatch.setattr(capture, "_side_stream", simulated_gpu.Stream)  # its cache may hold real streams
    with simulated_gpu.install() as machine:
        yield machine


@pytest.fixture(autouse=True)
def _gpu_for_cuda_tests(request):
    if request.node.get_closest_marker("cuda") and not torch.cuda.is_available():
        request.getfixturevalue("simulated")


@pytest.fixture(autouse=True)
def _forget_plugins():
    before = [
        (registry, dict(registry)) for registry in (PLUGINS, *(kind.registry for kind in KINDS.values()))
    ]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(params=["native", "torch"])
def engine(request, device):
    return request.param


@pytest.fixture
def sweep(tmp_path_factory):
    """`bpexp.sweep` into a new folder, quietly and without the report."""
    import bpexp

    def run(overrides, **options):
        out = tmp_path_factory.mktemp("study")
        return bpexp.sweep(
            f"out={out}", "report=false", "device=cpu", *overrides.split(), quiet=True, **options
        )

    return run


@pytest.fixture
def example_plugins():
    return ROOT / "examples" / "plugins.py"


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data files aren't beside the checkout")
    return folder
