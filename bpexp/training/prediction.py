"""A network's zᴸ for unscaled rows, by the code that scored it in training, and so to the same bits."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import first_tensor
from bpexp.config.run_config import RunConfig
from bpexp.engine.threads import Threads
from bpexp.training.batches import Batches
from bpexp.training.device_dataset import Carry, as_given, with_scaling
from bpexp.training.network import Network
from bpexp.training.scan import Scan
from bpexp.training.scoring import rows_at_once
from bpexp.training.stack import engine_for_config, stack_of_one


class _Predicting(NamedTuple):
    indices: Tensor
    z: Tensor


def logits(config: RunConfig, net: Network, x: np.ndarray, shift: np.ndarray, scale: np.ndarray) -> Tensor:
    """Return [rows, outputs] for x [rows, features]."""
    model, params = net.unpacked()
    like = first_tensor(params)
    outputs = model.sizes[-1]
    if len(x) == 0:
        return like.new_empty(0, outputs)
    with Threads() as threads, torch.no_grad():
        engine = engine_for_config(config, "auto", like.device, like.dtype, threads)
        stack = stack_of_one(model, params, config, engine)
        table = np.require(x, None if x.dtype in (np.uint8, np.float32) else np.float64, ("C", "W"))
        data = as_given(stack, torch.from_numpy(table))._replace(has_missing=True)
        are_pixels = not shift.any() and np.ptp(scale) == 0
        data = with_scaling(stack, data, None if are_pixels else shift[None], scale[None])

        batches = Batches(len(x), rows_at_once(stack, len(x)), like.dtype, like.device)
        indices = batches.cut(np.arange(len(x))[None, None]).indices
        z = like.new_empty(1, 1, batches.steps, outputs, batches.size)
        scan = Scan(_predict, Carry(stack, data), batches.steps)
        engine.run([scan.over(_Predicting(indices, z))], runs=1)
    return z.mT.flatten(0, -2)[: len(x)]


def _predict(carry: Carry, inputs: _Predicting) -> tuple[Carry, _Predicting]:
    x = carry.data.fetch_inputs(inputs.indices)
    return carry, inputs._replace(z=carry.stack.model.predict(carry.stack.state.params, x))
