"""Real servers, left running while a study is interrupted, resumed and extended."""

import os

import numpy as np
import pytest

SWEEP = "depth=1 output=linear loss=squared_error lr=0.01,0.1,1e6 seed=0,1 epochs=8"
ACCURACY = {"tag": "final/val_accuracy"}


def ids(names):
    return sorted(name.rpartition(",")[2] for name in names)


def test_servers_follow_a_study(study, train, interrupt, serve):
    servers = []

    def shows_epochs(count):
        def check(server):
            steps = [steps for name, (steps, _) in server.curves("val/loss").items() if "lr=0.1," in name]
            assert steps == [list(range(count + 1))] * 2

        return check

    def while_training():
        servers.extend(serve(kind, study) for kind in ("fast", "python", "board"))
        for server in servers:
            server.eventually(shows_epochs(4))

    interrupt(SWEEP, 4, while_training)
    for path in study.rglob("*tfevents.[1-9]*"):
        with path.open("ab") as file:
            file.write(b"\x40\0\0\0\0")  # as if it had been killed in mid-write

    runs = train(SWEEP)
    assert set(runs.status) == {"done", "diverged"}

    def shows_every_row(server):
        assert ids(server.runs()) == sorted(runs.index)
        has_metrics = os.name != "nt" or server is servers[-1]  # see the manual's limits
        for order, sign in (("ORDER_ASC", 1), ("ORDER_DESC", -1)) if has_metrics else ():
            listed = [row["name"] for row in server.rows(metric=ACCURACY, order=order)]
            expected = sign * np.sort(sign * runs.val_accuracy)  # NaN last
            assert runs.val_accuracy[listed].tolist() == pytest.approx(expected, nan_ok=True)
        statuses = {row["name"]: row["sessions"][0]["status"] for row in server.rows()}
        assert statuses == runs.status.map({"done": "STATUS_SUCCESS", "diverged": "STATUS_FAILURE"}).to_dict()

    for server in servers:
        server.eventually(shows_epochs(8))
        server.eventually(shows_every_row)

    runs = train(
        "depth=1 output=linear loss=squared_error lr=0.01 epochs=8 batch_size=8,64,full init=fan_in,he"
    )

    def opens_on_the_new_keys(server):
        assert server.columns() == (
            ["batch_size", "init", "lr", "seed"],
            ["val_accuracy", "test_accuracy", "val_loss", "train_loss", "grad_error"],
        )
        rows = server.rows(hparam="batch_size", order="ORDER_ASC")
        sizes = dict.fromkeys(row["hparams"]["batch_size"].strip() for row in rows)
        assert list(sizes) == ["8", "16", "64", "full"]

    for server in servers:
        server.eventually(shows_every_row)
        server.eventually(opens_on_the_new_keys)
