"""One problem's draws in the order that they were made."""

from typing import Any

import numpy as np

from bayesjax.report.case import require_answer
from bayesjax.report.named import named
from bayesjax.report.plots import style
from bayesjax.report.plots.style import COLOURS, INK, plain
from bayesjax.results.samples import NO_DRAWS

MAX_TERMS = 8
INDEPENDENT_DRAWS = 1000


def plot_trace(result: Any, terms: Any = None, *, group: Any = None, ax: Any = None) -> np.ndarray:
    """Each chain's draws of each of `terms` (by default the first 8), with divergences marked.

    `ax` and the result have one pair of axes for each term. A route without chains shows its
    particles, or independent draws.
    """
    whole = named(result)
    position = whole.position(group)
    post = whole.post[position]
    require_answer(post, whole.label(position))
    terms = whole.parameters[:MAX_TERMS] if terms is None else terms
    chosen = [whole.parameter(t) for t in ([terms] if isinstance(terms, str | int) else terms)]
    chains, kind = "rhat" in post.method.columns, "Independent draws"
    if post.form.num_draws == 0:
        raise ValueError(NO_DRAWS)
    if post.form.num_draws:
        draws, kind = post.joined(post.draws), "Chains" if chains else "Particles"
        kind = "Independent draws" if post.method.name == "ep" else kind
        if chains and np.isfinite(post.diagnostics.get("effective_draws", np.nan)):
            weighed = post.diagnostics.get("stage", 1)
            kind = "Draws among weighted points" if weighed else "Independent draws"
    else:
        draws = post.joined(post.sample(0, INDEPENDENT_DRAWS))[None]
    panels = np.ravel(style.axes(ax, (6.8, trace_height(len(chosen))), len(chosen)))
    if len(panels) != len(chosen):
        raise ValueError(f"ax must hold {len(chosen)} axes, one for each term, not {len(panels)}")
    for panel, j in zip(panels, chosen, strict=True):
        for number, chain in enumerate(draws[..., j]):
            colour = COLOURS[number % len(COLOURS)]
            panel.plot(chain, "-" if chains else ".", color=colour, lw=0.4, ms=2, alpha=0.75)
        title = plain(whole.parameters[j])
        if chains:
            checks, where = post.diagnostics, np.nonzero(post.form.samples(post).diverging)
            panel.plot(where[1], draws[..., j][where], "x", color=INK, ms=4)
            title += f"   R-hat {checks.rhat[j]:.3f}, {checks.ess_bulk[j]:,.0f} effective draws"
            divergences = checks.get("divergences", 0)
            title += f", {divergences} divergences (x)" * bool(divergences)
        style.label(panel, title=title).margins(x=0)
    panels[-1].set_xlabel(style.titled(kind, whole.label(position)), **style.literal())
    return panels


def trace_height(terms: int) -> float:
    return 0.6 + 1.2 * terms
