"""bpexp works outside the checkout, with its config, data and Hydra plug-in."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

OFFLINE = "--no-deps", "--no-build-isolation", "--no-index"


def call(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_sweeps(tmp_path, source):
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    home = tmp_path / "env"
    venv.create(home)
    python = home / "bin" / "python"
    # The dependencies are borrowed. A folder named in a .pth file has its own .pth files ignored, and with
    # them the editable install.
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", package)

    assert call(python, "-c", "import bpexp; print(bpexp.__file__)", cwd=tmp_path).startswith(str(home))
    small = "depth=1,2", "lr=1,3", "seed=0,1", "epochs=2"
    out = call(home / "bin" / "bpexp", "sweep", "experiment=depth_vs_loss", *small, cwd=tmp_path)
    assert "16 runs: 16 done" in out and (tmp_path / "study" / "report" / "index.html").is_file()
