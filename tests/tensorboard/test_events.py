"""The event files, read back with TensorBoard's own readers."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data

import bpexp
from bpexp.study.reader import StoredStudy
from bpexp.study.tfrecords import read_events, scalar_records


def folders(study):
    """By id, wherever in the study TensorBoard would find a run."""
    return {path.parent.name.rpartition(",")[2]: path.parent for path in study.rglob("*tfevents*")}


def labels(study):
    return sorted(folder.name.rpartition(",seed=")[0] for folder in folders(study).values())


def load(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0, "histograms": 0}).Reload()


def settings(folder):
    content = load(folder).SummaryMetadata(SESSION_START_INFO_TAG).plugin_data.content
    values = parse_session_start_info_plugin_data(content).hparams
    return {key: getattr(value, value.WhichOneof("kind")) for key, value in values.items()}


def test_records_hold_any_step_and_value(tmp_path):
    epochs = np.array([0, 1, 127, 128, 16383, 16384, 10**7])
    values = np.random.default_rng(0).normal(size=(2, 7, 2))
    values[1, :4, 0] = 0, np.nan, -np.inf, 1e300
    content = b"".join(
        block[1].tobytes()
        for block in scalar_records({"a": values[..., 0], "好/b": values[..., 1]}, epochs, 5.0)
    )
    (tmp_path / "events").write_bytes(content)
    events = list(LegacyEventFileLoader(str(tmp_path / "events")).Load())

    values[1, 3, 0] = np.inf  # too large for float32
    assert [event.step for event in events] == epochs.tolist()
    found = [[value.simple_value for value in event.summary.value] for event in events]
    np.testing.assert_array_equal(found, values[1].astype(np.float32))
    for cut in range(1, 20):
        assert [event.step for event in read_events(content[:-cut])] == epochs[:-1].tolist()


def test_each_row_is_one_run_with_its_curves_and_metrics(study, train):
    runs = train("depth=0,1 lr=0.1,1e6 output=linear loss=squared_error keep=best epochs=12 seed=0,1")
    assert set(runs.status) == {"done", "diverged"}
    assert folders(study).keys() == set(runs.index)
    for run_id, folder in folders(study).items():
        log, row = load(folder), runs.loc[run_id]
        for tag in ("train/loss", "train/lr", "val/loss", "val/accuracy", "delta_norm/layer_1"):
            epochs, values = StoredStudy(study).curves([run_id], tag)[run_id]
            assert [point.step for point in log.Scalars(tag)] == epochs.tolist()
            with np.errstate(over="ignore"):
                np.testing.assert_array_equal([p.value for p in log.Scalars(tag)], values.astype(np.float32))
        if row.status == "done":
            assert [point.step for point in log.Scalars("val/loss")] == list(range(13))
            for name in ("val_accuracy", "test_accuracy", "val_loss", "train_loss", "kept_epoch"):
                assert [point.value for point in log.Scalars(f"final/{name}")] == [np.float32(row[name])]
        else:
            assert "final/val_accuracy" not in log.Tags()["scalars"]


def test_a_single_run_has_histograms_of_its_weights(study, train):
    (run_id,) = train("depth=1 width=50 epochs=2").index
    weights = bpexp.load(study).network(run_id).weights[0].numpy()
    counts, edges = np.histogram(weights, 30)
    last = load(folders(study)[run_id]).Histograms("weights/layer_1")[-1]
    assert last.step == 2
    assert last.histogram_value.bucket == counts.tolist()
    assert last.histogram_value.bucket_limit == pytest.approx(edges[1:], abs=1e-6)


def test_all_runs_have_the_same_hparams_with_the_same_types(study, train):
    train("depth=0,1 optimizer=sgd,adam batch_size=8,full epochs=1")
    train("data=parity data.bits=3 hidden=[3,2] patience=2 lr_scales=[1,2,3] schedule=step epochs=1")
    rows = [settings(folder) for folder in folders(study).values()]
    assert len(rows) == 9
    assert len({frozenset((key, type(value)) for key, value in row.items()) for row in rows}) == 1
    assert {(row["optimizer"], row["beta1"]) for row in rows} == {("sgd", -1), ("adam", 0.9)}


@pytest.mark.parametrize("number", [1, 2])
def test_a_released_study_that_is_extended_has_one_type_for_each_hparam(study, train, number):
    shutil.copytree(Path(__file__).parents[1] / "resilience" / "fixtures" / f"format-{number}", study)
    runs = train("epochs=1")
    assert len(runs) == 5 and folders(study).keys() == set(runs.index)
    rows = [settings(folder) for folder in folders(study).values()]
    assert len({frozenset((key, type(value)) for key, value in row.items()) for row in rows}) == 1
    assert all(load(folder).Scalars("val/loss") for folder in folders(study).values())


def test_names_follow_the_whole_study_and_leave_out_what_follows_from_them(study, train):
    train("depth=1,2 lr=0.1 epochs=1")
    assert labels(study) == [f"depth={depth},loss=cross_entropy,lr=0.1" for depth in (1, 2)]
    train("depth=1 lr=0.1 epochs=1 optimizer=adam")
    assert labels(study) == [
        f"depth={depth},loss=cross_entropy,lr=0.1,optimizer={optimizer}"
        for depth, optimizer in ((1, "adam"), (1, "sgd"), (2, "sgd"))
    ]


def test_a_long_path_with_markup_gives_a_short_plain_name_and_an_exact_hparam(study, train, tmp_path):
    deep = tmp_path / ("好" * 80)
    deep.mkdir(parents=True)
    markup = "&amp;" if os.name == "nt" else "<b>"
    paths = [deep / f"瓜 {markup}$x$=_1.csv", deep / "[a](b).csv"]
    for n, path in enumerate(paths):
        path.write_text("x,y\n" + "".join(f"{i / 7 + n},{'ab'[i % 2]}\n" for i in range(40)))
        train("data=file epochs=1", f"data.path={path}")
    assert {settings(folder)["data.path"] for folder in folders(study).values()} == set(map(str, paths))
    assert any("瓜" in label for label in labels(study))
    for folder in folders(study).values():
        assert len(folder.name.encode()) < 200
        assert not set(folder.name) & set('<>$[]():"\\|?* ')


def test_an_abandoned_run_leaves_tensorboard_and_comes_back_whole(study, train, interrupt):
    interrupt("lr=0.1 epochs=6", 3)
    assert len(folders(study)) == 1
    assert set(train("lr=0.2 epochs=1").index) == folders(study).keys()
    runs = train("lr=0.1 epochs=6")
    (run_id,) = runs.index[runs.epochs == 6]
    assert [point.step for point in load(folders(study)[run_id]).Scalars("val/loss")] == list(range(7))


def test_repeating_a_sweep_touches_no_event_file(study, train):
    def times():
        train("lr=0.1,1 epochs=1")
        return {path: path.stat().st_mtime_ns for path in study.rglob("*tfevents*")}

    assert times() == times() != {}
