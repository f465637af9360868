"""What the plots share: colours, new axes, and labels in which the user's text stays text."""

import re
from functools import cache
from typing import Any

import numpy as np

BLUE, ORANGE, GREY, INK = "#0072B2", "#D55E00", "#8a8f98", "#1f2328"
COLOURS = (
    BLUE,
    ORANGE,
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#7a5195",
    "#8c6d31",
    "#444444",
    "#a6c000",
    GREY,
)
COLUMNS = 3  # in a grid of panels
# Beyond this many marks, a vector file holds them as an image.
MAX_VECTOR_MARKS = 400
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDE_FONTS = (
    *("Noto Sans CJK KR", "Noto Sans CJK JP", "Noto Sans KR", "Apple SD Gothic Neo", "NanumGothic"),
    *("Malgun Gothic", "Hiragino Sans", "Microsoft YaHei", "Yu Gothic", "Arial Unicode MS"),
)


class NothingToPlot(ValueError):
    """The fit has no estimate of what was asked for."""


def plain(text: object, width: int = 40) -> str:
    """Text from the data, shortened, with its control codes shown as escapes."""
    shown = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))
    return shown if len(shown) <= width else f"{shown[: width // 2]}…{shown[1 - width // 2 :]}"


@cache
def _fallback_fonts() -> list[str]:
    from matplotlib.font_manager import fontManager

    installed = {font.name for font in fontManager.ttflist}
    return [name for name in _WIDE_FONTS if name in installed]


def literal() -> dict[str, Any]:
    """Text properties under which `$x$` is not mathematics, and Korean finds a font."""
    from matplotlib import rcParams

    family = [*rcParams["font.family"], *_fallback_fonts()]
    return {"parse_math": False, "usetex": False, "fontfamily": family}


def axes(ax: Any, size: tuple[float, float] = (6.8, 4.2), rows: int = 1) -> Any:
    """`ax`, or if it is None the axes of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(rows, figsize=size, layout="constrained", sharex=True)[1]


def grid(figure: Any, count: int) -> np.ndarray:
    columns = min(count, COLUMNS)
    return np.array(
        [figure.add_subplot(-(-count // columns), columns, i + 1) for i in range(count)]
    )


def grid_size(count: int, height: float) -> tuple[float, float]:
    return max(3.0 * min(count, COLUMNS), 6), 0.5 + height * -(-count // COLUMNS)


def panels(ax: Any, count: int, height: float) -> np.ndarray:
    """The axes in `ax`, or if it is None a new figure's grid of them."""
    if ax is None:
        from matplotlib import pyplot

        return grid(pyplot.figure(figsize=grid_size(count, height), layout="constrained"), count)
    if len(given := np.ravel(ax)) != count:
        raise ValueError(f"ax must hold {count} axes, one for each panel, not {len(given)}")
    return given


def label(ax: Any, x: str = "", y: str = "", title: str = "") -> Any:
    ax.set_xlabel(x, **literal())
    ax.set_ylabel(y, **literal())
    ax.set_title(title, loc="left", fontsize="medium", **literal())
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Any, columns: int = 3) -> None:
    """Above the axes and below their title, where it hides no data."""
    count = len(ax.get_legend_handles_labels()[0])
    box = ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0,
    )
    for text in box.get_texts():
        text.set(**literal())
    pad = 12 + 15 * -(-count // columns)
    ax.set_title(ax.get_title("left"), loc="left", fontsize="medium", pad=pad, **literal())


def log_axis(axis: Any) -> None:
    """Make an x or y axis logarithmic, with plain numbers for labels."""
    from matplotlib import ticker

    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = axis.get_view_interval()
    steps = (1,) if high > 300 * low else (1, 3) if high > 8 * low else (1, 2, 3, 5, 7)
    axis.set_major_locator(ticker.LogLocator(subs=steps))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def date_axis(ax: Any) -> None:
    from matplotlib.dates import ConciseDateFormatter

    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))


def titled(title: str, group: str) -> str:
    return f"{title}: {plain(group)}" if group else title
