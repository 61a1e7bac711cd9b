"""The maximal update parametrization (Yang et al., 2022), under which the best rate doesn't move with width.

Everything is relative to a hidden width of `BASE`, at which it is the standard parametrization.
"""

from collections.abc import Sequence

BASE = 32


def weight_factor(sizes: Sequence[int], layer: int) -> float:
    """Return the factor on a layer's first weights. The output layer's variance falls as 1 / in²."""
    is_output = layer == len(sizes) - 2
    return _growth(sizes, layer) ** -0.5 if is_output else 1


def rate_factor(sizes: Sequence[int], layer: int, is_matrix: bool, adaptive: bool) -> float:
    """Return the factor on a parameter's rate. A bias or a gain counts as a weight with one input."""
    inputs = _growth(sizes, layer) if is_matrix else 1
    units = _growth(sizes, layer + 1)
    return 1 / inputs if adaptive else units / inputs


def _growth(sizes: Sequence[int], index: int) -> float:
    is_hidden = 0 < index < len(sizes) - 1
    return sizes[index] / BASE if is_hidden else 1
