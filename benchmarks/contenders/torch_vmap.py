"""`torch.func`: one network's gradient, mapped over settings and then over seeds. It logs nothing."""

from collections.abc import Callable

import numpy as np
import torch
import torch._dynamo  # torch.func imports it on first use, which would be on the clock
from torch import Tensor
from torch.func import grad, vmap
from torch.nn.functional import softplus

from benchmarks.inputs import Grid, gather, make_grid, stacked_weights
from benchmarks.job import Job, Timing, stopwatch
from benchmarks.results import Result, unstack, write_results
from benchmarks.torch_device import peak_gpu_bytes, start_peer
from bpexp.data.load import load

Layers = list[tuple[Tensor, Tensor]]  # W [out, in] and b [out, 1], behind [seeds, settings] when stacked
Step = Callable[[Tensor, Tensor], None]  # (rows, shares): one update of every run, in place
Compiler = Callable[[Step, Grid], Step]


def measure(job: Job, compiler: Compiler = lambda step, grid: step) -> Timing:
    workload = job.workload
    start_peer(job.device)
    clock = stopwatch()
    dataset = load(job.data)
    seeds = range(workload.seeds)
    grid = Grid(*(torch.as_tensor(array, device=job.device) for array in make_grid(workload, dataset, seeds)))
    results: list[Result] = []
    for depth in workload.depths:
        scores = _train(grid, stacked_weights(workload, dataset.info, depth), compiler)
        results += unstack(workload, depth, seeds, scores)
    write_results(job.out, results)
    return Timing(clock(), gpu_bytes=peak_gpu_bytes(job.device))


def _forward(layers: Layers, x: Tensor) -> Tensor:
    """Return the last z as [outputs, rows], the layout in which products with few outputs are fastest."""
    (weight, bias), *rest = layers
    z = weight @ x.T + bias
    for weight, bias in rest:
        z = weight @ z.sigmoid() + bias
    return z


def _row_losses(z: Tensor, y: Tensor, cross_entropy: Tensor) -> Tensor:
    return torch.where(cross_entropy, softplus(z) - y.T * z, 0.5 * (z.sigmoid() - y.T).square()).sum(0)


def _loss(layers: Layers, cross_entropy: Tensor, x: Tensor, y: Tensor, shares: Tensor) -> Tensor:
    return (_row_losses(_forward(layers, x), y, cross_entropy) * shares).sum()


def _score(layers: Layers, cross_entropy: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    z = _forward(layers, x)
    return _row_losses(z, y, cross_entropy).mean(), (z.max(0).indices == y.argmax(1)).float().mean()


_gradients = vmap(vmap(grad(_loss), (0, 0, None, None, None)), (0, None, 0, 0, None))
_scores = vmap(vmap(_score, (0, 0, None, None)), (0, None, 0, 0))


def _train(grid: Grid, weights: list[np.ndarray], compiler: Compiler) -> np.ndarray:
    tiled = [torch.as_tensor(w, device=grid.x.device).repeat(1, len(grid.rates), 1, 1) for w in weights]
    layers = [(weight, weight.new_zeros(*weight.shape[:-1], 1)) for weight in tiled]
    rates = grid.rates[:, None, None]

    def descend(rows: Tensor, shares: Tensor) -> None:
        gradients = _gradients(layers, grid.cross_entropy, *gather(grid, rows), shares)
        for (weight, bias), (weight_gradient, bias_gradient) in zip(layers, gradients, strict=True):
            weight.addcmul_(weight_gradient, rates, value=-1)
            bias.addcmul_(bias_gradient, rates, value=-1)

    step = compiler(descend, grid)
    val = gather(grid, grid.val)
    for batches in grid.batches:
        for rows, shares in zip(batches, grid.shares, strict=True):
            step(rows, shares)
        val_loss, val_accuracy = _scores(layers, grid.cross_entropy, *val)
    _, test_accuracy = _scores(layers, grid.cross_entropy, *gather(grid, grid.test))
    return torch.stack([val_loss, val_accuracy, test_accuracy], dim=-1).cpu().numpy()
