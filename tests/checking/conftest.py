import pytest
import torch

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.losses import LOSSES
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.rules import RULES


@pytest.fixture(autouse=True)
def isolated():
    """One thread, which these small tensors run fastest on, and no plug-in left behind."""
    threads = torch.get_num_threads()
    saved = [(registry, dict(registry)) for registry in (ACTIVATIONS, LOSSES, OPTIMIZERS, RULES, PLUGINS)]
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    for registry, entries in saved:
        registry.clear()
        registry.update(entries)
