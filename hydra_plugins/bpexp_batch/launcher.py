"""A launcher that hands a whole batch of jobs to bpexp at once, so that they can train in stacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class BatchLauncherConf:
    _target_: str = "hydra_plugins.bpexp_batch.launcher.BatchLauncher"


ConfigStore.instance().store(group="hydra/launcher", name="bpexp", node=BatchLauncherConf, provider="bpexp")


class BatchLauncher(Launcher):
    """The task's `batch` gets the jobs, whether they are the whole sweep, and Hydra's choices."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from bpexp.config.compose import HydraComposer

        self.task: Any = task_function
        hydra = config.hydra
        self.whole = hydra.sweeper._target_.endswith(".GridSweeper")
        self.choices = hydra.runtime.choices
        self.composer = HydraComposer(
            hydra_context.config_loader, hydra.job.config_name, hydra.overrides.hydra
        )

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        jobs = self.composer.jobs(job_overrides, initial_job_idx)
        values = self.task.batch(jobs, self.whole, self.choices)
        return [
            JobReturn(overrides=overrides, status=JobStatus.COMPLETED, _return_value=value)
            for overrides, value in zip(job_overrides, values, strict=True)
        ]
