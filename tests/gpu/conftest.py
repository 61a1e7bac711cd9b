import pytest
from pytest import approx


@pytest.fixture
def same_as_on_the_cpu(sweep):
    def compare(grid, columns=("train_loss", "val_loss", "test_accuracy"), **data):
        cpu = sweep(f"{grid} dtype=float64 engine=torch", **data).runs
        gpu = sweep(f"{grid} dtype=float64 device=cuda", **data).runs
        assert set(gpu.status) == {"done"}
        assert gpu[list(columns)].to_numpy() == approx(cpu[list(columns)].to_numpy(), abs=1e-9)

    return compare
