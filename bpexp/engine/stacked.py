"""The torch engine: a graph as torch ops on all runs at once. It serves CUDA, and what can't be traced."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial

import torch
from torch import Tensor

from bpexp.engine.capture import Captured
from bpexp.engine.interpreter import Interpreter
from bpexp.engine.loops import Call, Loop, Operands, steps
from bpexp.engine.threads import Threads, denormals_flushed
from bpexp.engine.tracing import Function, Untraceable

_BLOCK = 16  # steps in one CUDA graph: enough to spread the cost of a launch, few enough to capture quickly
_BLOCK_VALUES = {"cpu": 1 << 20, "cuda": 1 << 28}  # in one tensor, over a block's steps

Scan = Callable[[Operands, Operands, int], Mapping[str, Tensor]]
"""Takes some steps: (inputs [runs, height, width], xs [runs, steps, height, width], steps) -> new values."""


class Stacked:
    def __init__(self, threads: Threads | None = None, traces: bool = True) -> None:
        """Pass `traces=False` to have every function called directly, as an untraceable one is."""
        self.threads = threads or Threads(1)
        self.traces = traces

    def hold(self, values: Tensor) -> Tensor:
        return values.clone(memory_format=torch.contiguous_format)

    def run(self, calls: Sequence[Call], runs: int, epochs: int = 1) -> None:
        # Threads that torch started meanwhile would go on flushing denormals for the caller.
        with denormals_flushed() if torch.get_num_threads() == 1 else nullcontext():
            for epoch in range(epochs):
                for loop, varying in calls:
                    self._run_epoch(loop, varying, runs, epoch)

    def _run_epoch(self, loop: Loop, varying: Operands, runs: int, epoch: int) -> None:
        if Stacked not in loop.prepared:
            loop.prepared[Stacked] = self._prepare(loop, varying, runs)
        block = loop.prepared[Stacked]
        this_epoch = {name: tensor[:, epoch % tensor.shape[1]] for name, tensor in varying.items()}
        count = steps(varying)
        for start in range(0, count, block.size):
            self.threads.require_open()
            block.run(this_epoch, start, min(block.size, count - start))

    def _prepare(self, loop: Loop, varying: Operands, runs: int) -> "_Block":
        tensors = {**loop.held, **varying}
        device = next(iter(tensors.values())).device
        graph = None
        if self.traces:
            with suppress(Untraceable):
                graph = loop.trace(varying)
        if graph is None:
            return _Block(partial(_scan_by_calling, loop.function, runs), loop.held, _BLOCK, device)
        groups = min((len(tensor) for tensor in tensors.values() if len(tensor) > 1), default=runs)
        xs = [name for name, tensor in varying.items() if tensor.ndim == 5]
        interpreter = Interpreter(graph, xs, runs, groups, device)
        size = min(max(_BLOCK_VALUES[device.type] // interpreter.values_a_step, 1), _BLOCK)
        return _Block(interpreter, loop.held, size, device)


def _scan_by_calling(function: Function, runs: int, inputs: Operands, xs: Operands, count: int) -> Operands:
    """Call the function once for each step. What a group of runs shares is repeated for each of them."""

    def for_each_run(tensor: Tensor) -> Tensor:
        if len(tensor) in (1, runs):
            return tensor
        return tensor.repeat_interleave(runs // len(tensor), 0)

    carry: dict[str, Tensor] = {}
    written: dict[str, Tensor] = {}
    for step in range(count):
        batch = {name: tensor[:, step % tensor.shape[1]] for name, tensor in xs.items()}
        given = {name: for_each_run(tensor) for name, tensor in {**inputs, **carry, **batch}.items()}
        for name, value in function(given).items():
            if name in batch:
                batch[name].copy_(value)
                written[name] = xs[name]
            else:
                carry[name] = value.to(inputs[name].dtype).expand_as(inputs[name])
    return carry | written


class _Block:
    """Takes up to `size` steps. On a GPU it copies their operands to static buffers, for a CUDA graph."""

    def __init__(self, scan: Scan, held: Operands, size: int, device: torch.device) -> None:
        self.scan = scan
        self.held = held
        self.size = size
        self.device = device
        self._graphs: dict[tuple, tuple[Captured, dict[str, Tensor]]] = {}
        """A graph and its buffers for each number of steps and each set of shapes."""
        self._written: set[str] = set()

    def run(self, epoch: Operands, start: int, count: int) -> None:
        """Take `count` steps from `start` on, given the operands of a whole epoch."""
        operands = dict(epoch)
        for name, tensor in epoch.items():
            if tensor.ndim == 4 and tensor.shape[1] > 1:
                operands[name] = tensor[:, start : start + count]
        if self.device.type == "cuda":
            self._replay(operands, count)
        else:
            _scan_in_place(self.scan, self.held, operands, count, self._written)

    def _replay(self, operands: Operands, count: int) -> None:
        key = count, frozenset((name, tensor.shape) for name, tensor in operands.items())
        if key not in self._graphs:
            buffers = {name: tensor.clone() for name, tensor in operands.items()}
            action = partial(_scan_in_place, self.scan, self.held, buffers, count, self._written)
            self._graphs[key] = Captured(action, self.device), buffers
        graph, buffers = self._graphs[key]
        _copy(operands, buffers)
        graph()
        _copy({name: buffers[name] for name in self._written & buffers.keys()}, operands)


def _scan_in_place(scan: Scan, held: Operands, varying: Operands, count: int, written: set[str]) -> None:
    """Take the steps, store the new values in their operands, and add their names to `written`."""
    inputs = dict(held)
    xs = {}
    for name, tensor in varying.items():
        if tensor.ndim == 4:
            xs[name] = tensor
        else:
            inputs[name] = tensor
    operands = inputs | xs
    storages = {tensor.untyped_storage() for tensor in operands.values()}
    new_values = {}
    for name, value in scan(inputs, xs, count).items():
        written.add(name)
        if value is operands[name]:
            continue
        if value.untyped_storage() in storages:  # it is another operand, which may be overwritten first
            value = value.clone()
        new_values[name] = value
    _copy(new_values, operands)


def _copy(sources: Operands, targets: Operands) -> None:
    for name, source in sources.items():
        targets[name].copy_(source)
