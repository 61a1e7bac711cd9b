"""A request from start to end: plan what the study lacks, and train it where it is fastest."""

import platform
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch

from bpexp import __version__
from bpexp.config.runs import Request
from bpexp.study.records import Monitor, Plan, Result, SweepRecord
from bpexp.study.writer import StudyWriter
from bpexp.training.devices import cores, require_cuda
from bpexp.training.display import Display
from bpexp.training.planning import Layout, divide, gather, is_few
from bpexp.training.pools import InProcess, Pool, Processes, can_fork
from bpexp.training.scheduling import train
from bpexp.training.worker import Worker

# Seconds of work on one core from which it pays to start a forked worker, a spawned one, and CUDA.
_WORTH_FORKING, _WORTH_SPAWNING, _WORTH_CUDA = 0.1, 6.0, 10.0


def run_sweep(request: Request, command: str, overrides: tuple[str, ...], display: Display) -> list[Result]:
    """Bring the study up to date with the request. Returns the result of each of its runs."""
    options, wanted = request.options, {run.id: run for run in request.runs}
    cards = {key: data.card for key, data in request.datasets.items()}
    device = _device(request, gather(wanted.values(), cards))
    histograms = len(wanted) == 1 if options.histograms is None else options.histograms
    monitor = Monitor(options.check, options.check_every, options.diagnostics_every, histograms)

    def layout(plan: Plan) -> Layout:
        return gather(plan.runs, cards)[0]

    def add(layouts: list[Layout], alone: bool) -> list[Plan]:
        runs = [tuple(run for group in layout.groups for run in group) for layout in layouts]
        return [
            study.add(r, monitor, alone and stack.threaded) for r, stack in zip(runs, layouts, strict=True)
        ]

    def split(plan: Plan) -> list[Plan]:
        halves = add(layout(plan).halves(), plan.threaded)
        study.discard(plan)
        return halves

    with StudyWriter(Path(options.out).expanduser(), display.note) as study:
        study.begin(_record(request, command, overrides, tuple(wanted), device), request.datasets.values())
        begun, missing = study.outstanding(wanted)
        stacks = divide(gather(missing, cards), device)
        plans = [*begun, *add(stacks, is_few(stacks))]
        seconds = {plan.number: layout(plan).seconds for plan in plans}
        todo = sum(len(plan.runs) for plan in plans)
        with display.progress(todo, len(wanted) - todo, sum(seconds.values())) as advance:

            def report(plan: Plan, fraction: float) -> None:
                advance(plan.number, fraction * layout(plan).seconds, len(plan.runs) * (fraction == 1))

            for pool, share in _pools(request, plans, device, sum(seconds.values())):
                with closing(pool):
                    train(share, pool, study, split, report)
        return [study.result(run) for run in request.runs]


def _device(request: Request, layouts: list[Layout]) -> str:
    if request.options.device == "cuda":
        require_cuda()
    if request.options.device != "auto":
        return request.options.device
    # A GPU's step costs little more than its overhead, so it wins once the work far exceeds that.
    seconds = sum(layout.seconds for layout in layouts)
    heavy = sum(layout.work for layout in layouts) > 10 * sum(layout.overhead for layout in layouts)
    return "cuda" if heavy and seconds > _WORTH_CUDA and torch.cuda.is_available() else "cpu"


def _pools(
    request: Request, plans: list[Plan], device: str, seconds: float
) -> Iterator[tuple[Pool, list[Plan]]]:
    """Many stacks go to one process for each core; a few large ones use all cores in turn."""
    workers = request.options.workers or cores()
    spread = [plan for plan in plans if not plan.threaded]
    if device == "cpu" and min(workers, len(spread)) > 1 and seconds > _WORTH_FORKING:
        fork = can_fork()
        if fork or seconds > _WORTH_SPAWNING:
            yield Processes(min(workers, len(spread)), request.datasets, request.plugins, fork), spread
            plans = [plan for plan in plans if plan.threaded]
    yield InProcess(Worker(request.datasets, request.plugins, device, workers)), plans


def _record(
    request: Request, command: str, overrides: tuple[str, ...], ids: tuple[str, ...], device: str
) -> SweepRecord:
    versions = {"bpexp": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    versions |= {"numpy": np.__version__}
    if device == "cuda":
        device = f"cuda ({torch.cuda.get_device_name()})"
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return SweepRecord(command, overrides, request.swept, ids, versions, device, created)
