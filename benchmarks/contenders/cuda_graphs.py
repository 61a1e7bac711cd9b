"""The `torch.func.vmap` peer with its step replayed as a CUDA graph, captured once per depth."""

import torch
from torch import Tensor

from benchmarks.contenders import torch_vmap
from benchmarks.contenders.torch_vmap import Step
from benchmarks.inputs import Grid
from benchmarks.job import Job, Timing


def measure(job: Job) -> Timing:
    return torch_vmap.measure(job, _capture)


def _capture(step: Step, grid: Grid) -> Step:
    # With shares of zero the gradient is zero, so the warm-up that capture needs leaves the weights alone.
    static_rows = grid.batches[0, 0].clone()
    static_shares = torch.zeros_like(grid.shares[0])
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(static_rows, static_shares)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step(static_rows, static_shares)

    def replay(rows: Tensor, shares: Tensor) -> None:
        static_rows.copy_(rows)
        static_shares.copy_(shares)
        graph.replay()

    return replay
