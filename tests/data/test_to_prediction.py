"""From a user's data through a sweep to its report and predictions."""

import numpy as np
import pandas as pd
import pytest

import bpexp

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3)).round(3)
FRAME = pd.DataFrame(X, columns=list("abc"))
LINE = 100 + X @ [20, -10, 5]


@pytest.fixture
def sweep(tmp_path):
    def sweep(settings, table=None, **arrays):
        overrides = [*settings.split(), "diagnostics_every=0", "workers=1", f"out={tmp_path / 'study'}"]
        if table is not None:
            table.to_csv(tmp_path / "table.csv", index=False)
            overrides += ["data=file", f"data.path={tmp_path / 'table.csv'}"]
        study = bpexp.sweep(*overrides, "report=false", quiet=True, **arrays)
        assert set(study.runs.status) == {"done"}
        return study

    return sweep


def rmse(study, x, y):
    return np.sqrt(np.mean((study.predict(x).prediction - y) ** 2))


def test_an_unscaled_linear_network_learns_the_true_coefficients(sweep):
    study = sweep("data.scale=none data.split=[1,0,0] depth=0 lr=0.1 epochs=60", FRAME.assign(y=LINE))
    net = study.network()
    np.testing.assert_allclose(net.weights[0].ravel(), [20, -10, 5], atol=1e-3)
    np.testing.assert_allclose(net.biases[0].ravel(), [100], atol=1e-3)
    assert rmse(study, FRAME, LINE) < 1e-2
    assert study.runs.test_baseline_rmse[0] == pytest.approx(LINE.std())


def test_scores_are_those_of_the_given_rows(sweep):
    train, val, test = ((X[rows], LINE[rows]) for rows in np.split(np.arange(200), [120, 170]))
    study = sweep("depth=0 lr=0.01 epochs=3", data=train, val=val, test=test)
    assert study.runs.val_rmse[0] == pytest.approx(rmse(study, *val), rel=1e-4)
    assert study.runs.test_rmse[0] == pytest.approx(rmse(study, *test), rel=1e-4)


def test_the_test_score_is_that_of_the_latest_rows(sweep):
    table = FRAME.assign(day=pd.date_range("2024-01-01", periods=200), y=LINE)
    study = sweep("depth=0 lr=0.01 epochs=3", table)
    assert study.runs.test_rmse[0] == pytest.approx(rmse(study, table[160:], LINE[160:]), rel=1e-4)


def test_seeds_with_uneven_groups_all_train(sweep):
    table = FRAME.assign(site=np.sqrt(np.arange(200)).astype(int), label=X[:, 0] > 0)
    study = sweep("data.group=site data.folds=3 seed=0,1,2 depth=0 lr=1 epochs=10", table)
    assert len(study.runs) == 3 and study.runs.test_accuracy.min() > 0.85


def test_several_labels_are_predicted_and_scored_by_label(sweep):
    tags = pd.DataFrame(X > [0, 0.5, -0.5], columns=list("tuv")).astype(int)
    settings = "data.target=[t,u,v] data.task=multilabel data.split=[1,0,0] depth=0 lr=1 epochs=20"
    study = sweep(settings, FRAME.join(tags))
    right = study.predict(FRAME)[[f"prediction_{name}" for name in tags]].to_numpy() == tags.to_numpy()
    assert study.runs.test_accuracy[0] == pytest.approx(right.mean()) and right.mean() > 0.95


def test_a_convolution_on_a_tables_rows_predicts_from_either_shape(sweep):
    signals = RNG.normal(5, 1, size=(120, 2, 6)).round(2)
    label = (signals[:, 0].sum(axis=1) > 30).astype(int)
    table = pd.DataFrame(signals.reshape(120, -1)).add_prefix("x").assign(label=label)
    settings = "model=cnn cnn.depth=1 cnn.channels=2 depth=0 data.shape=[2,6] data.split=[1,0,0] epochs=5"
    study = sweep(settings, table)
    predicted = study.predict(signals).prediction
    assert predicted.tolist() == study.predict(table).prediction.tolist()
    assert study.runs.test_accuracy[0] == pytest.approx(np.mean(predicted == label))
