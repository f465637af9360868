"""The parts of a page, and the page made of them. Every value is escaped by the template."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bayesjax.report.plots.style import plain

_SVG = {"svg.fonttype": "none", "svg.image_inline": True, "font.size": 9.5}


@dataclass(frozen=True)
class Section:
    heading: str
    text: Sequence[str] = ()
    table: Sequence[Mapping[str, Any]] = ()
    figures: Sequence[str] = ()  # from `svg`
    terms: Mapping[str, str] = field(default_factory=dict)


def svg(draw: Callable[[Any], object], size: tuple[float, float] = (6.8, 4.2)) -> str:
    """What `draw(figure)` draws, with its text as text, so that the browser picks the fonts."""
    from matplotlib import style
    from matplotlib.figure import Figure

    text = io.StringIO()
    with style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size, layout="constrained")
        draw(figure)
        nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", dpi=160, metadata=nothing)
    return "<svg" + text.getvalue().partition("<svg")[2]


class Rounded(float):
    """A number that a table shows to three decimal places, not four significant digits."""


def _cell(value: Any) -> str:
    if isinstance(value, float):
        if math.isnan(value):
            return "-"
        if isinstance(value, Rounded):
            return f"{value:,.3f}"
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:#.4g}"
    return f"{value:,}" if isinstance(value, int) else plain(value, 200)


def page(title: str, subtitle: str, lead: str, sections: Sequence[Section]) -> str:
    import jinja2

    loader = jinja2.PackageLoader("bayesjax.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["cell"] = _cell
    template = environment.get_template("page.html")
    return template.render(title=title, subtitle=plain(subtitle, 500), lead=lead, sections=sections)
