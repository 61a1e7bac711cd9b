"""CUDA graphs: a fixed sequence of kernels, launched as one."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

Action = Callable[[], object]


class Captured:
    """An action that runs as usual in its first call, and from then on as a CUDA graph.

    An action that waits for the GPU, as a plug-in does that calls `.item()`, can't be captured, and keeps
    running as usual.
    """

    def __init__(self, action: Action, device: torch.device) -> None:
        self.action = action
        self.device = device
        self.capturable: bool | None = None
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        with torch.cuda.device(self.device):  # a graph holds the kernels of the current device alone
            if self.capturable is None:
                self.capturable = not _synchronizes(self.action)
            elif not self.capturable:
                self.action()
            else:
                self.graph = self.graph or _capture(self.action)
                self.graph.replay()


def _synchronizes(action: Action) -> bool:
    """Run the action, and tell whether it waited for the GPU."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            action()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(warning.message) for warning in caught)


def _capture(action: Action) -> torch.cuda.CUDAGraph:
    # Each graph has a pool of its own. The pools of dead graphs stay in the allocator's cache, which it
    # can't give back during a capture (pytorch#159594).
    torch.cuda.empty_cache()
    graph = torch.cuda.CUDAGraph()
    with _no_garbage_collection(), torch.cuda.stream(_side_stream(torch.cuda.current_device())):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            action()
        finally:
            graph.capture_end()
    return graph


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """Return the same stream for every capture, since cuBLAS keeps 32 MB for each that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A graph that the collector destroys during another's capture ruins that capture (pytorch#161037)."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
