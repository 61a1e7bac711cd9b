import pytest
import torch

from bpexp.backprop.plugins import KINDS, PLUGINS


@pytest.fixture(autouse=True)
def isolated():
    """One thread, which these small tensors run fastest on, and no plug-in left behind."""
    threads = torch.get_num_threads()
    saved = [
        (registry, dict(registry)) for registry in (PLUGINS, *(kind.registry for kind in KINDS.values()))
    ]
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    for registry, entries in saved:
        registry.clear()
        registry.update(entries)
