"""Ordinary data under default settings, on which bpexp 0.1 gave wrong answers."""

import io

import numpy as np
import pandas as pd
import pytest
import torch

from bpexp.cli.main import main
from bpexp.data.load import load
from bpexp.data.options import DataOptions


@pytest.mark.parametrize(("data", "bits"), [("xor", 2), ("parity", 4)])
def test_a_truth_table_is_predicted_as_it_was_scored(sweep, tmp_path, capsys, data, bits):
    study, rows = sweep(f"data={data}"), [f"{number:0{bits}b}" for number in range(2**bits)]
    (tmp_path / "rows.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    assert study.runs.test_accuracy.tolist() == [1]
    assert main(["predict", str(study.path), str(tmp_path / "rows.csv")]) == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out)).prediction
    assert predicted.tolist() == [row.count("1") % 2 for row in rows]


@pytest.mark.parametrize("shape", [(-1, 64), (-1, 8, 8)])
def test_bytes_are_learned_in_any_shape_and_container(sweep, shape):
    digits = load(DataOptions("digits"))
    x = (digits.x * 15).astype(np.uint8).reshape(shape)
    array, tensor = (sweep("epochs=10", data=(each, digits.y)).runs for each in (x, torch.tensor(x)))
    assert array.test_accuracy[0] == tensor.test_accuracy[0] > 0.9


def test_one_leftover_row_does_not_undo_the_training(sweep):
    random = np.random.default_rng(0)
    x = random.normal(size=(748, 2))
    y = x.sum(1) + random.normal(0, 2, 748) < -1.8
    study = sweep("seed=range(40)", data=(x, y))
    assert study.info(study.best()).sizes[0] == 14 * 32 + 1
    left_over, kept = study.runs.test_accuracy, sweep("seed=range(40) last_batch=keep", data=(x, y)).runs
    whole_batches = sweep("seed=range(40) data.train_size=448", data=(x, y)).runs.test_accuracy
    assert left_over.mean() == pytest.approx(whole_batches.mean(), abs=0.01)
    assert left_over.min() > 0.7 and kept.test_accuracy.min() < 0.65


def test_neither_an_id_nor_a_copy_gives_random_labels_away(sweep):
    random = np.random.default_rng(0)
    x, y = pd.DataFrame(random.normal(size=(150, 8))).add_prefix("x"), np.arange(150) >= 75
    order = random.permutation(150)
    with_id = x.assign(CUSTOMERID=5000 + 3 * np.arange(150)).iloc[order], y[order]
    for data in (with_id, (pd.concat([x] * 4), np.tile(y, 4))):
        runs = sweep("seed=range(10) optimizer=adam lr=0.03", data=data).runs
        assert runs.train_accuracy.min() > 0.95 and runs.test_accuracy.mean() < 0.62
