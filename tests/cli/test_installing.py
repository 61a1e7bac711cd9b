"""bpexp works outside the checkout, with its config, data and Hydra plug-in, and without a compiler."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

OFFLINE = "--no-deps", "--no-build-isolation", "--no-index"


def call(*argv, cwd=None, **variables):
    """The checkout's PYTHONPATH would hide the installed copy."""
    env = os.environ | {"PYTHONPATH": ""} | variables
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_sweeps_natively_without_a_compiler(tmp_path, source):
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    home = tmp_path / "env"
    venv.create(home)
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    programs = Path(paths["scripts"])
    python = programs / "python"
    # The dependencies are borrowed. A folder named in a .pth file has its own .pth files ignored, and with
    # them the editable install.
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", package)

    assert call(python, "-c", "import bpexp; print(bpexp.__file__)", cwd=tmp_path).startswith(str(home))
    small = "depth=1,2", "lr=1,3", "seed=0,1", "epochs=2", "engine=native", "device=cpu"
    kernels = tmp_path / "kernels"
    bare = {"PATH": str(programs), "BPEXP_CACHE": str(kernels)}  # Python and bpexp are its only programs
    out = call(programs / "bpexp", "sweep", "experiment=depth_vs_loss", *small, cwd=tmp_path, **bare)
    assert any(kernels.iterdir())
    assert "16 runs: 16 done" in out and (tmp_path / "study" / "report" / "index.html").is_file()
