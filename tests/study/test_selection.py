import os

import pandas as pd
import pytest

import bpexp
from bpexp.study.files import replace_file


def test_an_earlier_sweep_is_as_it_was(train):
    first = train("depth=1,2 lr=0.1,1 seed=0,1")
    rows, study = first.latest_runs, train("depth=3")
    assert list(study.sweeps) == [1, 2] and len(study.latest_runs) == 1
    earlier = study.select(sweep=1)
    assert type(earlier) is bpexp.Study and earlier.latest == first.latest and earlier.best() == first.best()
    pd.testing.assert_frame_equal(earlier.latest_runs, rows)
    assert len(study.latest_runs) == 1


def test_all_sweeps_vary_what_tells_their_runs_apart(train):
    train("depth=1,2 lr=0.1,1 seed=0")
    whole = train("depth=1,2 lr=0.1,1 seed=1 optimizer=adam").select(all=True)
    assert whole.latest.swept == ("depth", "lr", "optimizer", "seed")  # not hidden, nor beta1
    assert len(whole.latest_runs) == 8
    whole = train("depth=1 lr=3 epochs=2").select(all=True)
    assert whole.latest.swept == ("depth", "lr", "optimizer", "epochs", "seed")

    part = whole.select(where={"depth": "2", "lr": [0.1, 3]})
    assert part.latest.swept == ("optimizer", "seed")
    assert part.latest_runs[["depth", "lr"]].to_numpy().tolist() == [[2, 0.1]] * 2
    assert part.select(where={"beta1": None}).latest_runs.optimizer.tolist() == ["sgd"]


@pytest.mark.parametrize("wanted", [False, "false", None])
def test_a_data_key_is_found_at_its_default(train, wanted):
    study = train("data.shuffle_features=false,true seed=0")
    part = study.select(where={"data.shuffle_features": wanted})
    assert part.latest_runs.id.tolist() == train("seed=0").latest_runs.id.tolist()


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"sweep": 2}, "no sweep 2"),
        ({"sweep": 1, "all": True}, "Leave one out"),
        ({"where": {"dept": 1}}, "Did you mean 'depth'"),
        ({"where": {"depth": 3}}, "depth=3.\nChoose from: 1, 2"),
    ],
)
def test_an_empty_selection_is_explained(train, choice, message):
    with pytest.raises(bpexp.InputError, match=message):
        train("depth=1,2").select(**choice)


def test_runs_are_filed_under_the_path_that_their_sweep_named(train, out, tmp_path):
    def write(path, shift):
        path.write_text("x,y\n" + "".join(f"{i / 7 + shift},{'ab'[i % 2]}\n" for i in range(40)))

    data, old = tmp_path / "data.csv", tmp_path / "old.csv"
    write(data, 0)
    (old_id,) = set(train(f"data=file data.path={data} seed=0,1").runs.data_id)
    data.rename(old)
    write(data, 1)
    study = train(f"data=file data.path={old},{data} seed=range(4)")
    for rows in (study.latest_runs, study.select(all=True).latest_runs, pd.read_csv(out / "runs.csv")):
        assert rows["data.path"].value_counts().to_dict() == {str(old): 4, str(data): 4}
        assert set(rows["data.path"][rows.data_id == old_id]) == {str(old)}
    assert set(study.select(sweep=1).latest_runs["data.path"]) == {str(data)}


def test_a_file_is_replaced_whole_while_another_is_being_written(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: replace_file(tmp_path / "b.png", b"png"))
    replace_file(tmp_path / "a.pdf", b"pdf", durable=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.pdf": b"pdf", "b.png": b"png"}
