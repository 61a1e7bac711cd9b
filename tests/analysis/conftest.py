"""Studies with dictated results, for the cases that training cannot be made to produce on demand."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bpexp.config.sweep_record import SweepRecord
from bpexp.data.info import DatasetInfo

IRIS = DatasetInfo(
    "iris", "iris", tuple("abcd"), tuple("xyz"), ("species",), "random", (90, 30, 30), (50,) * 3, ()
)
ROW = {"status": "done", "seed": 0, "lr": 0.1, "epochs": 50, "data_id": "iris", "output": "sigmoid"}
ROW |= {
    "loss": "cross_entropy",
    "val_loss": 0.5,
    "val_accuracy": 0.9,
    "test_accuracy": 0.9,
    "grad_error": 0.0,
    "batch_size": 32,
}


class DictatedStudy:
    """Reads like a StoredStudy. Validation accuracy jumps from chance to its last value at `arrives`."""

    def __init__(self, path, grid, result, infos):
        self.path, self._cards, self._rows = path, infos, {}
        named = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        for number, setting in enumerate(named):
            if (outcome := result(**setting)) is not None:  # None: the run never finished
                row = ROW | {"id": f"run{number}", "arrives": 5} | setting | outcome
                if row["status"] != "done":
                    row |= dict.fromkeys(["val_loss", "val_accuracy", "test_accuracy"], np.nan)
                self._rows[row["id"]] = row
        self.latest_runs = pd.DataFrame(self._rows.values())
        overrides = tuple(f"{key}={','.join(map(str, values))}" for key, values in grid.items())
        self.latest = SweepRecord(
            command=f"bpexp sweep {' '.join(overrides)}",
            overrides=overrides,
            swept=tuple(grid),
            run_ids=tuple(f"run{number}" for number in range(len(named))),
            versions={"bpexp": "0"},
            device="cpu",
            created="today",
        )
        self.sweeps, self.selected, self.where = {1: self.latest}, (1,), {}

    tags = ("train/loss", "val/accuracy", "val/loss")

    def __contains__(self, run_id):
        return run_id in self._rows

    def entry(self, run_id):
        run = SimpleNamespace(id=run_id, config=SimpleNamespace(plugins=()))
        return SimpleNamespace(run=run, plan=SimpleNamespace(log_config=SimpleNamespace(metrics=())))

    def info(self, run_id):
        return self._cards[self._rows[run_id]["data_id"]]

    def curves(self, run_ids, tag):
        rows = [self._rows[run_id] for run_id in run_ids if tag in ("val/accuracy", "val/loss", "train/loss")]
        return {row["id"]: self._curve(row, tag) for row in rows}

    def _curve(self, row, tag):
        epochs = np.arange(0, row["epochs"] + 1, row.get("eval_every", 1))
        start, end = (1 / 3, row["val_accuracy"]) if tag == "val/accuracy" else (2.0, row["val_loss"])
        return epochs, np.where(epochs < row["arrives"], start, end)


@pytest.fixture
def dictated(tmp_path):
    """dictated(grid, result, **info): `result(**setting)` gives the columns of each run of the grid."""

    def build(grid, result=lambda **_: {}, **info):
        infos = {name: replace(IRIS, name=name, fingerprint=name, **info) for name in ("iris", "other")}
        return DictatedStudy(tmp_path, grid, result, infos)

    return build
