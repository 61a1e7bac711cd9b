"""One network's step and score in JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.inputs import Grid
from benchmarks.workloads import Convolution, Workload

Layers = list[tuple[Array, ...]]
"""W [out, in], b [out, 1], and any norm's gain and offset."""

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
}
_SAM_RADIUS = 0.05


class State(NamedTuple):
    layers: Layers
    mean: Layers
    square: Layers
    """The optimizer's memories. What it doesn't use is compiled away."""
    steps: Array


@dataclass(frozen=True)
class Network:
    """Its methods take a `run`, which is a grid without its axes of seeds and settings."""

    workload: Workload
    shape: tuple[int, ...]
    """That of a row."""

    def first_state(self, weights: list[Array]) -> State:
        layers: Layers = [(weight, jnp.zeros((len(weight), 1))) for weight in weights]
        if self.workload.deep:
            layers[:-1] = [(weight, zeros, zeros + 1, zeros) for weight, zeros in layers[:-1]]
        zeros = jax.tree.map(jnp.zeros_like, layers)
        return State(layers, zeros, zeros, jnp.int32(0))

    def step(self, run: Grid, key: Array, state: State, index: Array, shares: Array) -> State:
        workload = self.workload
        x, y = rows_of(run, index)
        noise = None
        if workload.dropout:
            size = len(state.layers) - 1, workload.width, workload.batch_size
            noise = jax.random.uniform(jax.random.fold_in(key, state.steps), size)

        def loss(layers: Layers) -> Array:
            z = _forward(workload, self.shape, layers, x, noise)
            return (_row_losses(workload, z, y.T, run.cross_entropy) * shares).sum()

        grads = jax.grad(loss)(state.layers)
        if workload.optimizer == "sam":
            norm = jnp.sqrt(sum((g * g).sum() for g in jax.tree.leaves(grads)))
            grads = jax.grad(loss)(jax.tree.map(lambda w, g: w + _SAM_RADIUS / norm * g, state.layers, grads))
        update = partial(_update, workload.optimizer, run.rates, state.steps + 1)
        updated = jax.tree.map(update, state.layers, grads, state.mean, state.square)
        layers, mean, square = jax.tree.transpose(jax.tree.structure(state.layers), None, updated)
        return State(layers, mean, square, state.steps + 1)

    def score(self, run: Grid, layers: Layers, x: Array, y: Array) -> tuple[Array, Array]:
        """Return the mean loss and the accuracy."""
        z = _forward(self.workload, self.shape, layers, x, None)
        return _row_losses(self.workload, z, y.T, run.cross_entropy).mean(), (
            z.argmax(0) == y.argmax(1)
        ).mean()


def rows_of(run: Grid, index: Array) -> tuple[Array, Array]:
    return (run.x[index] - run.shift) * run.scale, run.y[index]


def _forward(
    workload: Workload, shape: tuple[int, ...], layers: Layers, x: Array, noise: Array | None
) -> Array:
    """Return the last z as [outputs, rows], the layout in which products with few outputs are fastest."""
    activation = _ACTIVATIONS[workload.activation]
    if workload.convolutions:
        image = jnp.moveaxis(x.reshape(-1, *shape), 1, -1)  # XLA is fastest with the channels last
        for conv, (weight, bias) in zip(workload.convolutions, layers, strict=False):
            image = _pooled(activation(_convolved(conv, image, weight) + bias[:, 0]), conv.pool)
        x = jnp.moveaxis(image, -1, 1).reshape(len(x), -1)
    a = x.T
    for i, (weight, bias, *norm) in enumerate(layers[len(workload.convolutions) : -1]):
        z = weight @ a + bias
        if norm:
            gain, offset = norm
            centred = z - z.mean(0)
            z = gain * centred * jax.lax.rsqrt((centred * centred).mean(0) + 1e-5) + offset
        branch = activation(z)
        if noise is not None:
            branch *= (noise[i] >= workload.dropout) / (1 - workload.dropout)
        a = a + branch if workload.deep and a.shape == branch.shape else branch
    weight, bias = layers[-1]
    return weight @ a + bias


def _convolved(conv: Convolution, image: Array, weight: Array) -> Array:
    sides = image.ndim - 2
    kernel = weight.reshape(conv.channels, -1, *[conv.kernel] * sides)
    layouts = ("NHC", "OIH", "NHC") if sides == 1 else ("NHWC", "OIHW", "NHWC")
    padding = [(conv.padding, conv.padding)] * sides
    return jax.lax.conv_general_dilated(
        image, kernel, [conv.stride] * sides, padding, dimension_numbers=layouts
    )


def _pooled(image: Array, size: int) -> Array:
    """Take a maximum over two new axes, whose gradient is faster than `reduce_window`'s."""
    if size == 1:
        return image
    rows, height, width, channels = image.shape
    return image.reshape(rows, height // size, size, width // size, size, channels).max((2, 4))


@jax.custom_jvp
def _softplus(z: Array) -> Array:
    """Compute softplus with the sigmoid as its derivative, so that a step takes no logarithm."""
    return jax.nn.softplus(z)


_softplus.defjvps(lambda tangent, value, z: tangent * jax.nn.sigmoid(z))


def _row_losses(workload: Workload, z: Array, y: Array, cross_entropy: Array) -> Array:
    if workload.convolutions:
        return -(y * jax.nn.log_softmax(z, axis=0)).sum(0)
    return jnp.where(cross_entropy, _softplus(z) - y * z, 0.5 * (jax.nn.sigmoid(z) - y) ** 2).sum(0)


def _update(optimizer: str, lr: Array, count: Array, w: Array, g: Array, m: Array, v: Array) -> list[Array]:
    """Return the new w, m and v, with torch's defaults."""
    direction = g
    if optimizer in ("momentum", "nesterov"):
        m = 0.9 * m + g
        direction = m if optimizer == "momentum" else 0.9 * m + g
    elif optimizer == "rmsprop":
        v = 0.99 * v + 0.01 * g * g
        direction = g / (jnp.sqrt(v) + 1e-8)
    elif optimizer in ("adam", "adamw"):  # they are the same without weight decay
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * g * g
        direction = m * (1 / (1 - 0.9**count)) / (jnp.sqrt(v * (1 / (1 - 0.999**count))) + 1e-8)
    return [w - lr * direction, m, v]
