"""The core's step under scikit-learn's conventions, which differ from those of `fit` and torch:

- a batch's loss is (Σ weight · a row's loss + ½ alpha Σ W²) / Σ weight, so a short batch decays more;
- Adam adds its epsilon before the correction of the second moment;
- momentum gathers η g and not g, which shows once η changes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from bpexp.backprop.parts import ROWS, UNITS
from bpexp.backprop.step import step
from bpexp.limits import MAX_EPOCHS
from bpexp.sklearn.parameters import Hyperparameters
from bpexp.training.device_dataset import Carry
from bpexp.training.fit_loop import FitLoop
from bpexp.training.loop import StepInputs, assemble
from bpexp.training.network import Network

_DEFAULT_BATCH = 200


def new_fitting(
    given: Hyperparameters, net: Network, loss: str, x: Tensor, y: Tensor, weights: np.ndarray | None
) -> FitLoop:
    """Prepare the training loop for an estimator's parameters, and for rows with these `weights`."""
    optimizer = "adam"
    if given.solver == "sgd":
        optimizer = "nesterov" if given.nesterovs_momentum else "momentum"
    settings = {
        "loss": loss,
        "optimizer": optimizer,
        "lr": 1.0,  # each epoch's rate is given when it trains
        "weight_decay": 1.0,  # this turns it on, and its value is set below
        "batch_size": _DEFAULT_BATCH if given.batch_size == "auto" else int(given.batch_size),
        "last_batch": "keep",
        "epochs": min(int(given.max_iter), MAX_EPOCHS),
    }
    fitting = FitLoop.prepared(net.model(loss), net.tensors(), x, y, len(x), settings, _step)
    numbers = {"momentum": given.momentum, "beta1": given.beta_1, "beta2": given.beta_2}
    numbers |= {"eps": given.epsilon, "weight_decay": given.alpha}
    for key, held in fitting.loop.stack.settings.items():
        held.fill_(float(numbers[key]))
    fitting.loop.row_weights = None if weights is None else weights[None]
    fitting.loop.sum_names = ["loss", "penalty"]
    return fitting


def optimizer_state(fitting: FitLoop) -> dict[str, np.ndarray]:
    """Return a copy of what the optimizer remembers, for the next `partial_fit`."""
    return {name: tensor.numpy().copy() for name, tensor in fitting.loop.stack.state.optimizer.items()}


def restore_optimizer(fitting: FitLoop, state: Mapping[str, np.ndarray]) -> None:
    held = fitting.loop.stack.state.optimizer
    if state.keys() == held.keys():  # or else the solver is another now
        for name, values in state.items():
            held[name].numpy()[...] = values


def _step(carry: Carry, inputs: StepInputs) -> tuple[Carry, StepInputs]:
    stack, data = carry
    rows: Any = inputs.rows
    total_weight = rows.weight.sum(ROWS, keepdim=True)
    per_weight = (1 / total_weight).where(total_weight != 0, 0.0)  # rows that all weigh 0 teach nothing
    share = rows.weight * per_weight
    decay = stack.settings["weight_decay"] * per_weight

    if stack.config.optimizer == "adam":
        clocks = stack.state.optimizer
        _, c2 = stack.descent().optimizer.tick(clocks["c1"], clocks["c2"])
        settings = {"weight_decay": decay, "eps": stack.settings["eps"] * c2.rsqrt()}
        converted = inputs._replace(rows=rows._replace(share=share))
    else:  # the rate goes into the gradient
        settings = {"weight_decay": decay * inputs.lr}
        converted = inputs._replace(rows=rows._replace(share=share * inputs.lr), lr=1)  # type: ignore[arg-type]
    examples = data.fetch(rows.indices)
    descent, batch = assemble(stack._replace(settings=stack.settings | settings), examples, converted)
    z, state = step(descent, stack.state, batch)

    loss = (descent.model.loss.rows(z, batch.y).unsqueeze(UNITS) * share).sum(ROWS, keepdim=True)
    matrices = [p["W"] for p in stack.state.params if "W" in p]
    squares: Any = sum(W.square().sum(ROWS, keepdim=True).sum(UNITS, keepdim=True) for W in matrices)
    means = {"loss": loss, "penalty": 0.5 * decay * squares}
    count = 1 / rows.presence.amax(ROWS, keepdim=True)
    sums = {name: total + (count * means[name]).double() for name, total in inputs.sums.items()}
    return Carry(stack._replace(state=state), data), inputs._replace(sums=sums)
