"""Which layer of any list is at fault, when the gradients differ from autograd's."""

from dataclasses import replace

from bpexp.backprop.structure import is_built_in
from bpexp.checking.agreement import compare
from bpexp.checking.by_hand import hand_gradients
from bpexp.checking.problem import DELTA, ParameterPath, Problem
from bpexp.checking.reference import reference
from bpexp.checking.result import Diagnosis


def blame(problem: Problem, first_wrong: ParameterPath) -> Diagnosis:
    """Name the first layer going backward that was given the right e, and returned something wrong.

    The problem has one run, and `first_wrong` is what failed when δ was compared at the heads alone.
    """
    problem = replace(problem, every_delta=True)
    agreement = compare(problem, hand_gradients(problem), reference(problem))
    wrong = agreement.paths_where(agreement.wrong) or [first_wrong]
    top = len(problem.slots) - 1
    if wrong[0] == ParameterPath(top, DELTA):
        return Diagnosis(
            len(problem.blocks), "BP1", (), "The loss gives a wrong δ for the last layer's output."
        )

    place = wrong[0].place + 1 if wrong[0].name == DELTA else wrong[0].place
    symbols = {path: path.symbol for path in problem.trained(place)}
    symbols[ParameterPath(place - 1, DELTA)] = "∂C/∂ of its input"  # that is the δ of the layer below
    tested = agreement.paths_where(agreement.tested)
    faulty = [symbol for path, symbol in symbols.items() if path in wrong]
    sound = [symbol for path, symbol in symbols.items() if path in tested and path not in wrong]

    slot = problem.slots[place]
    source = "torch's layer" if is_built_in(slot.layer) else "its own forward"
    text = (
        f"The first wrong layer going backward is {slot}: its backward returns a wrong "
        f"{' and '.join(faulty)}, by autograd on {source}."
    )
    if sound:
        text += f" Right: {', '.join(sound)}."
    return Diagnosis(problem.model.structure.numbers[place], None, (), text)
