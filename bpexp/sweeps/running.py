"""A request from start to end: plan what the study lacks, and train it where it is fastest."""

import os
import platform
import warnings
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from bpexp import __version__
from bpexp.config.request import Request
from bpexp.config.run_config import Run
from bpexp.config.sweep_record import SweepRecord, question_of
from bpexp.data.wording import count
from bpexp.errors import InputError, RunError
from bpexp.study.files import Folder
from bpexp.study.writer import StudyWriter
from bpexp.sweeps.display import Display
from bpexp.sweeps.measuring import Measuring
from bpexp.sweeps.placement import Placement
from bpexp.sweeps.planning import Grouping, divide, group_runs
from bpexp.sweeps.scheduling import Scheduler
from bpexp.sweeps.worker import Crash
from bpexp.training.log_config import LogConfig
from bpexp.training.records import Plan, Result


class _GpuTrouble(Exception):
    """Under device=auto, the GPU left some runs unfinished."""


def run_sweep(
    request: Request, command: str, overrides: tuple[str, ...], display: Display, cluster: object = None
) -> list[Result]:
    """Bring the study up to date with the request, and return the result of each of its runs."""
    try:
        return _Sweep(request, command, overrides, display, cluster).run()
    except _GpuTrouble as trouble:
        display.note(str(trouble))
    return _Sweep(request, command, overrides, display, cluster, after_gpu=True).run()


class _Sweep:
    def __init__(
        self,
        request: Request,
        command: str,
        overrides: tuple[str, ...],
        display: Display,
        cluster: object,
        after_gpu: bool = False,
    ) -> None:
        self._wanted = {run.id: run for run in request.runs}
        self._measuring = Measuring(request, len(self._wanted))
        self._request = replace(request, plugins=[*request.plugins, *self._measuring.plugins])
        for note in self._measuring.notes:
            display.note(note)
        self._command = command
        self._overrides = overrides
        self._display = display
        self._cluster = cluster
        self._after_gpu = after_gpu
        self._cleanup = ExitStack()

    def run(self) -> list[Result]:
        request = self._request
        path = _folder(request.options.out)
        with self._cleanup:
            if self._cluster is None or not os.path.lexists(Folder(path).marker):
                _ = self._placement  # a refusal must come before the folder is made
            study = self._study = self._cleanup.enter_context(StudyWriter(path, self._display.note))
            if request.search:
                study.take_up_search(self._command)

            begun, missing, lacking = study.outstanding(self._wanted, self._measuring.is_met_by)
            plans = self._begin(begun, missing, lacking)
            before = {self._wanted[key]: study.result(self._wanted[key]) for key in lacking}
            if plans:
                self._train(plans)
            self._note_changed_scores(before)
            return [study.result(run) for run in request.runs]

    @cached_property
    def _placement(self) -> Placement:
        """Choose the place on first use, since a cluster is contacted only if there is something to train."""
        device = "cpu" if self._after_gpu else self._request.options.device
        placement = Placement(self._request, device, self._cluster, self._display.note)
        return self._cleanup.enter_context(closing(placement))

    def _begin(self, begun: list[Plan], missing: list[Run], lacking: dict[str, LogConfig]) -> list[Plan]:
        """Plan the `missing` runs and record the sweep. Return all the stacks to train."""
        study = self._study
        sized_for_gpu = []
        if self._after_gpu:
            sized_for_gpu, begun = begun, []
            missing = missing + [run for plan in sized_for_gpu for run in plan.runs]
        record = self._record(self._describe_device(trains=bool(begun or missing)))
        plans = begun + self._plan(missing, lacking)
        if plans or not (record.searching and study.last):  # a round that is only retraced leaves no mark
            study.begin(record, self._request.datasets.values(), plans)
        for plan in sized_for_gpu:
            study.discard(plan)

        to_train = sum(len(plan.runs) for plan in plans)
        if to_train < len(self._wanted) and not self._request.search:
            reused = count(len(self._wanted) - to_train, "finished run")
            self._display.note(f"The study has {reused} of this sweep; {to_train:,} to train.")
        if lacking:
            note = f"Training {count(len(lacking), 'finished run')} again, to measure more."
            self._display.note(note)
        return plans

    def _plan(self, runs: list[Run], lacking: dict[str, LogConfig]) -> list[Plan]:
        """Add stacks for these runs. Those of a stack log the same things, and start at the same epoch."""
        alike = defaultdict[tuple[LogConfig, int], list[Run]](list)
        for run in runs:
            log_config = self._measuring.log_config
            if lacking and run.id in lacking:
                log_config = self._measuring.for_rerun(lacking[run.id], run.config.epochs)
            alike[log_config, self._study.predecessors.start(run, log_config)].append(run)

        plans = []
        for (log_config, first_epoch), alike_runs in alike.items():
            groupings = group_runs(alike_runs, self._request.datasets)
            for stack in divide(groupings, self._placement.device, self._cluster is not None):
                plans.append(self._study.add(stack.runs, log_config))
            if first_epoch and not self._request.search:
                self._display.note("Runs that the study has with fewer epochs go on from there.")
        return plans

    def _train(self, plans: list[Plan]) -> None:
        fractions_done = defaultdict[int, float](float)

        def report(plan: Plan, fraction: float) -> None:
            work = (fraction - fractions_done[plan.number]) * self._grouping(plan).seconds()
            fractions_done[plan.number] = fraction
            advance(work, len(plan.runs) if fraction == 1 else 0)

        runs = sum(len(plan.runs) for plan in plans)
        seconds = sum(self._grouping(plan).seconds() for plan in plans)
        has_fallback = self._placement.has_fallback
        with self._display.progress(runs, seconds) as advance, closing(self._placement.pool(plans)) as pool:
            scheduler = Scheduler(pool, self._study, self._halve, report, has_fallback)
            scheduler.train(plans)

        if not scheduler.unfinished:
            self._report_crashes(scheduler.halved)
            return
        left = count(sum(len(plan.runs) for plan, _ in scheduler.unfinished), "run")
        _, reason = scheduler.unfinished[0]
        if has_fallback:
            raise _GpuTrouble(f"The CPU takes over {left} that had trouble on the GPU: {reason}")
        raise RunError(
            f"{left} could not be trained: {reason}. Memory may be short, or a plug-in may crash.\n"
            "The other runs are finished and kept. Repeat the command to try these again."
        )

    def _grouping(self, plan: Plan) -> Grouping:
        return group_runs(plan.runs, self._request.datasets)[0]

    def _halve(self, plan: Plan) -> list[Plan]:
        halves = [self._study.add(half.runs, plan.log_config) for half in self._grouping(plan).halves()]
        self._study.discard(plan)
        return halves

    def _report_crashes(self, halved: list[tuple[Plan, Crash]]) -> None:
        """Speak of the first crash that no failed run explains."""
        for plan, crash in halved:
            if crash.out_of_memory:
                self._display.note("Memory ran out, so the runs trained in smaller stacks.")
            elif all(self._study.result(run).status != "failed" for run in plan.runs):
                warnings.warn(
                    f"A stack of {len(plan.runs)} runs crashed, though each of them succeeded in a smaller "
                    "stack. That cost only time. Either a plug-in can't take several runs at once, or this "
                    f"is a fault in bpexp.\n{crash.traceback}",
                    RuntimeWarning,
                    stacklevel=1,
                )
                return

    def _note_changed_scores(self, before: dict[Run, Result]) -> None:
        changed = 0
        for run, old in before.items():
            new = self._study.result(run)
            if new.status != "failed" and new.metrics.get("val_loss") != old.metrics.get("val_loss"):
                changed += 1
        if changed:
            self._display.note(
                f"The scores of {count(changed, 'run')} changed on being trained again: engines and versions "
                "of bpexp round differently."
            )

    def _describe_device(self, trains: bool) -> str:
        if self._cluster is not None and not trains:
            return "cpu"
        if self._after_gpu:
            return f"cuda, then {self._placement.describe()}"
        return self._placement.describe()

    def _record(self, device: str) -> SweepRecord:
        versions = {
            "bpexp": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        }
        return SweepRecord(
            self._command,
            self._overrides,
            self._request.swept,
            tuple(self._wanted),
            versions,
            device,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            arms=self._request.arms,
            arm_settings=self._request.arm_settings,
            search=self._request.search,
            question=question_of(self._request.options),
        )


def _folder(out: str) -> Path:
    try:
        return Path(out).expanduser()
    except RuntimeError:
        raise InputError(f"out={out} starts with the home of an unknown user.\nChoose another out.") from None
