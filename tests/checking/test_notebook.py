import pytest
import torch

import bpexp
from bpexp.checking.pages import Page, TextTable

SETUP = """
import torch, bpexp
net, x, y = bpexp.Network([4, 3, 3], norm="layer"), torch.ones(1, 4), [0]
"""


def test_a_notebook_shows_checks_steps_and_comparisons_as_tables(tmp_path):
    nbclient = pytest.importorskip("nbclient")
    from nbformat.v4 import new_code_cell, new_notebook

    cells = SETUP, "bpexp.check(net, x, y)", "bpexp.explain(net, x, y, optimizer='adam')"
    sweep = "arms={a:{width:2},b:{width:4}}", "seed=0,1", "epochs=3", "report=false", f"out={tmp_path}/<i>"
    cells += (f"bpexp.sweep(*{sweep!r}, quiet=True).compare()",)
    notebook = nbclient.execute(new_notebook(cells=[new_code_cell(cell) for cell in cells]))
    check, step, comparison = (cell.outputs[-1].data for cell in notebook.cells[1:])
    assert ">∂C/∂gain</th>" in check["text/html"]
    assert "PASSED" in check["text/plain"]
    assert "Update, layer 1:  W by adam" in step["text/html"]
    assert step["text/html"].count("<table") == step["text/plain"].count("\n\n") - 1  # all but the loss
    assert comparison["text/html"].count("<tr>") == 3
    assert ">test accuracy</th>" in comparison["text/html"]
    assert "<b>Test accuracy, " in comparison["text/html"]
    assert "/<i>" in comparison["text/plain"]  # in a command that the verdict suggests
    assert "/&lt;i&gt;" in comparison["text/html"]
    assert "<i>" not in comparison["text/html"]


def test_text_in_a_page_stays_text():
    class Mine(Page):
        def sections(self):
            return [["<i>"], TextTable([["<i>"], ["<i>"]], "<i>", ["<i>"])]

    assert Mine()._repr_html_().count("&lt;i&gt;") == 5


def test_explain_shows_the_step_that_fit_takes_and_leaves_the_network_alone():
    net, x, y = (
        bpexp.Network([2, 3, 2], norm="batch", dtype=torch.float64),
        [[1, 2], [0, 1], [3, 1]],
        [0, 1, 1],
    )
    settings = {"lr": 0.3, "optimizer": "momentum", "clip": 0.2, "warmup": 2, "dropout": 0.3, "seed": 1}
    before = net.weights[0].clone()
    text = str(bpexp.explain(net, x, y, label_smoothing=0.1, **settings))
    assert torch.equal(before, net.weights[0])
    bpexp.fit(net, x, y, batch_size=3, order=[[0, 1, 2]], label_smoothing=0.1, **settings)
    assert not torch.equal(before, net.weights[0])
    assert all(text.count(f"{value:.9g}") >= 2 for value in net.weights[0].flatten())
    with pytest.raises(bpexp.InputError, match="Did you mean 'optimizer'"):
        bpexp.explain(net, x, y, optimiser="adam")
