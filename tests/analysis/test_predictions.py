"""Reports and predictions for any model and task, and files that are enough to use a model."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import bpexp
from bpexp.analysis.methods import methods
from bpexp.cli.main import main
from bpexp.layers import Activate, Dense

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 2))


def sweep(folder, *overrides, **keywords):
    return bpexp.sweep("report=false", "workers=1", f"out={folder}", *overrides, quiet=True, **keywords)


def methods_text(study):
    return " ".join(line for section in methods(study.compare().findings) for line in section.lines)


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    coat = RANDOM.choice(["short", "long", "bald"], 200)
    kind = np.where((X[:, 0] > 0) | (coat == "long"), "dog", "cat")
    ids = ["=1+1", *(f"{number:04}" for number in range(1, 200))]
    table = pd.DataFrame({"id": ids, "weight": X[:, 0], "coat": coat, "kind": kind})
    table.to_csv(folder / "pets.csv", index=False)
    data = ["data=file", f"data.path={folder / 'pets.csv'}", "data.target=kind", "data.drop=[id]"]
    return sweep(folder / "study", *data, "epochs=20", "seed=0,1"), table, folder / "pets.csv"


def test_an_exported_file_is_enough_to_use_the_model(pets, tmp_path):
    study, table, _ = pets
    study.export(tmp_path / "model.safetensors")
    with safe_open(tmp_path / "model.safetensors", "pt") as file:
        about = {name: json.loads(text) for name, text in file.metadata().items() if name != "model"}
    columns = pd.get_dummies(table, columns=list(about["categories"]), prefix_sep="=")
    x = (columns[about["features"]].to_numpy(float) - about["shift"]) * about["scale"]
    W1, b1, W2, b2 = (
        load_file(tmp_path / "model.safetensors")[f"{i}.{n}"] for i in (0, 2) for n in ("weight", "bias")
    )
    z = torch.sigmoid(torch.tensor(x).float() @ W1.T + b1) @ W2.T + b2
    assert [about["classes"][index] for index in z.argmax(1)] == study.predict(table)["prediction"].tolist()
    assert about["targets"] == ["kind"]


def test_predict_keeps_a_column_as_it_was_written(pets, capsys):
    study, table, path = pets
    assert main(["predict", str(study.path), str(path), "--keep", "id", "--keep", "weight"]) == 0
    written = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str)
    assert list(written)[:3] == ["id", "weight", "prediction"]
    assert written["id"].tolist() == ["'=1+1", *table["id"][1:]]
    assert written["weight"].astype(float).tolist() == table["weight"].tolist()
    assert study.predict(table[::-1], keep="id")["id"].to_dict() == table["id"].to_dict()
    assert main(["predict", str(study.path), str(path), "--keep", "idd"]) == 2
    assert "Did you mean 'id'" in capsys.readouterr().err


@pytest.mark.parametrize("soft", [False, True])
def test_several_labels_to_a_row_are_reported_and_predicted(tmp_path, soft):
    y = 1 / (1 + np.exp(-3 * X)) if soft else (X > 0).astype(int)
    overrides = ["data.task=multilabel", "data.scale=none", "depth=0,1", "seed=0,1", "epochs=40", "lr=1"]
    study = sweep(tmp_path, *overrides, data=(X, y))
    table = study.report().table
    predicted = study.predict(X).filter(like="prediction_").to_numpy()
    if soft:
        assert (table["test_rmse"] < table["baseline"] / 3).all()
        assert np.abs(predicted - y).mean() < 0.05
    else:
        assert (table["test_accuracy"] > 0.9).all() and (table["baseline"] < 0.65).all()
        assert (predicted == y).mean() > 0.9 and set(predicted.flat) == {0, 1}
    assert "chance" not in study.compare().verdict
    assert "left as they are" in methods_text(study) and "Scaling and" not in methods_text(study)


def test_a_plug_in_model_is_compared_with_the_mlp_at_every_value_of_a_key_that_it_ignores(tmp_path):
    @bpexp.model("funnel")
    class Funnel:
        def layers(self, outputs):
            return [Dense(6), Activate("tanh"), Dense(5), Activate("tanh"), Dense(4), Dense(outputs)]

    study = sweep(tmp_path, "model=mlp,funnel", "depth=1,2", "seed=0,1", "epochs=10")
    comparison = study.compare()
    assert comparison.key == "model" and "funnel against mlp" in comparison.verdict
    assert comparison.differences.query("measure == 'test_accuracy'")["depth"].tolist() == [1, 2]
    assert "The model funnel is a plug-in" in methods_text(study)
    first_panel = study.plot("gradient_by_layer").axes[0]
    assert [len(line.get_xdata()) for line in first_panel.lines] == [2, 4]
