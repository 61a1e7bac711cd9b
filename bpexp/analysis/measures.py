"""What arms can be compared on, and which way is better."""

from dataclasses import dataclass
from typing import Literal, Self

Clock = Literal["epochs", "steps"]
CLOCKS = ("epochs", "steps")

ROWS = {"test": "test", "val": "validation", "train": "training"}

_LOWER_IS_BETTER = ("loss", "nll", "ece", "rmse")
_NOUNS = {
    "rmse": "RMSE",
    "nll": "NLL",
    "ece": "ECE",
    "balanced_accuracy": "balanced accuracy",
    "gradient_noise": "gradient noise scale",
    "activation_mean": "mean activation",
    "activation_std": "activations' standard deviation",
}


@dataclass(frozen=True)
class Measure:
    """A metric on some rows, a stored curve's last value, or the time taken to learn."""

    name: str
    rows: str = ""  # "test", "val" or "train"; empty for what is not scored on rows
    clock: Clock | None = None

    @classmethod
    def of(cls, column: str) -> Self:
        """Read a column's name, such as test_ece, or a tag, such as val/ece."""
        rows, _, name = column.replace("/", "_", 1).partition("_")
        return cls(name, rows) if rows in ROWS and name else cls(column)

    @classmethod
    def speed(cls, clock: Clock) -> Self:
        """A difference of −1 means half as many epochs, or steps, to the common level."""
        return cls(f"log2_{clock}", clock=clock)

    @property
    def column(self) -> str:
        return f"{self.rows}_{self.name}" if self.rows else self.name

    @property
    def tag(self) -> str:
        """The name of its curve. Test rows have none, so that of the validation rows stands in."""
        return f"{self.validation.rows}/{self.name}" if self.rows else self.name

    @property
    def validation(self) -> "Measure":
        return Measure(self.name, "val") if self.rows == "test" else self

    @property
    def percent(self) -> bool:
        return self.name.endswith("accuracy")

    @property
    def sign(self) -> int:
        """A value times this is higher when it is better. It is 0 where that is unknown."""
        return -1 if self.clock or self.name in _LOWER_IS_BETTER else int(self.percent)

    @property
    def noun(self) -> str:
        name, _, layer = self.name.partition("/layer_")
        words = [ROWS.get(self.rows), _NOUNS.get(name, name), layer and f"of layer {layer}"]
        return " ".join(filter(None, words))


BALANCED = Measure("balanced_accuracy", "test")
