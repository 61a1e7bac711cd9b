"""The first wrong layer going backward, with autograd's values around it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpexp.backprop.parts import ROWS
from bpexp.checking.problem import Block, ParameterPath, Problem, TensorsByPath
from bpexp.checking.reference import Reference, activate, layer_output, output_units

IN_THE_NORM = "the norm's backward pass"


@dataclass(frozen=True)
class Guess:
    """A known mistake, and the numbers that it would give."""

    mistake: str
    equation: str | None
    sentence: str
    gradients: TensorsByPath
    """What the layer's δ and gradients would be."""


@dataclass(frozen=True)
class WrongLayer:
    """A layer of one mlp. Its tensors keep their axis of runs. Use it under `autograd()`."""

    problem: Problem
    reference: Reference
    block: Block
    found: TensorsByPath
    """Its δ and gradients, as the pass that is being checked gave them."""

    @property
    def number(self) -> int:
        return self.block.number

    @property
    def is_output(self) -> bool:
        return self.number == len(self.problem.blocks)

    @property
    def above(self) -> "WrongLayer":
        """The next layer up, which is right."""
        return replace(self, block=self.problem.blocks[self.number], found={})

    @property
    def delta_equation(self) -> str:
        return "BP1" if self.is_output else "BP2"

    @property
    def activation(self) -> str:
        return self.problem.mlp.activations[self.number - 1]

    @property
    def W(self) -> Tensor:
        return self.problem.tensor(self.block.W)

    @property
    def a_in(self) -> Tensor:
        return self.reference.inputs[self.block.head]

    @property
    def z(self) -> Tensor:
        return self.reference.outputs[self.block.head]

    @property
    def n(self) -> Tensor:
        """What σ takes: z after the norm, if there is one."""
        return self.z if self.block.norm is None else self.reference.outputs[self.block.norm]

    @property
    def a(self) -> Tensor:
        """What the layer hands up, after dropout and the skip connection."""
        return output_units(self.problem, self.z) if self.is_output else self.above.a_in

    @property
    def mask(self) -> Tensor | int:
        mask = self.problem.mask_of(self.block)
        return 1 if mask is None else mask

    @property
    def delta(self) -> Tensor:
        return self.reference.gradients[self.block.delta]

    @property
    def right(self) -> TensorsByPath:
        """Autograd's δ and gradients for this layer."""
        return {path: g for path, g in self.reference.gradients.items() if path.place in self.block.places}

    @property
    def e(self) -> Tensor:
        """∂C/∂ of what a hidden layer hands up: through the weights above, and around them."""
        return self.above.W.mT @ self.above.delta + self.e_by_skip

    @property
    def e_by_skip(self) -> Tensor:
        """The part of `e` that comes by the skip connection of the layer above."""
        return self.above.e if self.above.block.has_skip else torch.zeros_like(self.z)

    def sigma_prime(self, z: Tensor, activation: str | None = None) -> Tensor:
        """Return the derivative of the layer's own activation at z, or that of another."""
        z = z.clone().requires_grad_()
        a = activate(self.problem, activation or self.activation, z)
        return torch.autograd.grad(a.sum(), z)[0]

    def from_delta(self, delta: Tensor) -> TensorsByPath:
        """Return δ with the gradients that BP3 and BP4 make of it."""
        return {
            self.block.delta: delta,
            self.block.W: delta @ self.a_in.mT / self.problem.rows,
            self.block.b: delta.mean(ROWS, keepdim=True),
        }

    def through_norm(self, e: Tensor) -> TensorsByPath:
        """Return all of the layer's gradients, from ∂C/∂ of what σ takes."""
        if self.block.norm is None:
            return self.from_delta(e)
        z = self.z.clone().requires_grad_()
        leaves: dict[ParameterPath, Tensor] = {}
        for path in self.problem.trained(self.block.norm):
            leaves[path] = self.problem.tensor(path).clone().requires_grad_()
        n = layer_output(self.problem.with_tensors(leaves), self.block.norm, z)
        delta, *grads = torch.autograd.grad((n * e).sum(), [z, *leaves.values()], materialize_grads=True)
        of_norm = {path: g / self.problem.rows for path, g in zip(leaves, grads, strict=True)}
        return self.from_delta(delta) | of_norm

    def wrong_delta(self, mistake: str, sentence: str, delta: Tensor, equation: str | None = None) -> Guess:
        """Guess that this `delta` came out of σ′, and that the rest of the layer's pass is right."""
        return Guess(mistake, equation or self.delta_equation, sentence, self.through_norm(delta))

    def wrong_weights(self, mistake: str, sentence: str, gradient: Tensor) -> Guess:
        """Guess that this is the layer's ∂C/∂W, and that the rest is right."""
        return Guess(mistake, "BP4", sentence, self.right | {self.block.W: gradient})
