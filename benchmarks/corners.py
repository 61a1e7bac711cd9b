"""Sweeps of unusual shapes against a bare autograd loop: python -m benchmarks.corners [PART OF A NAME]

Each sweep has a new process and an empty cache of kernels. The loop has no check, logs or study. It trains
one run of each network for some of the steps, and its time is multiplied up.
"""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import bpexp
import bpexp.api
from benchmarks.job import stopwatch
from bpexp.config.run_config import RunConfig

_SEEDS = "seed=range(10)"
_PLUGINS = f"plugins={Path(__file__).parents[1] / 'examples' / 'plugins.py'}"
CORNERS = {
    "one run": "",
    "depth 32": "depth=32 activation=tanh lr=0.01",
    "depth 32, ten seeds": f"depth=32 activation=tanh lr=0.01 {_SEEDS}",
    "width 3": f"width=3 {_SEEDS}",
    "width 17": f"width=17 {_SEEDS}",
    "width 2,000": "width=2000 lr=0.03",
    "two layers of 2,000": "width=2000 depth=2 lr=0.03 epochs=5",
    "batches of 1": "batch_size=1 lr=0.03",
    "full batch": "batch_size=full epochs=1000",
    "40 widths": "width=range(10,90,2)",
    "six optimizers": "optimizer=sgd,momentum,nesterov,rmsprop,adam,adamw",
    "Adam": f"optimizer=adam epochs=300 {_SEEDS}",
    "Lion, a plug-in": f"optimizer=lion lr=0.001 epochs=300 {_PLUGINS} {_SEEDS}",
    "Muon, a plug-in": f"optimizer=muon lr=0.01 {_PLUGINS} {_SEEDS}",
    "swish and focal loss, plug-ins": f"activation=swish loss=focal lr=0.1 {_PLUGINS} {_SEEDS}",
    "LayerNorm": f"depth=4 norm=layer residual=true lr=0.1 {_SEEDS}",
    "BatchNorm": f"depth=4 norm=batch lr=0.1 {_SEEDS}",
    "dropout": f"dropout=0.2 {_SEEDS}",
    "float64": f"dtype=float64 {_SEEDS}",
    "NLL and ECE": f"metrics=[nll,ece] {_SEEDS}",
    "sharpness": f"metrics=[sharpness] {_SEEDS}",
    "the torch engine": f"engine=torch {_SEEDS}",
    "a million rows": "epochs=2",
    "a million rows, full batch": "epochs=10 batch_size=full",
}
_OPTIMIZERS = {"sgd": torch.optim.SGD, "momentum": torch.optim.SGD, "nesterov": torch.optim.SGD}


def autograd_seconds(study: bpexp.Study, run_id: str, config: RunConfig) -> float:
    """Time one run, with a validation after each epoch. Adam stands in for what torch lacks."""
    model = study.network(run_id).to_torch()[:-1]
    info = study.info(run_id)
    train, val, _ = info.sizes
    x = torch.randn(train, len(info.features), dtype=getattr(torch, config.dtype))
    y = torch.randint(info.outputs, (train,))
    optimizer = _OPTIMIZERS.get(config.optimizer, torch.optim.Adam)(model.parameters(), 1e-3)
    batches = torch.randperm(train).split(config.batch_rows(train))
    step_seconds = []
    for rows in islice(cycle(batches), 30):
        clock = stopwatch()
        optimizer.zero_grad()
        cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        step_seconds.append(clock())
    clock = stopwatch()
    with torch.no_grad():
        cross_entropy(model(x[:val]), y[:val])
    return config.epochs * (clock() + len(batches) * median(step_seconds))


def measure(name: str, out: str) -> None:
    overrides = ["data=digits", *CORNERS[name].split()]
    data = None
    if name.startswith("a million rows"):
        x = np.random.default_rng(0).standard_normal((1_000_000, 20), np.float32)
        data = x, x[:, :3].argmax(1)
        overrides = overrides[1:]
    clock = stopwatch()
    study = bpexp.sweep(*overrides, f"out={out}", "report=false", "device=cpu", data=data, quiet=True)
    seconds = clock()
    runs_by_config = defaultdict(list)
    for run_id in study.runs.id:
        runs_by_config[study.entry(run_id).run.config].append(run_id)
    plain = sum(len(ids) * autograd_seconds(study, ids[0], config) for config, ids in runs_by_config.items())
    print(f"| {name} | {len(study.runs)} | {seconds:.2f} | {plain:.2f} | {plain / seconds:.1f} |")


def main() -> None:
    print("| sweep | runs | bpexp | autograd | times as fast |\n|---|---|---|---|---|", flush=True)
    for name in CORNERS:
        if sys.argv[1:] and not any(part in name for part in sys.argv[1:]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            code = f"from benchmarks.corners import measure; measure({name!r}, {folder + '/study'!r})"
            environment = os.environ | {"BPEXP_CACHE": folder}
            subprocess.run([sys.executable, "-c", code], env=environment, check=False)


if __name__ == "__main__":
    main()
