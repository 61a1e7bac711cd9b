"""Stock Hydra multirun, `nn.Sequential`, autograd and `SummaryWriter`: the script that bpexp replaces."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import hydra
import numpy as np
import torch
import torch._dynamo  # torch.optim imports it on first use, which would be on the clock
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.tensorboard import SummaryWriter

from benchmarks.inputs import initial_weights, scaled_parts, shuffles
from benchmarks.job import Job, Timing, stopwatch
from benchmarks.results import Result, write_results
from benchmarks.torch_device import peak_gpu_bytes, start_peer
from benchmarks.workloads import Workload
from bpexp.data.info import DatasetInfo
from bpexp.data.load import load

Part = tuple[Tensor, Tensor]
Loss = Callable[[Tensor, Tensor], Tensor]

OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}
LOSSES: dict[str, Loss] = {
    "cross_entropy": lambda z, y: functional.binary_cross_entropy_with_logits(z, y, reduction="sum") / len(z),
    "squared_error": lambda z, y: functional.mse_loss(z.sigmoid(), y, reduction="sum") / (2 * len(z)),
}


def measure(job: Job) -> Timing:
    workload = job.workload
    start_peer(job.device)
    clock = stopwatch()
    dataset = load(job.data)
    parts = {seed: _to_device(scaled_parts(dataset, seed), job.device) for seed in range(workload.seeds)}
    loading = clock()
    _warm_up(job, dataset.info, parts[0])
    clock = stopwatch()
    results: list[Result] = []
    _multirun(
        workload, job.out, lambda run: results.append(_train(workload, dataset.info, parts[run.seed], run))
    )
    write_results(job.out, results)
    return Timing(loading + clock(), loading, gpu_bytes=peak_gpu_bytes(job.device))


def _to_device(parts: list[tuple[np.ndarray, np.ndarray]], device: str) -> list[Part]:
    return [(torch.as_tensor(x, device=device), torch.as_tensor(y, device=device)) for x, y in parts]


def _warm_up(job: Job, info: DatasetInfo, parts: list[Part]) -> None:
    """Keep one-off costs (the plug-in scan, kernel loading) off the clock: scaling would multiply them."""
    brief = replace(job.workload.sample(), depths=job.workload.depths[-1:], epochs=1)
    few = [(x[: brief.batch_size], y[: brief.batch_size]) for x, y in parts]
    _multirun(brief, job.out.with_name("warm-up"), lambda run: _train(brief, info, few, run))


def _multirun(workload: Workload, out: Path, task: Callable[[DictConfig], object]) -> None:
    axes = {
        "depth": workload.depths,
        "loss": workload.losses,
        "lr": workload.rates,
        "seed": range(workload.seeds),
    }
    ConfigStore.instance().store(name="peer", node=dict.fromkeys(axes, "???"))
    sys.argv[1:] = [
        "--multirun",
        f"hydra.sweep.dir={QuotedString(str(out), Quote.single).with_quotes()}",
        *(f"{key}={','.join(map(str, values))}" for key, values in axes.items()),
    ]
    # From Python 3.14 on, argparse would refuse one of Hydra 1.3's help texts.
    argparse.ArgumentParser._check_help = lambda parser, action: None  # type: ignore[attr-defined]
    hydra.main(config_path=None, config_name="peer", version_base="1.3")(task)()


def _train(workload: Workload, info: DatasetInfo, parts: list[Part], run: DictConfig) -> Result:
    (x, y), val, test = parts
    network = _network(initial_weights(workload, info, run.depth, run.seed)).to(x.device)
    optimizer = OPTIMIZERS[workload.optimizer](network.parameters(), lr=run.lr, fused=True)
    criterion = LOSSES[run.loss]
    orders = torch.as_tensor(shuffles(workload, np.arange(len(x)), run.seed), device=x.device)
    with SummaryWriter(HydraConfig.get().runtime.output_dir) as writer:
        for epoch, order in enumerate(orders, start=1):
            total = x.new_zeros(())
            for rows in order.split(workload.batch_size):
                optimizer.zero_grad()
                loss = criterion(network(x.index_select(0, rows)), y.index_select(0, rows))
                loss.backward()
                optimizer.step()
                total.add_(loss.detach(), alpha=len(rows))
            val_loss, val_accuracy = _score(network, criterion, val)
            writer.add_scalar("train/loss", total.item() / len(x), epoch)
            writer.add_scalar("val/loss", val_loss, epoch)
            writer.add_scalar("val/accuracy", val_accuracy, epoch)
    _, test_accuracy = _score(network, criterion, test)
    return Result(run.depth, run.loss, run.lr, run.seed, val_loss, val_accuracy, test_accuracy)


def _network(weights: list[np.ndarray]) -> nn.Sequential:
    modules: list[nn.Module] = []
    for weight in weights:
        outputs, inputs = weight.shape
        linear = nn.Linear(inputs, outputs)
        linear.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.zeros(outputs)})
        modules += [linear, nn.Sigmoid()]
    return nn.Sequential(*modules[:-1])  # the losses start from z


@torch.no_grad()
def _score(network: nn.Module, criterion: Loss, part: Part) -> tuple[float, float]:
    x, y = part
    z = network(x)
    return criterion(z, y).item(), (z.argmax(1) == y.argmax(1)).float().mean().item()
