"""Which epoch's weights each run keeps, and when it stops. A stopped run's stack trains on without effect."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bpexp.engine.loops import Call, Loop
from bpexp.training.scoring import Totals
from bpexp.training.stack import Matrices, Stack


class BestWeights:
    """Follows `keep` and `patience` on the device."""

    def __init__(self, stack: Stack, validation: Totals) -> None:
        number, self._stack = partial(stack.per_run, dtype=torch.float64), stack
        self._names = list(stack.stored)
        firsts = {"best_error": math.inf, "best_loss": math.inf, "best_epoch": 0, "kept_epoch": 0}
        self.state = {name: number([first] * stack.runs) for name, first in firsts.items()}
        self.state |= {f"kept.{name}": stack.engine.hold(stack.weights[name]) for name in self._names}
        self._settings = {
            "keeps_last": number([config.keep == "last" for config in stack.configs]),
            "patience": number([config.patience or config.epochs for config in stack.configs]),
        }
        self._loop = Loop(
            partial(_observe, self._names, validation),
            stack.weights | self.state | self._settings,
            stack.runs * stack.config.epochs,
        )

    def call(self, epochs: range, validation: Totals) -> Call:
        """To follow the validation of these epochs, counted from 1."""
        numbers = self._stack.like.new_tensor(epochs, dtype=torch.float64).view(1, -1, 1, 1)
        return self._loop, validation.sums | {"epoch": numbers}

    def last_epoch(self) -> Tensor:
        """When each run's patience ends, unless it improves before then."""
        return (self.state["best_epoch"] + self._settings["patience"]).flatten().long()

    def restore(self) -> None:
        """The kept weights change places with the latest, from which a longer run would go on."""
        for name in self._names:
            self.state[f"trained.{name}"] = self._stack.weights[name].clone()
            self._stack.weights[name].copy_(self.state.pop(f"kept.{name}"))


def _observe(names: list[str], validation: Totals, given: Matrices) -> dict[str, Any]:
    """The lowest validation error is best; ties go to the lower validation loss."""
    epoch, loss = given["epoch"], validation.mean("loss", given["loss"])
    if "rmse" in given:
        error = validation.mean("rmse", given["rmse"])
    else:
        error = -validation.mean("accuracy", given["accuracy"])
    running = epoch <= given["best_epoch"] + given["patience"]
    lower = error < given["best_error"]
    wins_tie = (error == given["best_error"]) & (loss < given["best_loss"])
    better = running & (lower | wins_tie)
    keep = better | (running & (given["keeps_last"] == 1))
    best = {"best_error": error, "best_loss": loss, "best_epoch": epoch}
    kept = {"kept_epoch": epoch} | {f"kept.{name}": given[name] for name in names}
    best = {name: new.where(better, given[name]) for name, new in best.items()}
    return best | {name: new.where(keep, given[name]) for name, new in kept.items()}
