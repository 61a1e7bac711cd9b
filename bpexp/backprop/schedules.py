"""Schedules: the factor on the learning rate in each epoch, counting from 0."""

import math

from bpexp.backprop.parts import Registry, Tensor
from bpexp.settings import POSITIVE, Configurable, real, setting, whole

_SHRINKING = real("above 0 that can't exceed 1, since the rate is multiplied by it", lambda x: 0 < x <= 1)


class Schedule(Configurable):
    def factor(self, epoch: int, epochs: int) -> float:
        raise NotImplementedError


SCHEDULES: Registry[Schedule] = Registry("schedule")


@SCHEDULES.add("constant")
class Constant(Schedule):
    def factor(self, epoch: int, epochs: int) -> float:
        return 1.0


@SCHEDULES.add("step")
class StepDecay(Schedule):
    lr_decay: float = setting(0.5, _SHRINKING, "how fast a schedule lowers the rate")
    lr_step: int = setting(10, whole(1), "epochs between the drops of schedule=step")

    def factor(self, epoch: int, epochs: int) -> float:
        return self.lr_decay ** (epoch // self.lr_step)


@SCHEDULES.add("exponential")
class Exponential(Schedule):
    lr_decay: float = setting(0.95, _SHRINKING, "how fast a schedule lowers the rate")

    def factor(self, epoch: int, epochs: int) -> float:
        return self.lr_decay**epoch


@SCHEDULES.add("inverse_time")
class InverseTime(Schedule):
    lr_decay: float = setting(0.1, POSITIVE, "how fast a schedule lowers the rate")

    def factor(self, epoch: int, epochs: int) -> float:
        return 1 / (1 + self.lr_decay * epoch)


@SCHEDULES.add("cosine")
class Cosine(Schedule):
    def factor(self, epoch: int, epochs: int) -> float:
        return (1 + math.cos(math.pi * epoch / epochs)) / 2


def warmed_up(elapsed: Tensor, warmup: Tensor) -> Tensor:
    """Return a further factor, step by step. `elapsed` is in epochs, and includes the step being taken."""
    return (elapsed / warmup).clamp(max=1)
