"""PyTorch on a convolutional network, with one run at a time on each core. It logs nothing."""

from itertools import product

import numpy as np
import torch
import torch._dynamo  # torch.optim imports it on first use, which would be on the clock
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.contenders.processes import Share, measure_in_processes
from benchmarks.hardware import cores
from benchmarks.inputs import Grid, initial_weights, make_grid, one_run
from benchmarks.job import Job, Timing, stopwatch
from benchmarks.results import Result
from benchmarks.workloads import Workload
from bpexp.data.load import load

_SCORED_AT_ONCE = 200  # rows, so that the activations stay in the cache


def measure(job: Job) -> Timing:
    return measure_in_processes(job, _start, _train_share, split_settings=True)


def _start(job: Job) -> None:
    torch.set_num_threads(len(cores()))
    torch.set_flush_denormal(True)


def _train_share(job: Job, share: Share) -> tuple[list[Result], Timing]:
    workload = job.workload
    clock = stopwatch()
    dataset = load(job.data)
    grid = Grid._make(map(torch.as_tensor, make_grid(workload, dataset, share.seeds)))
    results = []
    for depth, (place, seed), setting in product(share.depths, enumerate(share.seeds), share.settings):
        network = _network(workload, dataset.info.shape, initial_weights(workload, dataset.info, depth, seed))
        scores = _train(network, one_run(grid, place, setting))
        results.append(Result(depth, *workload.settings[setting], seed, *scores))
    return results, Timing(clock())


def _network(workload: Workload, shape: tuple[int, ...], weights: list[np.ndarray]) -> nn.Sequential:
    is_image = len(shape) == 3
    make_conv, make_pool = (nn.Conv2d, nn.MaxPool2d) if is_image else (nn.Conv1d, nn.MaxPool1d)
    modules: list[nn.Module] = [nn.Unflatten(1, shape)]
    channels = shape[0]
    for conv in workload.convolutions:
        modules += [make_conv(channels, conv.channels, conv.kernel, conv.stride, conv.padding), nn.ReLU(True)]
        if conv.pool > 1:
            modules.append(make_pool(conv.pool))
        channels = conv.channels
    modules.append(nn.Flatten())
    for first in weights[len(workload.convolutions) :]:
        modules += [nn.Linear(first.shape[1], first.shape[0]), nn.ReLU(True)]
    network = nn.Sequential(*modules[:-1])
    parameters = list(network.parameters())
    for weight, bias, first in zip(parameters[::2], parameters[1::2], weights, strict=True):
        weight.data = torch.tensor(first).reshape(weight.shape)
        bias.data.zero_()
    if is_image:  # this layout is the faster one on a CPU
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def _train(network: nn.Module, run: Grid) -> tuple[float, float, float]:
    labels = run.y.argmax(1)

    def forward(index: Tensor) -> Tensor:
        return network((run.x[index] - run.shift) * run.scale)

    @torch.no_grad()
    def score(index: Tensor) -> tuple[float, float]:
        z = torch.cat([forward(some) for some in index.split(_SCORED_AT_ONCE)])
        return cross_entropy(z, labels[index]).item(), (z.argmax(1) == labels[index]).float().mean().item()

    optimizer = torch.optim.Adam(network.parameters(), float(run.rates), fused=True)
    for batches in run.batches:
        for index, shares in zip(batches, run.shares, strict=True):
            optimizer.zero_grad()
            (cross_entropy(forward(index), labels[index], reduction="none") @ shares).backward()
            optimizer.step()
        val_loss, val_accuracy = score(run.val)
    _, test_accuracy = score(run.test)
    return val_loss, val_accuracy, test_accuracy
