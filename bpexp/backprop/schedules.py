"""Schedules: the factor on the learning rate in each epoch, counting from 0."""

import math
from typing import ClassVar

from bpexp.backprop.registry import Part, Registry


class Schedule(Part):
    def __init__(self, epochs: int, **settings: float) -> None:
        self.epochs, self.settings = epochs, settings

    def factor(self, epoch: int) -> float:
        raise NotImplementedError


SCHEDULES: Registry[type[Schedule]] = Registry("schedule")


@SCHEDULES.add("constant")
class Constant(Schedule):
    def factor(self, epoch: int) -> float:
        return 1.0


@SCHEDULES.add("step")
class Step(Schedule):
    uses: ClassVar = {"lr_decay": 0.5, "lr_step": 10}

    def factor(self, epoch: int) -> float:
        return self.settings["lr_decay"] ** (epoch // self.settings["lr_step"])


@SCHEDULES.add("exponential")
class Exponential(Schedule):
    uses: ClassVar = {"lr_decay": 0.95}

    def factor(self, epoch: int) -> float:
        return self.settings["lr_decay"] ** epoch


@SCHEDULES.add("inverse_time")
class InverseTime(Schedule):
    uses: ClassVar = {"lr_decay": 0.1}

    def factor(self, epoch: int) -> float:
        return 1 / (1 + self.settings["lr_decay"] * epoch)


@SCHEDULES.add("cosine")
class Cosine(Schedule):
    def factor(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.epochs)) / 2
