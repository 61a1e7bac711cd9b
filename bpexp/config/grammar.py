"""Reading one override, by Hydra's grammar."""

import math
import re
from functools import cache, lru_cache, partial
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser, create_functions
from hydra.core.override_parser.types import (
    ChoiceSweep,
    Override,
    OverrideType,
    Quote,
    QuotedString,
    RangeSweep,
    ValueType,
)
from hydra.errors import HydraException

from bpexp.errors import InputError
from bpexp.limits import MAX_RUNS

_KEY = re.compile(r"[a-z_]\w*(\.[a-z_]\w*)*", re.ASCII)
_VALUE = re.compile(
    r"(?P<int>-?(0|[1-9]\d*))|(?P<float>-?(0|[1-9]\d*)(\.\d+)?(e-?\d+)?)|(?P<word>[a-z_][a-z0-9_]*)"
    r"|'(?P<quoted>[^'\\$]*)'",
    re.ASCII,
)
_COUNT = re.compile(r"range\((0|[1-9]\d*)\)", re.ASCII)
_WORDS = {"true": True, "false": False, "null": None, "inf": math.inf, "nan": math.nan}


@lru_cache(maxsize=1024)
def parse(text: str) -> Override:
    try:
        return _simple(text) or _parser().parse_overrides([text])[0]
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f'cannot read the override {text!r}: {reason}\nWrite key=value, key=a,b,c or "key=range(5)".'
        ) from None


def count(sweep: RangeSweep) -> float:
    """Count a range's values roughly, without listing them."""
    return ((sweep.stop or 0) - (sweep.start or 0)) / sweep.step if sweep.step else math.inf


def _simple(text: str) -> Override | None:
    """Read numbers, words, comma lists of them and range(N). Hydra's parser takes longer than a small run."""
    key, _, values = text.partition("=")
    if not _KEY.fullmatch(key):
        return None
    override = partial(Override, OverrideType.CHANGE, key, input_line=text)
    if stop := _COUNT.fullmatch(values):
        return override(ValueType.RANGE_SWEEP, RangeSweep(start=0, stop=int(stop[1])))
    items = []
    for item in values.split(","):
        match = _VALUE.fullmatch(item)
        if not match:
            return None
        items.append(_element(match))
    if len(items) == 1:
        return override(ValueType.ELEMENT, items[0])
    return override(ValueType.SIMPLE_CHOICE_SWEEP, ChoiceSweep(list=items, simple_form=True))


def _element(match: re.Match[str]) -> Any:
    if match["word"]:
        return _WORDS.get(match[0], match[0])
    if match["quoted"] is not None:
        return QuotedString(match["quoted"], Quote.single)
    return int(match[0]) if match["int"] else float(match[0])


@cache
def _parser() -> OverridesParser:
    functions = create_functions()
    hydras_sort = functions.functions["sort"]

    def listed(sweep: Any) -> Any:
        """Hydra turns a range round by its ends, which gives other values unless the step divides it."""
        if isinstance(sweep, RangeSweep) and count(sweep) <= MAX_RUNS:
            return ChoiceSweep(tags=sweep.tags, list=list(sweep.range()))
        return sweep

    def sort(*values: Any, **named: Any) -> Any:
        return hydras_sort(*map(listed, values), **{name: listed(value) for name, value in named.items()})

    functions.functions["sort"] = sort
    return OverridesParser(functions)
