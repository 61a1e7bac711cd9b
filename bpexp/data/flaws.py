"""Why runs that version 0.1 stored for a data set can't be trusted.

Some flaws show on the stored info. The others show only when the data is loaded again: see `Dataset.flawed`.
"""

import re
from enum import StrEnum
from itertools import chain

from bpexp.data.ids import ID_NAME, JOINED_ID_NAME
from bpexp.data.info import DatasetInfo


class Flaw(StrEnum):
    """Each is its own reason, as a sentence."""

    SCALING = "It trained on inputs that were scaled wrongly."
    ID = "An id column was among its inputs, and may have given the target away."
    COPIES = "Copies of its training rows were among its validation or test rows."
    JSON = "Its JSON file was read as CSV."

    @property
    def spoils_predictions(self) -> bool:
        """Whether the stored network must not predict. Otherwise it is the scores that mislead."""
        return self in (Flaw.SCALING, Flaw.JSON)


def flaw(info: DatasetInfo) -> Flaw | None:
    """What a stored info shows to be wrong with all of its runs."""
    if info.version > 1:
        return None
    if info.name in ("xor", "parity"):
        return Flaw.SCALING
    layout = info.layout
    texts = chain(layout.columns, map(str, info.classes), *layout.categories.values())
    if any(
        re.fullmatch(r'\{".*|"?[^{]*: ?[^{]*\}', text) for text in texts
    ):  # an object's first or last pair
        return Flaw.JSON
    # A column under a plainer id name was an input only if the user asked for it.
    numbers = [name for name in layout.inputs if name not in layout.categories]
    if any(re.search(JOINED_ID_NAME, name) and not re.search(ID_NAME, name) for name in numbers):
        return Flaw.ID
    return None
