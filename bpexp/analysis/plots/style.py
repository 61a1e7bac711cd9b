"""The look of the figures, and text that is drawn as it was written."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager

FONT = "DejaVu Sans"  # ships with matplotlib
CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC", "Microsoft YaHei"),
    *("PingFang SC", "Hiragino Sans GB", "Arial Unicode MS", "WenQuanYi Zen Hei", "SimHei"),
)
INK = "#222222"
FAINT = "#707070"
MARKERS = "osD^vP<>"

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444", "#B8A900")

# Colour means the arm, so classes have others (from Paul Tol's muted set), and layers a ramp.
_CLASS_COLOURS = ("#332288", "#999933", "#882255", "#44AA99", "#CC6677", "#117733", "#AA4499", "#DDCC77")
_RAMP = "copper"
# Each line lets those before it show through its gaps.
_DASHES = ((), (4, 2), (1, 1.5), (5, 2, 1, 2), (2, 3), (7, 3), (1, 3), (3, 2, 1, 2, 1, 2))

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titlepad": 4,
    "axes.titley": 1,  # left to itself, matplotlib measures every tick label to place a title
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 2.6,
    "legend.handletextpad": 0.5,
    **{f"{axis}tick.major.{name}": size for axis in "xy" for name, size in [("width", 0.6), ("size", 2.5)]},
    "text.parse_math": False,  # a $ in a label is a dollar
    "text.usetex": False,
    "savefig.bbox": "standard",
}


def style(texts: Iterable[str]) -> AbstractContextManager[None]:
    """Return the settings for drawing and saving these texts. They hold inside the `with` block alone."""
    plain = all(_has_glyph(FONT, letter) for letter in set("".join(texts)))
    return mpl.rc_context(_STYLE | {"font.family": [FONT] if plain else [FONT, *_cjk_font()]})


def drawable(text: str) -> str:
    """Write the code of any letter that the fonts in use lack, in place of an empty box."""
    for letter in set(text):
        if not letter.isascii() and not any(_has_glyph(font, letter) for font in mpl.rcParams["font.family"]):
            text = text.replace(letter, ascii(letter)[1:-1])
    return text


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def class_colour(index: int) -> str:
    return _CLASS_COLOURS[index % len(_CLASS_COLOURS)]


def arm_look(index: int) -> dict[str, Any]:
    """Lines are dashed and markers hollow, so that arms with equal scores don't hide each other."""
    line = (0, _DASHES[index]) if index else "-"
    return {"color": colour(index), "linestyle": line, "marker": MARKERS[index], "mfc": "none", "ms": 4.5}


def family_look(index: int, members: int) -> dict[str, Any]:
    """Colours run from dark to light. Two members, such as training and validation, differ in dashes too."""
    line = (0, _DASHES[1]) if members == 2 and index else "-"
    return {"color": mpl.colormaps[_RAMP](0.92 * index / (members - 1)), "linestyle": line}


def _cjk_font() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [name for name in CJK_FONTS if name in installed][:1]


@cache
def _has_glyph(family: str, letter: str) -> bool:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return font_manager.get_font(path).get_char_index(ord(letter)) != 0
