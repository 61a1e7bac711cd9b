"""What `lr=auto` and `epochs=auto` did, in words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bpexp.analysis.phrases import label
from bpexp.analysis.progress import DOUBLING_GAIN, DOUBLING_RMSE_GAIN
from bpexp.config.sweep_record import SearchRecord
from bpexp.data.wording import count
from bpexp.limits import MAX_RUNGS

if TYPE_CHECKING:
    from bpexp.study.reader import StoredStudy

_REACH = f"a factor of {10 ** (MAX_RUNGS / 2):,.0f} from the default rate"


def searches(study: "StoredStudy") -> list[SearchRecord]:
    """List the searches of the selected sweeps."""
    found = [search for number in study.selected if (search := study.sweeps[number].search)]
    return [search for place, search in enumerate(found) if search not in found[:place]]


def account(search: SearchRecord) -> Iterator[str]:
    """Describe a search for the methods."""
    if rates := search["rates"]:
        yield (
            "lr=auto gave each setting its own grid, of rates in steps of about 3 around the default. A grid "
            "was widened until the best rate and the fastest lay inside it or the score was flat, by at most "
            f"{_REACH}. The rates tried ran from {label(rates[0])} to {label(rates[-1])}."
        )
    for budget in search["budgets"]:
        yield (
            f"epochs=auto doubled the epochs on {label(budget['data'])} from {budget['first']:,} to "
            f"{budget['epochs']:,}, for all its settings alike; the cap was {budget['cap']:,}."
        )
    if search["budgets"]:
        yield (
            "Doubling stops once every setting has left chance, none is still improving, and the last "
            f"doubling gained none more than {100 * DOUBLING_GAIN:g} point of accuracy or "
            f"{DOUBLING_RMSE_GAIN:.0%} of its RMSE."
        )
    if search["budgets"] and "scouts" in search:
        yield "One seed of each setting was first taken on to the cap, to rule out a plateau."
    yield (
        f"The search took {count(search['rounds'], 'round')} and {count(search['runs'], 'run')}, and the "
        "last round is reported. It read validation rows alone, of all seeds together, and added no seed."
    )


def shortfalls(search: SearchRecord) -> Iterator[str]:
    """Say where a cap ended a search."""
    if search["rate_capped"]:
        yield f"lr=auto stopped at its cap, {_REACH}. To go further, list the rates."
    for budget in search["budgets"]:
        if budget["cut_short"]:
            yield (
                f"epochs=auto stopped at its cap of {budget['cap']:,} on {label(budget['data'])}, before "
                "every setting had converged. To go further, give epochs a number."
            )
