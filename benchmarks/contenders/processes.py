"""A peer's runs, divided among processes that each have cores of their own."""

import multiprocessing
import os
from collections.abc import Callable
from itertools import product
from multiprocessing.connection import Connection
from typing import NamedTuple

from benchmarks.hardware import cores
from benchmarks.job import Job, Timing, stopwatch
from benchmarks.results import Result, write_results
from benchmarks.workloads import Workload


class Share(NamedTuple):
    """The runs of one process: all combinations of these."""

    depths: tuple[int, ...]
    seeds: tuple[int, ...]
    settings: tuple[int, ...]
    """Places in the workload's settings."""


Start = Callable[[Job], object]
"""What a process does before the clock starts."""
Train = Callable[[Job, Share], tuple[list[Result], Timing]]


def shares(workload: Workload, processes: int, split_settings: bool) -> list[Share]:
    """Divide the depths if there are several, or else the seeds, or else perhaps the settings."""
    whole = Share(workload.depths, tuple(range(workload.seeds)), tuple(range(len(workload.settings))))
    if len(whole.depths) > 1:
        return [whole._replace(depths=depths) for depths in _deal(whole.depths, processes) if depths]
    count = min(processes, len(whole.seeds))
    groups = min(processes // count, len(whole.settings)) if split_settings else 1
    return [
        Share(whole.depths, whole.seeds[i::count], whole.settings[k::groups])
        for i, k in product(range(count), range(groups))
    ]


def _deal(depths: tuple[int, ...], processes: int) -> list[tuple[int, ...]]:
    """Give each depth, the deepest first, to the process with the fewest layers so far."""
    hands: list[list[int]] = [[] for _ in range(processes)]
    for depth in sorted(depths, reverse=True):
        min(hands, key=lambda hand: sum(hand) + len(hand)).append(depth)
    return [tuple(hand) for hand in hands]


def measure_in_processes(job: Job, start: Start, train: Train, split_settings: bool) -> Timing:
    divided = shares(job.workload, len(cores()) if job.device == "cpu" else 1, split_settings)
    context = multiprocessing.get_context("spawn")
    pipes = []
    for index, share in enumerate(divided):
        ours, theirs = context.Pipe()
        arguments = job, share, cores()[index :: len(divided)], start, train, theirs
        context.Process(target=_work, args=arguments, daemon=True).start()
        theirs.close()  # so that a worker's death ends our wait
        pipes.append(ours)
    for pipe in pipes:
        pipe.recv()
    clock = stopwatch()
    for pipe in pipes:
        pipe.send("start")
    results, timings = zip(*(pipe.recv() for pipe in pipes), strict=True)
    write_results(job.out, [result for share in results for result in share])
    seconds = clock()
    if timings[0].compiling is None:
        return Timing(seconds)
    slowest = max(timing.seconds for timing in timings)
    slowest_once_compiled = max(timing.seconds - timing.compiling for timing in timings)
    return Timing(seconds, compiling=slowest - slowest_once_compiled, gpu_bytes=timings[0].gpu_bytes)


def _work(job: Job, share: Share, its_cores: list[int], start: Start, train: Train, pipe: Connection) -> None:
    os.sched_setaffinity(0, its_cores)  # XLA sizes its thread pools from this when the backend starts
    start(job)
    pipe.send("ready")
    pipe.recv()
    pipe.send(train(job, share))
