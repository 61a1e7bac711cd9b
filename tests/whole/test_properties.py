"""What must hold from a user's data to a study's numbers, whatever the data's form and the settings."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

TABLES = ("csv", "parquet", "frame")


class Skip(nn.Sequential):
    def forward(self, a):
        return a + super().forward(a)


class RMS(nn.Module):
    def __init__(self, units):
        super().__init__()
        self.gain = nn.Parameter(torch.empty(units, 1))

    def forward(self, z):
        return nn.functional.rms_norm(z, [len(self.gain)], self.gain[:, 0], 1e-5)


UNITS = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "swish": nn.SiLU,
}
NORMS = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d, "rms": RMS}


def by_plain_pytorch(example, file, x, outputs):
    """zᴸ in the target's units, from the exported file alone."""
    modules, inputs = [], x.shape[1]
    for _ in range(example.depth):
        norm = [NORMS[example.norm](6)] if example.norm != "none" else []
        block = [nn.Linear(inputs, 6, example.bias), *norm, UNITS[example.activation]()]
        modules += [Skip(*block)] if example.residual and inputs == 6 else block
        inputs = 6
    model = nn.Sequential(*modules, nn.Linear(inputs, outputs, example.bias)).double().eval()
    model.load_state_dict(load_file(file))
    with safe_open(file, "pt") as stored:
        shift, scale, mean, std = (
            np.array(json.loads(stored.metadata()[name]))
            for name in ("shift", "scale", "target_mean", "target_std")
        )
    return model(torch.tensor(np.nan_to_num((x - shift) * scale))).detach().numpy() * std + mean


def weights(study):
    """Every tensor that a run predicts with."""
    models = [study.model(run.id) for run in study.runs.itertuples() if run.status == "done"]
    assert models
    return [
        [
            *(tensor.tolist() for p in model.network.params for tensor in p.values()),
            *(getattr(model, name).tolist() for name in ("shift", "scale", "target_mean", "target_std")),
        ]
        for model in models
    ]


@pytest.mark.examples(12)
def test_predictions_and_the_exported_model_give_the_score_in_runs_csv(example, train, tmp_path):
    x, y = example.table(words=example.source in TABLES)
    given = example.given((x, y))
    study, data = train(example, given), given.load()
    (run,) = pd.read_csv(study.path / "runs.csv").itertuples()
    rows, rest = data.split(run.seed).test, given.x
    if rest is None:  # a built-in set
        y, rest = pd.DataFrame(np.array(data.info.classes)[data.y]), data.x
        rest = np.stack(np.divmod(np.arange(len(rest)), 23), 1) if example.source == "modular" else rest
    study.export(file := tmp_path / "model.safetensors")
    exported, right = by_plain_pytorch(example, file, data.x[rows], data.info.outputs), y.to_numpy()[rows]
    predicted = study.predict(rest).iloc[rows]
    if example.regression:
        for values in (predicted.to_numpy(), exported):
            rmse = np.sqrt(np.square(values - right).mean())
            assert rmse == pytest.approx(
                run.test_rmse, rel={"float32": 1e-5, "float64": 1e-12}[example.dtype]
            )
    else:
        for labels in (predicted.prediction.to_numpy(), np.array(data.info.classes)[exported.argmax(1)]):
            assert np.mean(labels == right[:, 0]) == pytest.approx(run.test_accuracy, abs=1e-12)


@pytest.mark.examples(6)
def test_the_same_numbers_in_another_dtype_or_container_give_the_same_run(example, train):
    one = example.on(example.container)
    x, y = one.table()
    others = [name for name in (*TABLES, "npz", "array", "tensor") if name != one.source]
    others = [
        name for name in others if "group" not in one.sampling or (name in TABLES) == (one.source in TABLES)
    ]
    other = one.on(others[example.number % len(others)])
    cells = dict.fromkeys("abcde", "float32" if one.cells == "float64" else "float64")
    first, second = train(one, one.given((x, y))), train(other, other.given((x.astype(cells), y)))
    assert weights(first) == weights(second)
    assert first.runs.filter(regex="^(train|val|test)_").equals(
        second.runs.filter(regex="^(train|val|test)_")
    )


def decisions(study):
    findings = study.compare("init_seed").findings
    (task,) = findings.grid.tasks
    return {
        "weights": weights(study),
        "inputs": task.info.features,
        "rate": [run.lr for setting in findings.grid.settings for run in setting.chosen.values()],
        "best": study.runs.id.tolist().index(study.best()),
        "level": task.levels,
        "tried": study.runs.lr.tolist(),
    }


def rates(example):
    grid = f"{example.rate / 3},{example.rate * 0.9},{example.rate}"
    return f"lr={'auto' if example.number % 4 == 1 else grid} init_seed=1,2"


@pytest.mark.examples(7)
def test_nothing_in_a_separate_test_set_decides_anything(example, train):
    example = example.on("array" if example.container == "npz" else example.container)
    words = example.source in TABLES
    table, test = example.table(words=words), example.table(40, words, seed=1)
    x, y = example.table(70, words, seed=2)
    x = x.assign(colour="violet", weight=1e4) if words else x // 8
    y = -y if example.regression else y.assign(y=y.y.max())
    first, second = (train(example, example.given(table, each), rates(example)) for each in (test, (x, y)))
    assert decisions(first) == decisions(second)
    assert not first.runs.test_loss.equals(second.runs.test_loss)


@pytest.mark.examples(7)
def test_nothing_in_the_test_rows_of_a_split_decides_anything(example, train):
    """Classes stay as they are: the split is stratified by them, so other labels are another split."""
    example = example.on(example.container)
    x, y = example.table(words=example.source in TABLES)
    given = example.given((x, y))
    first, rows = train(example, given, rates(example)), given.load().split(example.number).test
    x.loc[rows, "a"] //= 4
    if example.regression:
        y.loc[rows] *= -3
    second = train(example, example.given((x, y)), rates(example))
    assert decisions(first) == decisions(second)
    assert not first.runs.test_loss.equals(second.runs.test_loss)


@pytest.mark.examples(6)
def test_one_row_more_moves_the_mean_score_by_no_more_than_seed_noise(example, train):
    """The row is the one that is left over after the last whole batch."""
    example = example.on({"xor": "iris", "parity": "digits"}.get(example.source, example.source))
    table, scores = example.table(300, example.source in TABLES), []
    for rows in (64, 65):
        given = example.given(table)
        given.options["train_size"] = rows
        runs = train(example, given, f"seed=range(40) lr={3 * example.rate} check=false").runs
        scores.append(runs.set_index("seed")["test_rmse" if example.regression else "test_accuracy"])
    fewer, more = scores
    assert abs(more.mean() - fewer.mean()) <= 3 * np.hypot(fewer.sem(), more.sem())
