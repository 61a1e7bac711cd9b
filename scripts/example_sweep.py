"""A sweep from Python: does momentum help a deep sigmoid network? Run it as `example_sweep.py [FOLDER]`."""

import sys

import bpexp

folder = sys.argv[1] if len(sys.argv) > 1 else "example_study"
study = bpexp.sweep(
    "data=iris",
    "depth=1,4",
    "optimizer=sgd,momentum",
    "lr=0.01,0.03,0.1,0.3,1,3,10",
    "epochs=100",
    "seed=range(10)",
    f"out={folder}",
)

by_optimizer = study.compare("optimizer")
print(by_optimizer)

# The same runs answer other questions, and the answers are DataFrames.
by_depth = study.compare("depth").differences
print(
    by_depth[["optimizer", "measure", "difference", "low", "high", "outcome"]].round(3).to_string(index=False)
)

# A plot is an ordinary matplotlib figure.
figure = study.plot("learning_curves", "optimizer")
for axes in figure.axes:
    axes.set_xlim(0, 50)
figure.savefig(study.path / "first_epochs.png", dpi=200)
