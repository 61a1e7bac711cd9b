"""Sweeps of unusual shapes against a bare autograd loop: python -m benchmarks.corners [PART OF A NAME]

Each sweep has a new process and an empty cache of kernels. The loop has no check, logs or study. It trains
one run of each network for some of the steps, and its time is multiplied up.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import bpexp
import bpexp.api
from bpexp.config.run_config import RunConfig

_SEEDS, _PLUGINS = "seed=range(10)", f"plugins={Path(__file__).parents[1] / 'examples' / 'plugins.py'}"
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
    "50 widths": "width=range(10,110,2)",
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
    "a million rows": "rows epochs=2",
    "a million rows, full batch": "rows epochs=10 batch_size=full",
}
_OPTIMIZERS = {"sgd": torch.optim.SGD, "momentum": torch.optim.SGD, "nesterov": torch.optim.SGD}


def autograd_seconds(study: bpexp.Study, run_id: str, config: RunConfig) -> float:
    """For one run, with a validation after each epoch. Adam stands in for what torch lacks."""
    model, info = study.network(run_id).to_torch()[:-1], study.info(run_id)
    (train, val, _), dtype = info.sizes, getattr(torch, config.dtype)
    x, y = torch.randn(train, len(info.features), dtype=dtype), torch.randint(info.outputs, (train,))
    optimizer = _OPTIMIZERS.get(config.optimizer, torch.optim.Adam)(model.parameters(), 1e-3)
    batches, times = torch.randperm(train).split(config.batch_rows(train)), []
    for rows in (batches * 30)[:30]:
        start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    start = time.perf_counter()
    with torch.no_grad():
        torch.nn.functional.cross_entropy(model(x[:val]), y[:val])
    return config.epochs * (time.perf_counter() - start + len(batches) * float(np.median(times)))


def measure(name: str, out: str) -> None:
    overrides, data = CORNERS[name].split(), None
    if overrides[:1] == ["rows"]:
        x = np.random.default_rng(0).standard_normal((1_000_000, 20), np.float32)
        data = x, x[:, :3].argmax(1)
    start = time.perf_counter()
    given = overrides[1:] if data else ["data=digits", *overrides]
    study = bpexp.sweep(*given, f"out={out}", "report=false", "device=cpu", data=data, quiet=True)
    seconds, configs = time.perf_counter() - start, {i: study.entry(i).run.config for i in study.runs.id}
    first = {config: run_id for run_id, config in configs.items()}
    plain = sum(n * autograd_seconds(study, first[r], r) for r, n in Counter(configs.values()).items())
    print(f"| {name} | {len(configs)} | {seconds:.2f} | {plain:.2f} | {plain / seconds:.1f} |")


def main() -> None:
    print("| sweep | runs | bpexp | autograd | times as fast |\n|---|---|---|---|---|", flush=True)
    for name in (name for name in CORNERS if any(part in name for part in sys.argv[1:] or [""])):
        with tempfile.TemporaryDirectory() as folder:
            code = f"from benchmarks.corners import measure; measure({name!r}, {folder + '/study'!r})"
            subprocess.run(
                [sys.executable, "-c", code], env=os.environ | {"BPEXP_CACHE": folder}, check=False
            )


if __name__ == "__main__":
    main()
