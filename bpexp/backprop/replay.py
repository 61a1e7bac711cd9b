"""Run the same tensor ops again without the Python around them.

A step on a small network is a few dozen ops of a microsecond or two each, and its loops, calls and views
would cost as much again. Both wrappers take a function that always does the same ops on the same buffers,
each of which works in place or has a form with `out=`.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

Action = Callable[[], object]


def replayed(action: Action, device: torch.device) -> Action:
    if device.type == "cuda":
        return Graphed(action)
    return Taped(action) if device.type == "cpu" else action


class Taped:
    """Notes the ops of its second call, and from then on runs just those."""

    def __init__(self, action: Action) -> None:
        self.action, self.ops, self.recurs = action, list[Action](), False

    def __call__(self) -> None:
        if self.ops:
            for op in self.ops:
                op()
        elif self.recurs:
            with _Recorder(self.ops):
                self.action()
        else:
            self.recurs = True
            self.action()


class _Recorder(TorchFunctionMode):
    """Keeps the ops that write. Views and empty buffers are made once, and live on as their arguments."""

    def __init__(self, ops: list[Action]) -> None:
        self.ops = ops

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        result = func(*args, **kwargs)
        if "out" in kwargs or name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
            self.ops.append(partial(func, *args, **kwargs))
        elif isinstance(result, Tensor) and "empty" not in name and not _shares_memory(result, args[0]):
            # Later ops hold on to this very tensor, so a.sub(b) is replayed as torch.sub(a, b, out=result).
            self.ops.append(partial(getattr(torch, name), *args, **kwargs, out=result))
        return result


def _shares_memory(result: Tensor, source: object) -> bool:
    return isinstance(source, Tensor) and result.untyped_storage() is source.untyped_storage()


class Graphed:
    """On CUDA: runs its first call as usual, then replays a CUDA graph of it.

    An action that waits for the GPU, as a plug-in does that calls `.item()`, can't be captured, and keeps
    running as usual.
    """

    def __init__(self, action: Action) -> None:
        self.action = action
        self.graph: torch.cuda.CUDAGraph | None = None
        self.capturable: bool | None = None

    def __call__(self) -> None:
        if self.capturable is None:
            self.capturable = not _synchronizes(self.action)
        elif not self.capturable:
            self.action()
        else:
            self.graph = self.graph or _capture(self.action)
            self.graph.replay()


def _synchronizes(action: Action) -> bool:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            action()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(warning.message) for warning in caught)


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """The same one for every capture: cuBLAS keeps 32 MB for each stream that it has seen."""
    return torch.cuda.Stream(device)


def _capture(action: Action) -> torch.cuda.CUDAGraph:
    # Not `torch.cuda.graph`: it waits for the GPU and empties the allocator's cache every time.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(_side_stream(torch.cuda.current_device())):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            action()
        finally:
            graph.capture_end()
    return graph
