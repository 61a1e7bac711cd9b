"""Learning rules: ways to send δ down that don't use the weights."""

from torch import Tensor

from bpexp.backprop.passes import Backprop
from bpexp.backprop.products import matmul
from bpexp.backprop.registry import Registry

RULES: Registry[type[Backprop]] = Registry("rule")
RULES["backprop"] = Backprop


@RULES.add("feedback_alignment")
class FeedbackAlignment(Backprop):
    """Bᵀ δ in place of Wᵀ δ, with B random and fixed (Lillicrap et al., 2016)."""

    approximate = True
    needs_feedback = True

    def send_back(self, W: Tensor, delta: Tensor, feedback: Tensor | None, out: Tensor) -> Tensor:
        assert feedback is not None
        return matmul(feedback.mT, delta, out)


@RULES.add("direct_feedback")
class DirectFeedback(FeedbackAlignment):
    """Bᵀ δᴸ: every layer hears straight from the output (Nøkland, 2016)."""

    direct = True
