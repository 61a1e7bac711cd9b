"""The verdict on somebody else's gradients: right, right for something else, or mistaken."""

from dataclasses import dataclass, replace

from bpexp.checking.agreement import Agreement, compare
from bpexp.checking.by_hand import claimed
from bpexp.checking.diagnosis.conventions import Convention, fitting_conventions
from bpexp.checking.diagnosis.evidence import diagnose
from bpexp.checking.diagnosis.other_networks import other_networks
from bpexp.checking.problem import TensorsByPath
from bpexp.checking.reference import Reference, reference
from bpexp.checking.result import Diagnosis


@dataclass(frozen=True)
class Reading:
    """The gradients, read under one convention."""

    convention: Convention
    reference: Reference
    gradients: TensorsByPath
    """They are given as bpexp's convention has them."""
    agreement: Agreement

    @property
    def is_right(self) -> bool:
        return not self.agreement.wrong.any()

    def diagnose(self) -> Diagnosis:
        problem = self.reference.problem
        return diagnose(problem, self.reference, claimed(problem, self.gradients), self.agreement)


@dataclass(frozen=True)
class Judgement:
    reading: Reading
    """The reading that the table shows."""
    diagnosis: Diagnosis | None = None
    conventions: tuple[str, ...] = ()
    """The conventions that the pass follows, whether they are accepted or not."""


def judge(expected: Reference, found: TensorsByPath, accept: set[str]) -> Judgement:
    plain = _read(expected, found, Convention())
    if plain.is_right:
        return Judgement(plain)
    readings = [
        _read(expected, found, convention) for convention in fitting_conventions(expected.problem, found)
    ]
    accepted = [reading for reading in readings if set(reading.convention.names) <= accept]

    for reading in accepted:
        if reading.is_right:
            return Judgement(reading, None, reading.convention.names)
    for reading in readings:
        if reading.is_right:
            return Judgement(
                plain, _right_for(reading.convention, plain.diagnose()), reading.convention.names
            )
    if accepted:
        return Judgement(accepted[0], accepted[0].diagnose(), accepted[0].convention.names)

    diagnosis = plain.diagnose()
    if diagnosis.mistakes:
        return Judgement(plain, diagnosis)
    if readings:
        convention = readings[0].convention
        hint = f"The output layer's ∂C/∂W fits {convention}. To check the rest as that, {convention.advice}."
        return Judgement(plain, replace(diagnosis, text=f"{diagnosis.text}\n{hint}"))
    return Judgement(plain, _another_network(expected, found) or diagnosis)


def _read(expected: Reference, found: TensorsByPath, convention: Convention) -> Reading:
    problem = expected.problem
    gradients = convention.undone(problem, found)
    if convention.minus_bias or convention.norm:
        problem = convention.applied(problem)
        expected = reference(problem)
    agreement = compare(problem, claimed(problem, gradients), expected, all_noise=True)
    agreement = agreement.with_noise(
        expected.gradients, [convention.rounded(problem, expected.gradients)], [0]
    )
    return Reading(convention, expected, gradients, agreement)


def _right_for(convention: Convention, diagnosis: Diagnosis) -> Diagnosis:
    """Put the convention in the place of the line that says where the fault is."""
    lines = [f"The gradients are right for {convention}. To let that pass, {convention.advice}."]
    if diagnosis.mistakes:
        lines += diagnosis.text.splitlines()[1:]
    equation = "the forward pass" if convention.minus_bias or convention.norm else diagnosis.equation
    return replace(diagnosis, equation=equation, text="\n".join(lines))


def _another_network(expected: Reference, found: TensorsByPath) -> Diagnosis | None:
    """Name the network that all the gradients are right for or, failing that, the output layer's."""
    output_layer = len(expected.problem.blocks)
    partly_right = None
    for other in other_networks(expected.problem, found):
        is_right = _read(reference(other.problem), other.found, other.convention).is_right
        diagnosis = Diagnosis(output_layer, "the forward pass", other.mistakes, other.text(is_right))
        if is_right:
            return diagnosis
        partly_right = partly_right or diagnosis
    return partly_right
