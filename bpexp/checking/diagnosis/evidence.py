"""Why a check of an mlp failed. A mistake is named only if it reproduces the wrong numbers."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from bpexp.checking.agreement import Agreement, best_multiple
from bpexp.checking.diagnosis.mistakes import guesses
from bpexp.checking.diagnosis.wrong_layer import IN_THE_NORM, Guess, WrongLayer
from bpexp.checking.problem import DELTA, ParameterPath, Problem, TensorsByPath
from bpexp.checking.reference import Reference, autograd
from bpexp.checking.result import Diagnosis

SIX_DIGITS = 1e-6


def diagnose(problem: Problem, reference: Reference, found: TensorsByPath, agreement: Agreement) -> Diagnosis:
    """Explain why one network failed. The text's first line says where the fault is."""
    evidence = _Evidence(problem, reference, found, agreement)
    layer = evidence.layer
    with autograd():  # the guesses differentiate, so their tensors can't be made in inference mode
        candidates = [*guesses(layer), *evidence.factors(), *evidence.patterns()]
    fitting = {guess.mistake: guess for guess in candidates if evidence.fits(guess)}

    equations = {guess.equation or evidence.equation() for guess in fitting.values()}
    equation = evidence.equation()
    if equations:
        equation = equations.pop() if len(equations) == 1 else None
    where = f"in {equation}" if equation else f"in δ ({layer.delta_equation}) or in both BP3 and BP4"
    name = f"layer {layer.number} (the output layer)" if layer.is_output else f"layer {layer.number}"
    explanation = "\nOr: ".join(guess.sentence for guess in fitting.values()) or evidence.unexplained()
    text = f"The first wrong layer going backward is {name}, and the fault is {where}.\n{explanation}"
    return Diagnosis(layer.number, equation, tuple(fitting), text)


class _Evidence:
    """Which tensors are wrong, and by how much."""

    def __init__(
        self, problem: Problem, reference: Reference, found: TensorsByPath, agreement: Agreement
    ) -> None:
        self.found = found
        self.expected = reference.gradients
        self.wrong = agreement.paths_where(agreement.wrong)
        self.tested = agreement.paths_where(agreement.tested)
        self.gap = dict(zip(agreement.paths, agreement.gap[:, 0].tolist(), strict=True))
        self.tolerance = dict(zip(agreement.paths, agreement.tolerance[:, 0].tolist(), strict=True))
        block = problem.block_of(self.wrong[0])
        found_here = {path: g for path, g in found.items() if path.place in block.places}
        self.layer = WrongLayer(problem, reference, block, found_here)
        self.wrong_here = [path for path in self.wrong if path in found_here]

    def fits(self, guess: Guess) -> bool:
        return all(self._matches(path, guess.gradients[path]) for path in self.layer.found)

    def equation(self) -> str | None:
        """Tell the equation from which tensors are wrong: a wrong δ spoils both gradients, and all below."""
        block = self.layer.block
        sound = {path for path in self.tested if path in self.layer.found and path not in self.wrong}
        norm_is_sound = any(path.place == block.norm for path in sound)
        if norm_is_sound and block.W in self.wrong and not sound & {block.delta, block.b}:
            return IN_THE_NORM  # the right e reached it
        if block.delta in self.wrong:
            return self.layer.delta_equation
        if sound:
            names = {block.b: "BP3", block.W: "BP4"}
            return " and ".join(sorted({names.get(path, IN_THE_NORM) for path in self.wrong_here}))
        below = [path for path in self.tested if path.place < block.head]
        if below and not set(below) & set(self.wrong):
            return "BP3 and BP4"
        return None

    def factors(self) -> Iterator[Guess]:
        """Yield the wrong tensors as a multiple of the right ones, if the factor means something."""
        factor = self._factor()
        _, outputs, rows = self.layer.problem.y.shape
        large = f"{factor:.3f} times too large"
        small = f"{1 / (factor or math.inf):.3f} times too small"
        batch = f"and the batch has {rows} rows"
        units = f"and there are {outputs} output units"
        meanings = [
            (rows, "sum_for_mean", f"{large} {batch}: sum instead of mean?"),
            (1 / rows, "mean_twice", f"{small} {batch}: divided by the batch size twice?"),
            (2, "factor_of_2", f"{large}: a factor of 2, as from (a − y)² without its ½?"),
            (0.5, "factor_of_half", f"{small}: a ½ that the derivative should have cancelled?"),
            (-1, "flipped_sign", "the negative of autograd's: a flipped sign, as in y − a for a − y?"),
            (0, "zero", "zero throughout: never computed, or a loop that ends a layer early?"),
            (1 / outputs, "mean_over_units", f"{small} {units}: averaged over the units instead of summed?"),
            (2 / outputs, "torch_mse", f"{factor:.3f} times autograd's {units}: the scale of nn.MSELoss?"),
        ]
        for value, mistake, sentence in meanings:
            if not math.isclose(factor, value, rel_tol=1e-3):
                continue
            scaled = {path: value * self.expected[path] for path in self.wrong_here}
            is_in_the_mean = value in (rows, 1 / rows) and len(self.wrong_here) > 1
            equation = "BP3 and BP4" if is_in_the_mean else None
            yield Guess(mistake, equation, f"{self._subject(value)} {sentence}", self.layer.found | scaled)

    def patterns(self) -> Iterator[Guess]:
        """Yield the faults that show in the numbers themselves."""
        path = self.wrong_here[0]
        found = self.found[path][0]
        expected = self.expected[path][0]
        not_finite = int((~found.isfinite()).sum())
        is_off = ~((found - expected).abs() <= self.tolerance[path])
        if not_finite:
            sentence = (
                f"{path.symbol} is NaN or infinite in {not_finite} of {found.numel()} entries, and "
                "autograd's is finite: log 0, 0/0 or an overflow in exp?"
            )
            yield Guess("nan", None, sentence, self.layer.found)
        elif self.gap[path] < 1e-4 * expected.abs().max() and torch.equal(found, found.float().double()):
            sentence = (
                "The values have only float32's digits: a cast to float32? Keep the dtype of the inputs."
            )
            yield Guess("float32", None, sentence, self.layer.found)
        elif is_off.sum() == 1 and (expected != 0).sum() > 2 and len(self.wrong_here) == 1:
            i, j = is_off.nonzero()[0].tolist()
            is_vector = found.shape[1] == 1 and path != self.layer.block.W
            entry = f"{path.symbol}{[i] if is_vector else [i, j]}"
            share = f", off by {abs(found[i, j] / expected[i, j] - 1):.3%}" if expected[i, j] else ""
            sentence = (
                f"One entry is wrong and the rest are right: {entry} is {found[i, j]:.9g} for "
                f"{expected[i, j]:.9g}{share}. An index or a loop bound?"
            )
            yield Guess("one_entry", None, sentence, self.layer.found)

    def unexplained(self) -> str:
        factor = self._factor()
        for path in self.wrong_here:
            if self.expected[path].numel() == 1 or not self._matches(path, factor * self.expected[path]):
                return "No known mistake fits these numbers."
        return f"{self._subject(factor)} {factor:.6g} times autograd's. No known mistake fits that factor."

    def _factor(self) -> float:
        first = self.wrong_here[0]
        return best_multiple(self.expected[first], self.found[first])

    def _subject(self, factor: float) -> str:
        """Begin a sentence about the tensors that are off by this factor."""
        gradients = [path for path in self.tested if path.name != DELTA]
        if all(
            path in self.wrong and self._matches(path, factor * self.expected[path]) for path in gradients
        ):
            return "Every gradient is"
        symbols = " and ".join(path.symbol for path in self.wrong_here)
        return f"{symbols} are" if len(self.wrong_here) > 1 else f"{symbols} is"

    def _matches(self, path: ParameterPath, guess: Tensor) -> bool:
        """Tell whether the guess gives what was found to six digits, and far better than autograd does."""
        found = self.found[path]
        if guess is found:
            return True
        allowed = self.tolerance[path] + SIX_DIGITS * float(guess.abs().max())
        if path in self.wrong:
            allowed = min(allowed, self.gap[path] / 20)
        return float((found - guess).abs().max()) <= allowed < math.inf
