"""What a study remembers of a command."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, Self, TypedDict, cast


class BudgetRecord(TypedDict):
    """What epochs=auto did on one data set."""

    data: str
    first: int
    epochs: int
    cap: int
    cut_short: bool


class SearchRecord(TypedDict):
    """What lr=auto and epochs=auto did."""

    finished: bool
    rounds: int
    runs: int
    rates: list[float]
    """All that were tried. Empty without lr=auto."""
    rate_capped: bool
    budgets: list[BudgetRecord]
    scouts: NotRequired[list[str]]
    """The ids of the runs that this round takes on to the cap. They are no part of the sweep."""


class Question(TypedDict, total=False):
    """What an experiment asks, and what answers it. These are the options of the same names."""

    question: str
    published: str
    compare_by: str
    compare_metrics: list[str]
    plots: list[str]
    log_axes: Literal["x", "y", "xy"]


def question_of(options: object) -> Question:
    """Return those of the question's options that are set."""
    values = {key: getattr(options, key) for key in Question.__annotations__}
    return cast(Question, {key: value for key, value in values.items() if value})


@dataclass(frozen=True)
class SweepRecord:
    command: str
    overrides: tuple[str, ...]
    swept: tuple[str, ...]
    run_ids: tuple[str, ...]
    versions: dict[str, str]
    device: str
    created: str
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By fingerprint, where this sweep found each data set, as columns of runs.csv."""
    arms: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The ids of each arm's runs. Arms that differ in nothing that matters to a run share it."""
    arm_settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    search: SearchRecord | None = None
    trials: tuple[str, ...] = ()
    """The ids of all the study's runs so far that nothing but a search's rounds has named."""
    question: Question = field(default_factory=Question)

    @property
    def other_sweeper(self) -> bool:
        """Whether a sweeper such as Optuna's chose the runs, so that they form no grid."""
        sweepers = [text.partition("=")[2] for text in self.overrides if text.startswith("hydra/sweeper=")]
        return not set(sweepers) <= {"bpexp", "basic"}

    @property
    def searching(self) -> bool:
        """Whether it is a round of a search, which the next round will replace."""
        return self.search is not None and not self.search["finished"]

    @property
    def superseded(self) -> set[str]:
        """Kept so that a search can be retraced, and left out of what a user sees."""
        return set(self.trials).difference(self.run_ids)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        lists: dict[str, Any] = {key: tuple(stored[key]) for key in ("overrides", "swept", "run_ids")}
        lists["trials"] = tuple(stored.get("trials", ()))
        lists["arms"] = {name: tuple(ids) for name, ids in stored.get("arms", {}).items()}
        return cls(**stored | lists)


def varying_keys(rows: Sequence[Mapping[str, Any]], keys: Iterable[str]) -> list[str]:
    """List those of the keys in which the rows differ."""
    return [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]
