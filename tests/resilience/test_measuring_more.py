"""A stored run that lacks what is asked for is trained again, and loses nothing by it."""

import bpexp
from bpexp.backprop.metrics import METRICS
from bpexp.backprop.plugins import PLUGINS

GRID = "epochs=12 seed=0,1"


def test_metrics_and_finer_curves_add_up(folder, other, trained):
    folder.sweep(f"{GRID} metrics=[nll] eval_every=4")
    for more in ("metrics=[ece] eval_every=4", "eval_every=6", "eval_every=2 diagnostics_every=3"):
        trained.clear()
        folder.sweep(f"{GRID} {more}")
        assert trained
    trained.clear()
    folder.sweep(f"{GRID} metrics=[ece,nll] eval_every=4")
    assert not trained
    other.sweep(f"{GRID} metrics=[nll,ece] eval_every=2 diagnostics_every=1")
    assert (folder.rows(), folder.curves()) == (other.rows(), other.curves())


def test_a_changed_plugin_is_measured_anew(folder):
    def register(factor):
        bpexp.metric("own")(type("Own", (), {"rows": lambda self, z, y: factor * y.sum(-2)}))

    for factor in (1, 2):
        register(factor)
        assert folder.sweep(f"{GRID} metrics=[own]").runs.test_own.tolist() == [factor] * 2


def test_a_plugins_values_stay_without_its_code(folder):
    bpexp.metric("top")(type("Top", (), {"rows": lambda self, z, y: z.amax(-2)}))
    measure = staticmethod(lambda run: {"size": run.net.weights[0].norm(), "first": run.net.weights[0][0]})
    bpexp.metric("weights")(type("Weights", (), {"measure": measure}))

    def values(study):
        curves = [study.curves(study.runs.id, tag) for tag in ("val/top", "size", "first")]
        logged = {key: points for key, points in folder.curves().items() if key[1] in ("val/top", "size")}
        points = [(list(epochs), y.tolist()) for curve in curves for epochs, y in curve.values()]
        return study.runs[["val_top", "test_top", "size"]].to_dict(), points, logged

    first = values(folder.sweep(f"{GRID} metrics=[top,weights] eval_every=4"))
    for name in ("top", "weights"):
        del PLUGINS["metric", name], METRICS[name]
    for more in ("metrics=[ece] eval_every=4", "metrics=[nll] eval_every=2"):
        study = folder.sweep(f"{GRID} {more}")
        assert values(study) == first and study.runs.test_ece.notna().all()


def test_a_metric_that_raises_costs_a_finished_run_nothing(folder, capsys, monkeypatch):
    def late(meters, rows):
        raise ValueError("oops")

    folder.sweep(GRID)
    before = folder.rows(), folder.curves()
    monkeypatch.setattr("bpexp.sweeps.worker.SECONDS", 0)  # so that it has begun to replace its curves
    monkeypatch.setattr("bpexp.training.compiled_metrics.Metrics.columns", late)
    study = folder.sweep(f"{GRID} metrics=[nll]")
    assert "2 runs failed" in capsys.readouterr().err
    assert (folder.rows(), folder.curves()) == before
    assert len(study.predict([[5, 3, 1, 0]])) == 1
    monkeypatch.undo()
    assert folder.sweep(f"{GRID} metrics=[nll]").runs.test_nll.notna().all()


def test_scores_that_change_with_the_engine_are_owned_up_to(folder, capsys):
    first = folder.sweep(f"{GRID} lr=3 engine=torch").runs.val_loss
    second = folder.sweep(f"{GRID} lr=3 metrics=[nll]", quiet=False).runs.val_loss
    assert f"The scores of {(first != second).sum()} run" in capsys.readouterr().err
    folder.sweep(f"{GRID} lr=3 metrics=[ece]", quiet=False)
    assert "The scores of" not in capsys.readouterr().err
