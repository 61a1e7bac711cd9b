"""Learning rules: what stands in for Wᵀ δ in BP2."""

from typing import ClassVar

from bpexp.backprop.parts import Parameters, Registry, Tensor
from bpexp.backprop.passes import Dense
from bpexp.settings import Configurable


class Rule(Configurable):
    approximate: ClassVar[bool] = False
    """True if it doesn't claim to give the gradient."""
    direct: ClassVar[bool] = False
    """True if it takes the output layer's δ instead of the next layer's."""

    def send_back(self, W: Tensor, delta: Tensor, feedback: Tensor, a: Tensor) -> Tensor:
        """`feedback` is random, fixed and shaped to take `delta`. `a` is what W multiplied."""
        raise NotImplementedError


RULES: Registry[Rule] = Registry("rule")


@RULES.add("backprop")
class Backprop(Rule):
    """No stand-in: `Dense` as it is."""


@RULES.add("feedback_alignment")
class FeedbackAlignment(Rule):
    """Bᵀ δ, with B random and fixed (Lillicrap et al., 2016)."""

    approximate = True

    def send_back(self, W: Tensor, delta: Tensor, feedback: Tensor, a: Tensor) -> Tensor:
        return feedback.mT @ delta


@RULES.add("direct_feedback")
class DirectFeedback(FeedbackAlignment):
    """Bᵀ δᴸ: every layer hears straight from the output (Nøkland, 2016)."""

    direct = True


class RuledDense(Dense):
    """A layer of weights, above the first, that sends δ down by a rule."""

    def __init__(self, dense: Dense, rule: Rule) -> None:
        super().__init__(dense.units, dense.bias)
        self.rule = rule

    def send_back(self, p: Parameters, a: Tensor, delta: Tensor) -> Tensor:
        delta = p.top if self.rule.direct else delta
        # A rule needn't be linear, so it is given each row's own δ, whatever that row's share of C.
        row_delta = (delta / p.share).where(p.share > 0, 0)
        e = self.rule.send_back(p.W, row_delta, p.feedback, a)
        return (e * p.share).where(p.share > 0, 0)
