"""A request from start to end: plan what the study lacks, and train it where it is fastest."""

import os
import platform
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from bpexp import __version__
from bpexp.config.request import Request
from bpexp.config.run_config import Run
from bpexp.config.sweep_record import SweepRecord
from bpexp.data.wording import count
from bpexp.engine.choice import engine_for
from bpexp.engine.threads import Threads, cores
from bpexp.errors import InputError, RunError
from bpexp.study.files import Folder
from bpexp.study.writer import StudyWriter
from bpexp.sweeps.cost import GPU_SECONDS_TO_START, slowdown
from bpexp.sweeps.display import Display
from bpexp.sweeps.measuring import Measuring
from bpexp.sweeps.planning import Grouping, divide, gather
from bpexp.sweeps.pools import Local, Pool
from bpexp.sweeps.scheduling import MAX_DEATHS, train
from bpexp.sweeps.worker import Worker
from bpexp.training.devices import cuda_works, require_cuda
from bpexp.training.log_config import LogConfig
from bpexp.training.records import Plan, Result

if TYPE_CHECKING:
    from bpexp.sweeps.cluster import Cluster


def run_sweep(
    request: Request, command: str, overrides: tuple[str, ...], display: Display, cluster: object = None
) -> list[Result]:
    """Bring the study up to date with the request. Returns the result of each of its runs."""
    wanted, path = {run.id: run for run in request.runs}, _folder(request.options.out)
    measuring = Measuring(request, len(wanted))
    request = replace(request, plugins=[*request.plugins, *measuring.plugins])
    with ExitStack() as cleanup:

        @cache
        def place() -> tuple[str, "Cluster | None"]:
            if cluster is None:
                return _device(request, None), None
            remote = cleanup.enter_context(closing(_reach(cluster, request, display)))
            return _device(request, remote), remote

        if cluster is None or not os.path.lexists(Folder(path).marker):
            place()  # it may refuse, and there is no folder yet
        study = cleanup.enter_context(StudyWriter(path, display.note))
        if request.search:
            study.take_up_search(command)
        begun, missing, lacking = study.outstanding(wanted, measuring.is_met_by)
        device, remote = place() if begun or missing or cluster is None else ("cpu", None)
        alike = defaultdict[tuple[LogConfig, int], list[Run]](list)
        for run in missing:
            earlier = lacking.get(run.id) if lacking else None
            log_config = measuring.for_rerun(earlier, run.config.epochs) if earlier else measuring.log_config
            alike[log_config, study.predecessors.start(run, log_config)].append(run)
        plans = list(begun)
        for (log_config, _), runs in alike.items():
            plans += _add(study, divide(_groupings(request, runs), device, remote is not None), log_config)
        record = _record(request, command, overrides, tuple(wanted), device, remote)
        if plans or not (record.searching and study.last):  # a round that is only retraced leaves no mark
            study.begin(record, request.datasets.values(), plans)
        if not request.search and (todo := sum(len(plan.runs) for plan in plans)) < len(wanted):
            reused = count(len(wanted) - todo, "finished run")
            display.note(f"The study has {reused} of this sweep; {todo:,} to train.")
        if lacking:
            lost = f" This drops their {', '.join(sorted(measuring.lost))}." if measuring.lost else ""
            display.note(f"Training {count(len(lacking), 'finished run')} again, to measure more.{lost}")
        if any(start for _, start in alike) and not request.search:
            display.note("Runs that the study has with fewer epochs go on from there.")
        before = {wanted[key]: study.result(wanted[key]) for key in lacking}
        if plans:
            _train(request, plans, study, display, device, remote)
        if changed := sum(_differ(result, study.result(run)) for run, result in before.items()):
            display.note(
                f"The scores of {count(changed, 'run')} changed on being trained again: engines and versions "
                "of bpexp round differently."
            )
        return [study.result(run) for run in request.runs]


def _train(
    request: Request,
    plans: list[Plan],
    study: StudyWriter,
    display: Display,
    device: str,
    remote: Pool | None,
) -> None:
    def split(plan: Plan) -> list[Plan]:
        halves = _add(study, _groupings(request, plan.runs)[0].halves(), plan.log_config)
        study.discard(plan)
        return halves

    def seconds(plan: Plan) -> float:
        return _groupings(request, plan.runs)[0].seconds()

    def report(plan: Plan, fraction: float) -> None:
        advance((fraction - fractions[plan.number]) * seconds(plan), len(plan.runs) * (fraction == 1))
        fractions[plan.number] = fraction

    work, fractions = sum(map(seconds, plans)), defaultdict[int, float](float)
    with (
        display.progress(sum(len(plan.runs) for plan in plans), work) as advance,
        closing(remote or _local_pool(request, plans, device)) as pool,
    ):
        given_up = train(plans, pool, study, split, report)
    if given_up:
        raise RunError(
            f"{count(sum(len(plan.runs) for plan in given_up), 'run')} could not be trained: the worker died "
            f"{MAX_DEATHS} times in a row. Memory may be short, or a plug-in may crash.\n"
            "The other runs are finished and kept. Repeat the command to try these again."
        )


def _differ(before: Result, after: Result) -> bool:
    return after.status != "failed" and before.metrics.get("val_loss") != after.metrics.get("val_loss")


def _folder(out: str) -> Path:
    try:
        return Path(out).expanduser()
    except RuntimeError:
        raise InputError(f"out={out} starts with the home of an unknown user.\nChoose another out.") from None


def _groupings(request: Request, runs: Iterable[Run]) -> list[Grouping]:
    return gather(runs, {key: data.info for key, data in request.datasets.items()})


def _add(study: StudyWriter, stacks: list[Grouping], log_config: LogConfig) -> list[Plan]:
    return [study.add(tuple(run for group in stack.groups for run in group), log_config) for stack in stacks]


def _reach(cluster: object, request: Request, display: Display) -> "Cluster":
    if not find_spec("distributed"):
        raise InputError("a cluster needs Dask.\nOn every machine, in bpexp's folder: pip install '.[dask]'")
    from bpexp.sweeps.cluster import Cluster

    return Cluster(cluster, request.datasets, request.plugins, display.note)


def _device(request: Request, remote: "Cluster | None") -> str:
    device, engine = request.options.device, request.options.engine
    if device == "auto":
        has_cuda = remote.has_cuda if remote else cuda_works
        device = "cuda" if engine != "native" and _gpu_is_faster(request) and has_cuda() else "cpu"
    if remote:
        remote.use(device, engine)
        return device
    if device == "cuda":
        require_cuda()
    engine_for(engine, torch.device(device), torch.float32, Threads(1))  # refuses one that can't run there
    return device


def _gpu_is_faster(request: Request) -> bool:
    """By a margin, since both sides are estimates."""
    groupings = _groupings(request, dict.fromkeys(request.runs))
    on_one_core = sum(each.seconds() * slowdown(each.config, request.options.engine) for each in groupings)
    on_cpu = on_one_core / min(request.options.workers or cores(), len(request.runs))
    on_gpu = GPU_SECONDS_TO_START + sum(each.seconds("cuda") for each in divide(groupings, "cuda"))
    return on_cpu > 1.5 * on_gpu


def _local_pool(request: Request, plans: list[Plan], device: str) -> Local:
    """Native code spreads each stack over all cores, so a few stacks under way keep them busy while one is
    being compiled or checked. Under the torch engine, the stacks divide the cores among them."""
    workers, engine = request.options.workers or cores(), request.options.engine
    by_torch = engine == "torch" or all(plan.config.untraceable for plan in plans)
    runs = sum(len(plan.runs) for plan in plans) // len(plans)
    slots = 1 if device == "cuda" or workers == 1 else workers if by_torch else max(workers // runs, 2) + 1
    worker = Worker(request.datasets, device, engine, Threads(workers))
    return Local(worker, slots, max(workers // len(plans), 1) if by_torch else 1)


def _record(
    request: Request,
    command: str,
    overrides: tuple[str, ...],
    ids: tuple[str, ...],
    device: str,
    remote: Pool | None,
) -> SweepRecord:
    versions = {"bpexp": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    versions |= {"numpy": np.__version__}
    if remote:
        device = f"{device} (Dask cluster)"
    elif device == "cuda":
        device = f"cuda ({torch.cuda.get_device_name()})"
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return SweepRecord(
        command,
        overrides,
        request.swept,
        ids,
        versions,
        device,
        created,
        arms=request.arms,
        arm_settings=request.arm_settings,
        search=request.search,
    )
