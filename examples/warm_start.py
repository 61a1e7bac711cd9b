"""Start from a stored run's weights, to learn a related function from few rows."""

import sys
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

import bpexp


@bpexp.callback("warm")
class WarmStart:
    weights: Path | None = None  # an exported run. The file's content is part of the new run's id

    def before_epoch(self, run):
        if run.epoch == 0:
            stored = load_file(self.weights)
            for place, p in enumerate(run.net.params):
                if p:
                    p["W"].copy_(stored[f"{place}.weight"])
                    p["b"].copy_(stored[f"{place}.bias"][:, None])


def task(rows, tilt):
    x = np.random.default_rng(rows).uniform(-2, 2, (rows, 2))
    return x, np.sin(2 * x[:, 0]) * np.cos(2 * x[:, 1]) + tilt * x[:, 0]


def train(*overrides):
    # Unscaled, so that the weights mean the same for both tasks.
    setup = "data.scale=none depth=2 activation=tanh optimizer=adam lr=0.01 epochs=100 out=studies/warm_start"
    source = bpexp.sweep(*setup.split(), *overrides, data=task(2000, tilt=0))
    weights = source.path / f"{source.best()}.safetensors"
    if not weights.exists():
        source.export(weights)
    grid = ["callback=none,warm", f"warm.weights={weights}", "seed=range(5)"]
    return bpexp.sweep(*setup.split(), *grid, *overrides, data=task(100, tilt=0.2))


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    print(study.compare("callback"))
    study.plot("val/rmse").savefig("studies/warm_start.png")
