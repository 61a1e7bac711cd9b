"""Which epoch's weights each run keeps, and when it stops. A stopped run's stack trains on without effect."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import Tensors
from bpexp.engine.loops import Call
from bpexp.training.scan import Scan, copy_tensors, map_tensors
from bpexp.training.scoring import mean
from bpexp.training.stack import Stack, of_run


class Best(NamedTuple):
    """Each run's best validation so far, and the epoch of the weights that it keeps."""

    best_error: Tensor
    best_loss: Tensor
    best_epoch: Tensor
    kept_epoch: Tensor


class _Keeping(NamedTuple):
    best: Best
    kept: list[Tensors]
    latest: list[Tensors]
    keeps_last: Tensor
    patience: Tensor
    stop_epoch: Tensor


class _Validation(NamedTuple):
    epoch: Tensor
    sums: Tensors


class KeptWeights:
    """It follows `keep`, `patience` and a callback's `stop` on the device."""

    def __init__(self, stack: Stack, validation_rows: int) -> None:
        self._stack = stack
        hold = partial(stack.hold, dtype=torch.float64)
        self.best = Best(*(hold([first] * stack.runs) for first in (math.inf, math.inf, 0, 0)))
        slots = stack.shared_model.structure.slots
        latest = [{name: stack.scored_params[slot.place][name] for name in slot.shapes} for slot in slots]
        self.kept = map_tensors(stack.engine.hold, latest)
        self._keeping = _Keeping(
            self.best,
            self.kept,
            latest,
            keeps_last=hold([config.keep == "last" for config in stack.configs]),
            patience=hold([config.patience or config.epochs for config in stack.configs]),
            stop_epoch=hold([math.inf] * stack.runs),
        )
        self._scan = Scan(partial(_observe, validation_rows), self._keeping, stack.runs * stack.config.epochs)

    def call(self, epochs: range, validation_sums: Tensors) -> Call:
        """Return the call that follows the validation of these epochs, counted from 1."""
        numbers = self._stack.upload(np.array(epochs).reshape(1, -1, 1, 1), torch.float64)
        return self._scan.over(_Validation(numbers, validation_sums))

    def kept_epochs(self) -> np.ndarray:
        return self.best.kept_epoch.flatten().long().cpu().numpy()

    def patience_ends(self) -> np.ndarray:
        """Return the epoch at which each run stops, unless it improves before then."""
        return (self.best.best_epoch + self._keeping.patience).flatten().long().cpu().numpy()

    def stop_at(self, last_epochs: np.ndarray) -> None:
        """Let no run keep weights from after its last epoch."""
        self._keeping.stop_epoch.copy_(self._stack.upload(last_epochs.reshape(-1, 1, 1), torch.float64))

    def keep_latest(self, run: int) -> None:
        """Keep a run's weights as they are now, unless it keeps its best ones."""
        if self._stack.configs[run].keep == "last":
            copy_tensors(of_run(self.kept, run), of_run(self._keeping.latest, run))

    def restore(self) -> None:
        """Put the kept weights in the place of those that are scored."""
        copy_tensors(self._keeping.latest, self.kept)


def _observe(rows: int, keeping: _Keeping, validation: _Validation) -> tuple[_Keeping, _Validation]:
    """Take in one epoch. The lowest validation error is best, and a tie goes to the lower loss."""
    best = keeping.best
    epoch = validation.epoch
    loss = mean("loss", validation.sums["loss"], rows)
    if "rmse" in validation.sums:
        error = mean("rmse", validation.sums["rmse"], rows)
    else:
        error = -mean("accuracy", validation.sums["accuracy"], rows)
    running = (epoch <= best.best_epoch + keeping.patience) & (epoch <= keeping.stop_epoch)
    wins_tie = (error == best.best_error) & (loss < best.best_loss)
    better = running & ((error < best.best_error) | wins_tie)
    keep = better | (running & (keeping.keeps_last == 1))
    best = Best(
        error.where(better, best.best_error),
        loss.where(better, best.best_loss),
        epoch.where(better, best.best_epoch),
        epoch.where(keep, best.kept_epoch),
    )
    kept = []
    for new, old in zip(keeping.latest, keeping.kept, strict=True):
        kept.append({name: new[name].where(keep, old[name]) for name in old})
    return keeping._replace(best=best, kept=kept), validation
