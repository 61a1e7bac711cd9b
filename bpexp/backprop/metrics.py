"""What is measured on rows besides the loss. Each gives a value for every row, and a score is their mean."""

from collections.abc import Mapping
from typing import Any

from bpexp.backprop.outputs import OUTPUTS, Output
from bpexp.backprop.parts import ROWS, UNITS, Registry, Tensor
from bpexp.settings import Configurable


class Metric(Configurable):
    def rows(self, z: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError


class RunMetric(Metric):
    """A metric that sees the whole run, and so its network, in place of rows."""

    def measure(self, run: Any) -> Any:
        """Return a number, a tensor, or a dict of these."""
        raise NotImplementedError


METRICS: Registry[Metric] = Registry("metric")


@METRICS.add("nll")
class NegativeLogLikelihood(Metric):
    """−log of the probability that the row's class is given."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.output: Output = OUTPUTS[values["output"]]()

    def rows(self, z: Tensor, y: Tensor) -> Tensor:
        return -(y * self.output.log_probabilities(z)).sum(UNITS)


def is_right(z: Tensor, label: Tensor, classes: Tensor) -> Tensor:
    """Tell for each row whether the first of the largest outputs is its label's. `classes` counts from 0."""
    first = classes.where(z == z.amax(UNITS, keepdim=True), z.shape[UNITS]).amin(UNITS, keepdim=True)
    return (first == label).to(z.dtype)


def labels_right(a: Tensor, y: Tensor) -> Tensor:
    """Return the share of a row's labels, each 0 or 1, that its outputs are nearer to than not."""
    return ((a > 0.5).to(y.dtype) == y).double().mean(UNITS, keepdim=True)


def squared_miss(a: Tensor, y: Tensor, unit: Tensor) -> Tensor:
    """Return each row's mean squared error, where 1 stands for each target's `unit`."""
    return ((a - y) * unit).square().mean(UNITS, keepdim=True)


def overconfidence(output: Output, z: Tensor, right: Tensor, bins: Tensor) -> Tensor:
    """Put each answer's probability less `right` into that probability's bin. `bins` counts from 1.

    The expected calibration error (ECE) is Σ over the bins of |the mean over all rows|.
    """
    confidence = output.log_probabilities(z).amax(UNITS, keepdim=True).exp()
    return (confidence - right) * ((confidence * bins.shape[UNITS]).ceil() == bins).to(z.dtype)


def moments(a: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's mean of a and of a² over a layer's units."""
    a = a.double()
    return a.mean(UNITS, keepdim=True), a.square().mean(UNITS, keepdim=True)


def dot(u: Mapping[str, Tensor], v: Mapping[str, Tensor]) -> Tensor:
    """Return the dot product of two vectors that have an entry for every parameter."""
    total: Any = sum((u[name] * v[name]).sum((UNITS, ROWS), keepdim=True) for name in u)
    return total


def noise_scale(mean_square: Tensor, mean: Mapping[str, Tensor], size: int, rows: int) -> Tensor:
    """Return tr Σ / ‖G‖² (McCandlish et al., 2018), where rows' gradients have mean G and covariance Σ.

    It takes the mean of ‖g‖² and the mean of g, over the batches of `size` that share out the `rows`.
    """
    return size * (rows - 1) / (rows - size) * (mean_square / dot(mean, mean) - 1)


def lanczos_step(
    v: Mapping[str, Tensor], Hv: Mapping[str, Tensor], before: Mapping[str, Tensor], beta: Tensor
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """Return α, the next β and the next unit vector, from v and the one `before` it.

    The tridiagonal matrix of all α and β has, after a few dozen steps, the extreme eigenvalues of H.
    """
    w = {name: Hv[name] - beta * before[name] for name in v}
    alpha = dot(w, v)
    w = {name: w[name] - alpha * v[name] for name in v}
    beta = dot(w, w).sqrt()
    return alpha, beta, {name: w[name] / beta.where(beta > 0, 1) for name in v}
