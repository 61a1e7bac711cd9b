"""What every plug-in promises: finite results, no state, runs and rows kept apart, and right derivatives."""

import random

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import UNITS, Tensors
from bpexp.config.plugins.derivatives import agree, close, entry_of, require_derivative
from bpexp.config.plugins.description import describe_values
from bpexp.config.plugins.foreign import mapped, same
from bpexp.config.plugins.samples import REAL_ROWS, Sample
from bpexp.errors import InputError


def require_promises(sample: Sample) -> None:
    """Raise `InputError` at the first promise that the sample's code breaks."""
    try:
        results, draws = seeded_results(sample, sample.inputs)
    except InputError as error:
        if not _works_on_one_run(sample):
            raise
        raise InputError(
            f"{error}\nIt works on one network, but an axis before the last two holds separate networks. "
            "Count axes from the end, and write .mT for .T."
        ) from error
    _require_finite(sample, results)
    _require_no_state(sample, results)
    if draws and not sample.may_draw:
        raise InputError(f"{sample.code.title} draws random numbers, which only code inside a step may do.")
    if sample.compiled:
        in_float32 = _results(sample, mapped(Tensor.float, sample.inputs))
        if not (sample.elementwise and sample.derivative):  # far in the tails, a true derivative may overflow
            _require_finite(sample, in_float32, " in float32")
    if not draws:  # noise changes with a tensor's shape, and a run that draws trains alone
        if sample.elementwise:
            _require_elementwise(sample, results)
        elif sample.stacked:
            _require_separate_runs(sample, results)
    if sample.by_row:
        _require_separate_rows(sample, results)
    if sample.derivative:
        require_derivative(sample, sample.derivative, results)


def seeded_results(sample: Sample, inputs: Tensors) -> tuple[Tensors, bool]:
    """Use the code on these inputs. Also tell whether it drew from torch's generator."""
    state = torch.default_generator.manual_seed(0).get_state()
    results = sample.use(sample.code.call_carefully, inputs)
    return mapped(Tensor.detach, results), not torch.equal(state, torch.get_rng_state())


def _results(sample: Sample, inputs: Tensors) -> Tensors:
    return seeded_results(sample, inputs)[0]


def _works_on_one_run(sample: Sample) -> bool:
    if not sample.stacked:
        return False
    try:
        _results(sample, mapped(lambda tensor: tensor[0], sample.inputs))
    except InputError:
        return False
    return True


def _require_finite(sample: Sample, results: Tensors, precision: str = "") -> None:
    for name, tensor in results.items():
        if tensor.isfinite().all():
            continue
        if not sample.elementwise:
            raise InputError(f"{sample.code.title} gives NaN or infinity{precision} for {name}")
        entry = int((~tensor.isfinite()).flatten().nonzero()[0])
        raise InputError(
            f"{name} of {sample.code.title} gives {tensor.flatten()[entry]:g} at "
            f"{entry_of(sample.inputs, entry)}{precision}"
        )


def _require_no_state(sample: Sample, results: Tensors) -> None:
    """State may not show in a result for many steps, so this also looks at all that the code can reach."""
    title = sample.code.title
    generators = _other_generators()
    again = _results(sample, sample.inputs)
    if not same(again, results) or not same(_other_generators(), generators):
        noise = ", and draw noise with torch, whose generator is seeded" if sample.may_draw else ""
        raise InputError(
            f"{title} gives another result from call to call, so no run could be repeated.\n"
            f"Keep no state between calls{noise}."
        )
    before = describe_values(sample.code.part)
    _results(sample, mapped(lambda tensor: tensor.flip(0), sample.inputs))  # other values of the same sort
    for path, text in describe_values(sample.code.part).items():
        grew = path not in before and path.startswith("self.")  # elsewhere, a list that grows is a log
        if grew or before.get(path, text) != text:
            raise InputError(
                f"{title} keeps something between calls, in {path}, which all runs and layers would share.\n"
                "A layer returns it as `saved` or from `remember`, and an optimizer keeps it in its "
                "memories, clocks or state."
            )


def _other_generators() -> tuple[object, ...]:
    """Return the states of Python's and numpy's generators, whose noise may change a result only rarely."""
    return hash(random.getstate()[1]), np.random.get_state()


def _require_elementwise(sample: Sample, results: Tensors) -> None:
    count = next(iter(results.values())).numel()
    some = torch.from_numpy(np.random.default_rng(0).choice(count, (3, 5, 7)))
    again = _results(sample, {name: tensor.take(some) for name, tensor in sample.inputs.items()})
    for name in results:
        if not close(again[name], results[name].take(some)).all():
            raise InputError(
                f"{name} of {sample.code.title} isn't elementwise: an entry's result changes with the other "
                "entries.\nIts tensors hold many units, rows and networks at once."
            )


def _require_separate_runs(sample: Sample, results: Tensors) -> None:
    """The first run's results must be the same beside another run, and alone."""
    beside_another = _results(sample, mapped(lambda t: torch.stack([t[0], 3 * t[1]]), sample.inputs))
    others = [mapped(lambda t: t[0], beside_another)]
    if not sample.always_stacked:
        others.append(_results(sample, mapped(lambda t: t[0], sample.inputs)))
    rounding = 1e-13 * max(float(tensor.abs().max()) for tensor in results.values())
    for name, result in results.items():
        for other in others:
            if not agree(other[name], result[0]) and not (other[name] - result[0]).abs().max() <= rounding:
                raise InputError(
                    f"{sample.code.title} mixes up runs in {name}. Any axis before the last two holds "
                    "separate networks, so count axes from the end, and take sums, means and norms over the "
                    "last two."
                )


def _require_separate_rows(sample: Sample, results: Tensors) -> None:
    inputs = dict(sample.inputs)
    for name in inputs.keys() & sample.by_row:
        inputs[name] = inputs[name].clone()
        inputs[name][..., REAL_ROWS:] = inputs[name][..., :1].roll(1, UNITS) / 2
    again = _results(sample, inputs)
    for name in results:
        if name in sample.by_row and not agree(again[name][..., :REAL_ROWS], results[name][..., :REAL_ROWS]):
            advice = "take sums, means and norms over the units, which are axis -2"
            if hasattr(sample.code.part, "predict") and name == "its output":
                advice = "weigh a mean over them by p.presence, or use last_batch=drop"
            raise InputError(
                f"{sample.code.title} mixes up rows in {name}. They lie along the last axis, and may be "
                f"padding, so {advice}."
            )
