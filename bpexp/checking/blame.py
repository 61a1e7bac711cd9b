"""Which layer of any list is at fault, when the gradients differ from autograd's."""

from dataclasses import replace

from bpexp.backprop.structure import is_built_in
from bpexp.checking.agreement import RELATIVE, compare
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
    # Ties in a pool leave the δs below it untested. One that differs counts, if it leads to a wrong gradient.
    doubtful = agreement.paths_where(~agreement.tested & (agreement.error > RELATIVE))
    differing = {*wrong, *(path for path in doubtful if path.name == DELTA)}
    place = wrong[0].place
    while ParameterPath(place, DELTA) in differing:  # the layer was given a wrong e, by the one above
        place += 1
    if place == len(problem.slots):
        return Diagnosis(len(problem.blocks), "BP1", (), "The loss gives the last layer a wrong δ.")

    symbols = {path: path.symbol for path in problem.trained(place)}
    symbols[ParameterPath(place - 1, DELTA)] = "∂C/∂ of its input"  # that is the δ of the layer below
    tested = agreement.paths_where(agreement.tested)
    faulty = [symbol for path, symbol in symbols.items() if path in differing]
    sound = [symbol for path, symbol in symbols.items() if path in tested and path not in differing]

    slot = problem.slots[place]
    source = "torch's layer" if is_built_in(slot.layer) else "its own forward"
    text = (
        f"The first wrong layer going backward is {slot}: its backward returns a wrong "
        f"{' and '.join(faulty)}, by autograd on {source}."
    )
    if sound:
        text += f" Right: {', '.join(sound)}."
    return Diagnosis(problem.model.structure.numbers[place], None, (), text)
