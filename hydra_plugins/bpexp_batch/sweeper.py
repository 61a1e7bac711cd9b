"""A sweeper with the grammar and order of Hydra's basic one, which leaves composing to the launcher."""

from dataclasses import dataclass
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class GridSweeperConf:
    _target_: str = "hydra_plugins.bpexp_batch.sweeper.GridSweeper"
    params: dict[str, str] | None = None


ConfigStore.instance().store(group="hydra/sweeper", name="bpexp", node=GridSweeperConf, provider="bpexp")


class GridSweeper(Sweeper):
    def __init__(self, params: dict[str, str] | None = None) -> None:
        self.params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.loader = hydra_context.config_loader
        self.arms = config.get("arms")
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> Any:
        from bpexp.config.expansion import expand

        assert self.launcher is not None
        grid = expand(self.params, self.arms, arguments, self.loader)
        returns = self.launcher.launch(grid, initial_job_idx=0)
        for job in returns:
            _ = job.return_value  # raises what the job raised
        return [returns]
