"""One run in JAX, from its first weights to its scores, as one function. It logs nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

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


def train(
    workload: Workload, shape: tuple[int, ...], run: Grid, weights: list[Array], key: Array
) -> tuple[Array, Array, Array]:
    """Return the validation loss and accuracy by epoch, and the test accuracy.

    `run` is a grid without its axes of seeds and settings, and `shape` is that of a row.
    """

    def rows_of(index: Array) -> tuple[Array, Array]:
        return (run.x[index] - run.shift) * run.scale, run.y[index]

    def losses(layers: Layers, x: Array, y: Array, noise: Array | None) -> tuple[Array, Array]:
        z = _forward(workload, shape, layers, x, noise)
        return _row_losses(workload, z, y.T, run.cross_entropy), z

    def score(layers: Layers, x: Array, y: Array) -> tuple[Array, Array]:
        row_losses, z = losses(layers, x, y, None)
        return row_losses.mean(), (z.argmax(0) == y.argmax(1)).mean()

    def step(state: Any, batch: tuple[Array, Array]) -> tuple[Any, None]:
        layers, mean, square, count = state
        index, shares = batch
        x, y = rows_of(index)
        noise = None
        if workload.dropout:
            size = len(layers) - 1, workload.width, workload.batch_size
            noise = jax.random.uniform(jax.random.fold_in(key, count), size)
        gradient = jax.grad(lambda at: (losses(at, x, y, noise)[0] * shares).sum())
        grads = gradient(layers)
        if workload.optimizer == "sam":
            reach = _SAM_RADIUS / (jnp.sqrt(sum((g * g).sum() for g in jax.tree.leaves(grads))) + 1e-12)
            grads = gradient(jax.tree.map(lambda w, g: w + reach * g, layers, grads))
        update = partial(_update, workload.optimizer, run.rates, count + 1)
        updated = jax.tree.map(update, layers, grads, mean, square)
        return (*jax.tree.transpose(jax.tree.structure(layers), None, updated), count + 1), None

    val = rows_of(run.val)

    def epoch(state: Any, batches: Array) -> tuple[Any, tuple[Array, Array]]:
        state, _ = jax.lax.scan(step, state, (batches, run.shares))
        return state, score(state[0], *val)

    first: Layers = [(weight, jnp.zeros((len(weight), 1))) for weight in weights]
    if workload.deep:
        first[:-1] = [(weight, zeros, zeros + 1, zeros) for weight, zeros in first[:-1]]
    memory = jax.tree.map(jnp.zeros_like, first)  # what an optimizer doesn't use is compiled away
    (layers, *_), (val_loss, val_accuracy) = jax.lax.scan(epoch, (first, memory, memory, 0), run.batches)
    _, test_accuracy = score(layers, *rows_of(run.test))
    return val_loss, val_accuracy, test_accuracy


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
    window = 1, *[size] * (image.ndim - 2), 1
    return (
        image if size == 1 else jax.lax.reduce_window(image, -jnp.inf, jax.lax.max, window, window, "VALID")
    )


@jax.custom_jvp
def _softplus(z: Array) -> Array:
    """Its derivative is given as the sigmoid, so that a training step computes no logarithm."""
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
