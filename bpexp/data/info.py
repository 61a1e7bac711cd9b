"""Everything about a data set except its rows. A study stores it, and `predict` reads new rows by it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

Label = str | int | float | bool
Splitting = Literal["random", "official", "fixed_test", "all_rows"]

UNBALANCED_RATIO = 1.5  # of the largest class to the smallest


@dataclass(frozen=True)
class Notation:
    """How a file spells its values."""

    decimal: str = "."
    grouped: bool = False  # whether the other mark may group thousands; only the user can say
    missing: tuple[str, ...] = ()  # besides the usual spellings
    encoding: str = "utf-8"


@dataclass(frozen=True)
class Layout:
    """How the columns of a table become network inputs."""

    columns: tuple[str, ...] = ()  # all of the source's, in its order
    inputs: tuple[str, ...] = ()  # those that the network sees
    categories: dict[str, list[str]] = field(default_factory=dict)  # of each one-hot input
    named: bool = True  # False where the names are made up, and positions are what counts
    notation: Notation = Notation()
    units: dict[str, str] = field(default_factory=dict)  # that came off a column's numbers, such as $ or mm

    @property
    def features(self) -> tuple[str, ...]:
        names: list[str] = []
        for column in self.inputs:
            names += [f"{column}={category}" for category in self.categories.get(column, ())] or [column]
        return tuple(names)

    @property
    def one_hot(self) -> list[bool]:
        """For each feature, whether it stands for a category."""
        return [name in self.categories for name in self.inputs for _ in self.categories.get(name, [name])]


@dataclass(frozen=True)
class DatasetInfo:
    name: str
    fingerprint: str  # of the content, not of the path
    features: tuple[str, ...]  # one name per network input
    classes: tuple[Label, ...]  # the original labels; () for regression
    targets: tuple[str, ...]
    splitting: Splitting
    sizes: tuple[int, int, int]  # training, validation and test rows
    class_counts: tuple[int, ...]
    notes: tuple[str, ...]  # the lines shown before training
    layout: Layout = field(default_factory=Layout, hash=False)
    baselines: tuple[float, ...] = ()  # see `val_baseline` and `test_baseline`
    folds: int | None = None  # seed s tests on fold s % folds of shuffle s // folds
    trainable_counts: tuple[int, ...] = ()  # `class_counts` without a given test set
    version: int = 2  # of the rules that the data was read by; 1 is bpexp 0.1's

    @property
    def regression(self) -> bool:
        return not self.classes

    @property
    def outputs(self) -> int:
        return len(self.classes or self.targets)

    @property
    def unbalanced(self) -> bool:
        return _uneven(self.class_counts) or self.trains_unbalanced

    @property
    def trains_unbalanced(self) -> bool:
        """Whatever a given test set holds."""
        return _uneven(self.trainable_counts or self.class_counts)

    @property
    def majority(self) -> float:
        """The largest class's share of all rows; NaN for regression."""
        return float("nan") if self.regression else max(self.class_counts) / sum(self.class_counts)

    @property
    def val_baseline(self) -> float:
        """The validation accuracy of always answering with training's largest class; NaN for regression.

        Where it varies with the seed, this is its mean. A info of version 1 can only give `majority`.
        """
        return self.baselines[0] if self.baselines else self.majority

    @property
    def test_baseline(self) -> float:
        """The same on the test rows."""
        return self.baselines[1] if self.baselines else self.majority

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"layout": vars(self.layout) | {"notation": asdict(self.layout.notation)}}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        notation = Notation(**_with_tuples(stored["layout"]["notation"]))
        layout = Layout(**_with_tuples(stored["layout"] | {"notation": notation}))
        return cls(**_with_tuples({"version": 1} | stored | {"layout": layout}))


def _uneven(counts: tuple[int, ...]) -> bool:
    return bool(counts) and max(counts) > UNBALANCED_RATIO * min(counts)


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
