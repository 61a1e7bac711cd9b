"""A network that a release stored with plug-ins still predicts and exports, unless they have been edited."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

import bpexp

FIXTURES = Path(__file__).parent / "fixtures"
CODE = FIXTURES / "format_2_plugins.py"
ROWS = [[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "format-2-plugins", tmp_path / "study")


def test_each_network_gives_the_outputs_that_the_release_gave(folder):
    study = bpexp.load(folder, plugins=[CODE])
    released = json.loads((FIXTURES / "format-2-plugins-outputs.json").read_text())
    assert len(released) == 4
    for run, outputs in released.items():
        assert study.outputs(run, ROWS).tolist() == [pytest.approx(row, abs=1e-12) for row in outputs]
        study.export(folder / run, run)
        assert len(load_file(folder / run)) > 4


@pytest.mark.parametrize(
    ("edit", "activation", "norm"),
    [
        (("F.softplus(z).tanh()", "F.softplus(z + 1e-9).tanh()"), "mish", "log_norm"),
        (("linspace(0, 1,", "linspace(0, 2,"), "mish", "log_norm"),
        (("z.shape[-2]", "min(z.shape[-2], 5)"), "mish", "by_width"),
        (("z.atan()", "z.clamp(max=1e9).atan()"), "arctan", "log_norm"),
    ],
)
def test_an_edited_one_is_refused(folder, edit, activation, norm):
    (folder / "edited.py").write_text(CODE.read_text().replace(*edit))
    study = bpexp.load(folder, plugins=[folder / "edited.py"])
    (run,) = study.runs.query("activation == @activation and norm == @norm").id
    with pytest.raises(bpexp.InputError, match="has changed"):
        study.network(run)
