"""On every system, the native engine trains float32 runs to the weights that bpexp 0.2 got on x86-64 Linux.

same-bits.safetensors holds that release's `exported(...)` of each case. Never regenerate a fixture.
"""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import bpexp

FIXTURE = Path(__file__).parent / "fixtures" / "same-bits.safetensors"
CASES = {
    "plain": "lr=1 weight_decay=0.01 schedule=cosine",
    "momentum": "activation=tanh loss=squared_error optimizer=nesterov lr=0.1 clip=0.5 warmup=1 keep=best",
    "dropout": "activation=relu output=softmax init=he optimizer=adamw lr=0.01 weight_decay=0.1 dropout=0.2",
    "layer_norm": "activation=leaky_relu norm=layer residual=true optimizer=rmsprop lr=0.01 init=glorot",
    "batch_norm": "norm=batch optimizer=adam lr=0.01 label_smoothing=0.1 class_weight=balanced",
    "feedback": "rule=feedback_alignment activation=tanh lr=0.3 last_batch=keep",
    "regression": "data.task=regression activation=tanh optimizer=momentum lr=0.01 bias=false",
}


def rows():
    """Return 150 distinct rows in three classes, made by whole-number arithmetic that no system rounds."""
    x = np.arange(1, 151)[:, None] * np.array([37, 59, 83, 101, 131]) % 157
    y = (x[:, 0] > x[:, 1]).astype(int) + (x[:, 2] > 100)
    return x / 64, y


def exported(case, folder):
    """Train two seeds of the case, and return the ids and the tensors that `export` writes."""
    overrides = f"{CASES[case]} hidden=[6,6] batch_size=16 epochs=5 seed=0,1 device=cpu engine=native"
    study = bpexp.sweep(
        *overrides.split(), f"out={folder / 'study'}", "report=false", data=rows(), quiet=True
    )
    tensors = {}
    for run_id in study.runs.id:
        study.export(folder / run_id, run_id)
        for name, tensor in load_file(folder / run_id).items():
            tensors[f"{case}/{run_id}/{name}"] = tensor
    return tensors


@pytest.mark.parametrize("case", CASES)
def test_a_sweep_has_the_released_ids_and_weights(case, tmp_path):
    released = {name: tensor for name, tensor in load_file(FIXTURE).items() if name.startswith(f"{case}/")}
    trained = exported(case, tmp_path)
    assert released
    assert sorted(trained) == sorted(released)
    for name, tensor in released.items():
        assert trained[name].tobytes() == tensor.tobytes(), name
