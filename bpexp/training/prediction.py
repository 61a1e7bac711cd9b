"""A network's zᴸ for unscaled rows, by the code that scored it in training, and so to the same bits."""

from typing import Any

import numpy as np
import torch

from bpexp.backprop.model import Model
from bpexp.backprop.parts import Parameters
from bpexp.backprop.passes import predict
from bpexp.config.run_config import RunConfig
from bpexp.engine.choice import engine_for
from bpexp.engine.loops import Loop
from bpexp.engine.threads import Threads
from bpexp.training.batches import Batches
from bpexp.training.scoring import rows_at_once
from bpexp.training.source import Source
from bpexp.training.stack import Matrices, Stack


def logits(
    config: RunConfig,
    model: Model,
    params: list[Parameters],
    x: np.ndarray,
    shift: np.ndarray,
    scale: np.ndarray,
) -> torch.Tensor:
    """[rows, features] -> [rows, outputs]"""
    like = params[0].W
    if len(x) == 0:
        return like.new_empty(0, model.sizes[-1])
    with Threads() as threads, torch.no_grad():
        engine = engine_for("torch" if config.untraceable else "auto", like.device, like.dtype, threads)
        stack = Stack.of_one(model, params, config, engine)
        table = np.require(x, None if x.dtype in (np.uint8, np.float32) else np.float64, ("C", "W"))
        source = Source(stack, torch.from_numpy(table), None, has_missing=True)
        source.scale(not shift.any() and np.ptp(scale) == 0, shift=shift[None], scale=scale[None])

        def forward(given: Matrices) -> dict[str, Any]:
            return {"z": predict(stack.model(given).layers, stack.params(given), source.inputs(given))}

        batches = Batches(len(x), rows_at_once(stack, len(x)), like)
        z = like.new_empty(1, 1, batches.steps, model.sizes[-1], batches.size)
        index = batches.operands(np.arange(len(x))[None, None])["index"]
        loop = Loop(forward, stack.held | source.held, batches.steps)
        engine.run([(loop, {"index": index, "z": z})], runs=1)
    return z.mT.flatten(0, -2)[: len(x)]
