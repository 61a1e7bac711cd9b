from pathlib import Path

import pytest

from bpexp.data.load import load
from bpexp.data.options import DataOptions


@pytest.fixture
def shared_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data files are not beside this checkout")
    return folder


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return write


@pytest.fixture
def read(write):
    """Load text or bytes as a user's file."""
    return lambda content, **options: load(DataOptions("file", write(content), **options))
