"""Everything about a data set except its rows. A study stores it, and `predict` reads new rows by it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from bpexp.errors import InputError

Label = str | int | float | bool
Splitting = Literal[
    "random",  # each seed draws all three parts
    "fixed_test",  # each seed draws the training and validation rows, and the test rows are given
    "official",  # MNIST's own parts
    "given",  # the user's own parts
    "by_time",  # the earliest rows train, and the latest are tested
    "all_rows",  # every row trains and is scored, as in a truth table
]

PARTS = ("train", "val", "test")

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
    ticks: tuple[str, ...] = ()  # the inputs of one category, in which an empty cell means no

    @classmethod
    def numbered(cls, prefix: str, inputs: int, *targets: str) -> Self:
        names = tuple(f"{prefix}{index}" for index in range(inputs))
        return cls((*names, *targets), names, named=False)

    @property
    def features(self) -> tuple[str, ...]:
        names: list[str] = []
        for column in self.inputs:
            if column in self.categories:
                names += [f"{column}={category}" for category in self.categories[column]]
            else:
                names.append(column)
        return tuple(names)

    @property
    def widths(self) -> list[int]:
        """Count the features that each input becomes."""
        return [len(self.categories.get(name, [name])) for name in self.inputs]


@dataclass(frozen=True)
class DatasetInfo:
    name: str
    fingerprint: str  # of the content, not of the path
    features: tuple[str, ...]  # one name per network input
    classes: tuple[Label, ...]  # the original labels; () unless each row has one class
    targets: tuple[str, ...]
    splitting: Splitting
    sizes: tuple[int, int, int]  # training, validation and test rows; typical ones if groups are uneven
    class_counts: tuple[int, ...]
    notes: tuple[str, ...]  # the lines shown before training
    layout: Layout = field(default_factory=Layout, hash=False)
    baselines: tuple[float, ...] = ()  # see `val_baseline` and `test_baseline`
    folds: int | None = None  # seed s tests on fold s % folds of shuffle s // folds
    trainable_counts: tuple[int, ...] = ()  # `class_counts` without a given test set
    version: int = 2  # of the rules that the data was read by; 1 is bpexp 0.1's
    multilabel: bool = False  # whether y is a matrix from 0 to 1, which is never scaled
    soft_labels: bool = False  # whether that matrix holds more than 0 and 1
    scaled: bool = True  # False under data.scale=none
    shape: tuple[int, ...] = ()  # of a row: (channels, length), (channels, height, width) or (features,)
    array_shape: tuple[int, ...] = ()  # of a row in the user's array, before it was flattened
    permutation: tuple[int, ...] = ()  # of the layout's features, under data.shuffle_features
    empty_parts: tuple[str, ...] = ()  # "val" and "test" if they have no rows of their own; see `rows_of`
    order: str | None = None  # the column that orders the rows, if they are split by time
    period: tuple[str, ...] = ()  # that column's first and last value among the rows that are scored last

    def __post_init__(self) -> None:
        if not self.shape:
            object.__setattr__(self, "shape", (len(self.features),))

    @property
    def regression(self) -> bool:
        return not self.classes and not self.multilabel

    @property
    def score(self) -> Literal["accuracy", "rmse"]:
        """What runs are judged by. With several labels to a row, accuracy counts each label."""
        return "rmse" if self.regression or self.soft_labels else "accuracy"

    @property
    def one_hot(self) -> list[bool]:
        """Tell for each feature whether it stands for a category."""
        marks = []
        for name, width in zip(self.layout.inputs, self.layout.widths, strict=True):
            marks += [name in self.layout.categories] * width
        return [marks[index] for index in self.permutation] or marks

    def rows_of(self, part: str) -> str:
        """Name the rows that a part's scores come from. For an empty part, the one before it stands in."""
        if self.splitting == "all_rows":
            return "train"
        while part in self.empty_parts:
            part = PARTS[PARTS.index(part) - 1]
        return part

    def is_drawn(self, part: str) -> bool:
        """Tell whether each seed draws the rows anew that a part's scores come from."""
        if self.splitting == "fixed_test":
            return self.rows_of(part) != "test" and "val" not in self.empty_parts
        return self.splitting == "random"

    def require_channels_first(self) -> None:
        """Raise an error that names the remedy, unless a convolution can take rows of `shape`."""
        axes = self.array_shape
        if axes == self.shape:
            channels_last = len(axes) == 3 and axes[-1] in (1, 3) and axes[0] not in (1, 3)
        elif len(self.shape) > 1:
            channels_last = axes == (*self.shape[1:], self.shape[0]) and axes[-1] > 1
        else:
            channels_last = len(axes) in (2, 3) and axes[-1] in (1, 3)
        if channels_last:
            order = "0, 2, 1" if len(axes) == 2 else "0, 3, 1, 2"
            raise InputError(
                f"the rows have the shape {list(axes)}, with their channels last. A convolution takes them "
                f"first.\nTranspose the array: x.transpose({order}), or x.permute({order}) for a tensor."
            )
        if len(self.shape) == 1:
            example = axes if len(axes) == 3 else (1, *(axes if len(axes) == 2 else self.shape))
            lengths = ",".join(map(str, example))
            raise InputError(
                f"a convolution needs the shape of a row, and this data has {self.shape[0]:,} features.\n"
                "Give [channels,length] or [channels,height,width], "
                f'as in "data.shape=[{lengths}]".'
            )

    @property
    def outputs(self) -> int:
        return len(self.classes or self.targets)

    @property
    def unbalanced(self) -> bool:
        return _uneven(self.class_counts) or self.trains_unbalanced

    @property
    def trains_unbalanced(self) -> bool:
        """Tell whether the classes are uneven, whatever a given test set holds."""
        return _uneven(self.trainable_counts or self.class_counts)

    @property
    def majority(self) -> float:
        """The largest class's share of all rows; NaN without classes."""
        return max(self.class_counts) / sum(self.class_counts) if self.classes else float("nan")

    @property
    def val_baseline(self) -> float:
        """The validation accuracy of always answering with training's largest class; NaN for regression.

        With several labels to a row, the answer is each label's commoner value.
        Where it varies with the seed, this is its mean. An info of version 1 can only give `majority`.
        """
        return self.baselines[0] if self.baselines else self.majority

    @property
    def test_baseline(self) -> float:
        """This is `val_baseline` for the test rows."""
        return self.baselines[1] if self.baselines else self.majority

    def to_json(self) -> dict[str, Any]:
        layout = vars(self.layout) | {"notation": asdict(self.layout.notation)}
        return vars(self) | {"layout": layout}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        notation = Notation(**_with_tuples(stored["layout"]["notation"]))
        layout = Layout(**_with_tuples(stored["layout"] | {"notation": notation}))
        return cls(**_with_tuples({"version": 1} | stored | {"layout": layout}))


def _uneven(counts: tuple[int, ...]) -> bool:
    return bool(counts) and max(counts) > UNBALANCED_RATIO * min(counts)


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
