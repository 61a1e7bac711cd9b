"""When two gradients agree:  max|g − r| ≤ 1e-9 · max|r| + 100 · noise,  tensor by tensor.

r is autograd's gradient, and noise is how far r moves when the reference is rounded another way. No absolute
tolerance is involved, so a gradient of 1e-30 is held to the same nine digits as a gradient of 1.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bpexp.checking.problem import ParameterPath, Problem, TensorsByPath
from bpexp.checking.reference import Reference, reference
from bpexp.checking.rounding import EPSILON, Jitter, jitters

RELATIVE = 1e-9
NOISE_MARGIN = 100
SWAMPED = 1e-3
"""A tensor that passes only thanks to noise is untested if an error of this share of it would pass too."""
UNSTEADY = 1e-2
"""If rounding moves the forward pass itself by this share, nothing can be said to be wrong."""
SMALLEST, LARGEST = 1e-300, 1e150
"""Beyond these, a product underflows or overflows in one order of operations and not in another."""


@dataclass(frozen=True)
class Agreement:
    """How some tensors compare with autograd's. Every array is [tensors, runs]."""

    paths: list[ParameterPath]
    gap: NDArray[np.float64]
    """max|g − r|"""
    scale: NDArray[np.float64]
    """max|r|, and NaN throughout a run whose reference isn't finite"""
    noise: NDArray[np.float64]

    @classmethod
    def of(cls, found: TensorsByPath, expected: TensorsByPath, also_finite: Sequence[Tensor] = ()) -> Self:
        """Compare them before any noise is measured. This waits for the device only once."""
        paths = list(found)
        gaps = largest(found[path] - expected[path] for path in paths)
        sizes = largest([*(expected[path] for path in paths), *also_finite])
        gaps, sizes = torch.cat([gaps, sizes]).cpu().split([len(gaps), len(sizes)])
        is_finite = (sizes < LARGEST).all(0)
        scale = sizes[: len(paths)].where(is_finite, torch.nan).numpy()
        gap = gaps.nan_to_num(torch.inf, torch.inf).numpy()

        scale_by_path = dict(zip(paths, scale, strict=True))
        noise = np.zeros(gap.shape)
        for row, path in enumerate(paths):
            if path.summed_from in scale_by_path:
                noise[row] = EPSILON * scale_by_path[path.summed_from]
        return cls(paths, gap, scale, noise)

    def with_noise(
        self, expected: TensorsByPath, reruns: Iterable[TensorsByPath], runs: Sequence[int]
    ) -> Self:
        """Add the noise that these reruns show. They and `expected` hold just these `runs`."""
        noise = self.noise.copy()
        for rerun in reruns:
            moves = largest(rerun[path] - expected[path] for path in self.paths)
            moves = moves.nan_to_num(LARGEST).clamp(max=LARGEST)
            noise[:, runs] = np.maximum(noise[:, runs], moves.cpu().numpy())
        return replace(self, noise=noise)

    @property
    def tolerance(self) -> NDArray[np.float64]:
        return RELATIVE * self.scale + NOISE_MARGIN * self.noise + SMALLEST

    @property
    def wrong(self) -> NDArray[np.bool_]:
        return self.gap > self.tolerance

    @property
    def tested(self) -> NDArray[np.bool_]:
        """Nine matching digits are evidence, unless the tensor is little but rounding to begin with."""
        matches = (self.gap <= RELATIVE * self.scale) & (10 * self.noise + SMALLEST < self.scale)
        return self.wrong | matches | (self.tolerance < SWAMPED * self.scale)

    @property
    def blurred(self) -> NDArray[np.bool_]:
        """These are right, but rounding leaves fewer than nine digits. Their gap measures that rounding."""
        return self.tested & ~self.wrong & (self.gap > RELATIVE * self.scale)

    @property
    def error(self) -> NDArray[np.float64]:
        with np.errstate(all="ignore"):
            return self.gap / self.scale

    @property
    def worst(self) -> NDArray[np.float64]:
        """[runs]: the largest error that isn't down to rounding, and NaN if no tensor is left."""
        return np.fmax.reduce(np.where(self.tested & ~self.blurred, self.error, np.nan))

    def paths_where(self, chosen: NDArray[np.bool_], run: int = 0) -> list[ParameterPath]:
        """List one run's tensors for which `wrong`, `tested` or such an array is true."""
        return list(compress(self.paths, chosen[:, run]))


def compare(
    problem: Problem, found: TensorsByPath, expected: Reference, *, all_noise: bool = False
) -> Agreement:
    """Apply the rule. Noise is measured for the runs that fail without it, or for all with `all_noise`."""
    agreement = Agreement.of(found, expected.gradients, also_finite=expected.z)
    runs = np.flatnonzero(agreement.wrong.any(0) | all_noise).tolist()
    if not runs:
        return agreement
    chosen = problem.select(runs)
    undisturbed_z = [z[runs] for z in expected.z] if agreement.wrong.any() else []
    reruns = (disturbed(chosen, jitter, undisturbed_z) for jitter in jitters())
    return agreement.with_noise({path: expected.gradients[path][runs] for path in found}, reruns, runs)


def disturbed(problem: Problem, jitter: Jitter, undisturbed_z: Sequence[Tensor]) -> TensorsByPath:
    """Return the reference's gradients and running statistics, rounded another way.

    Given the `undisturbed_z`, it returns NaN for a run whose z rounding decides, as at a threshold.
    """
    rerun = reference(problem, jitter)
    tensors = rerun.gradients | rerun.running_stats
    if not undisturbed_z:
        return tensors
    shifts = largest(new - old for new, old in zip(rerun.z, undisturbed_z, strict=True))
    allowed = UNSTEADY * largest(undisturbed_z) + torch.finfo(problem.dtype).eps ** 0.5
    is_steady = (shifts <= allowed).all(0).view(-1, 1, 1)
    return {path: tensor.where(is_steady, torch.nan) for path, tensor in tensors.items()}


def largest(tensors: Iterable[Tensor]) -> Tensor:
    """Return [tensors, runs]: the largest magnitude in each, or NaN if there is one."""
    return torch.stack([tensor.abs().amax((1, 2)) for tensor in tensors])


def best_multiple(of: Tensor, values: Tensor) -> float:
    """Return the c for which c · `of` is nearest to `values`."""
    unit = of / of.abs().max()  # the square of a vanished gradient would underflow
    return float((unit * values).sum() / (unit * of).sum())
