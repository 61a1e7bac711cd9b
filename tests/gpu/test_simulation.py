"""The simulated GPU keeps CUDA's rules, and catches faults that are planted in bpexp."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from pytest import approx

from bpexp.engine import interpreter, stacked

pytestmark = pytest.mark.usefixtures("simulated")

GRID = "batch_size=32 epochs=4 dtype=float64"


def captured(action):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            action()
        finally:
            graph.capture_end()
    return graph


def test_values_are_real_and_stay_on_their_device():
    x = torch.nn.Parameter(torch.arange(4.0, device="cuda"))
    x[1:].square().sum().backward()
    assert x.grad.device == torch.device("cuda:0")
    assert x.grad.cpu().numpy().tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.cat([x, x.to("cuda:1")]),
        lambda x: torch.ones(2)[x.long()],
        lambda x: torch.tensor(0.0).add_(x.sum()),
        lambda x: x[:1].numpy(),
    ],
)
def test_devices_dont_mix(misuse):
    with pytest.raises((RuntimeError, TypeError), match="device"):
        misuse(torch.ones(2, device="cuda"))


def test_a_new_thread_starts_on_the_first_gpu():
    with torch.cuda.device(1), ThreadPoolExecutor(1) as pool:
        assert torch.ones(1, device="cuda").device.index == 1
        assert pool.submit(lambda: torch.ones(1, device="cuda").device.index).result() == 0


def test_a_graph_replays_at_fixed_addresses_with_the_numbers_of_its_capture():
    total = torch.zeros(1, device="cuda")
    first = torch.ones(1, device="cuda")
    given = {"x": first, "factor": 2}
    graph = captured(lambda: total.add_(given["x"] * given["factor"]))
    assert total.item() == 0
    given.update(x=first + 100, factor=1000)
    first.fill_(3)
    graph.replay()
    assert total.item() == 6
    del first
    with pytest.raises(RuntimeError, match="freed"):
        graph.replay()


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x[[0]],
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.ones(2).to("cuda", non_blocking=True),
    ],
)
def test_a_capture_refuses_waits_and_host_copies(wait):
    x = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="stream is capturing"):
        captured(lambda: wait(x))


def test_a_graph_that_dies_during_a_capture_ruins_it():
    x = torch.ones(2, device="cuda")
    cycle = [captured(x.exp)]
    cycle.append(cycle)
    with pytest.raises(RuntimeError, match="destruction of another graph"):
        captured(lambda: (cycle.clear(), gc.collect(0)))


def test_it_catches_a_constant_on_the_cpu(sweep, monkeypatch):
    prepare = interpreter.Interpreter.__init__
    cpu = torch.device("cpu")
    monkeypatch.setattr(interpreter.Interpreter, "__init__", lambda *call: prepare(*call[:-1], cpu))
    assert "same device" in sweep(f"{GRID} device=cuda").runs.error[0]


def test_it_catches_a_sync_in_a_step(sweep, simulated, monkeypatch):
    scan = interpreter.Interpreter.__call__

    def scan_and_wait(self, inputs, xs, count):
        next(iter(inputs.values())).sum().item()
        return scan(self, inputs, xs, count)

    sweep(f"{GRID} device=cuda")
    replays = simulated.replays
    monkeypatch.setattr(interpreter.Interpreter, "__call__", scan_and_wait)
    sweep(f"{GRID} device=cuda")
    assert simulated.replays == replays > 0


def test_it_catches_an_input_that_is_not_copied_to_its_place(sweep, monkeypatch):
    expected = approx(sweep(GRID).runs.val_loss[0], abs=1e-9)
    assert sweep(f"{GRID} device=cuda").runs.val_loss[0] == expected
    copy = stacked._copy

    def copy_all_but_the_rows(sources, targets):
        copy({name: tensor for name, tensor in sources.items() if tensor.is_floating_point()}, targets)

    monkeypatch.setattr(stacked, "_copy", copy_all_but_the_rows)
    assert sweep(f"{GRID} device=cuda").runs.val_loss[0] != expected
