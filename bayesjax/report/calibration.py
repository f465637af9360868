"""Simulation-based calibration (Talts et al., arXiv 1804.06788).

When parameters come from the prior and data from them, the true value's rank among posterior
draws is uniform. The log likelihood is ranked too, since a route that ignored the data and
returned the prior would pass on the parameters alone.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from scipy import stats

from bayesjax.engine.mapping import map_problems
from bayesjax.engine.progress import showing_progress
from bayesjax.fitting.arrays import fit
from bayesjax.fitting.choices import choose
from bayesjax.fitting.simulating import at_each_draw, prior_predictive
from bayesjax.model.observed import observe
from bayesjax.numerics.arrays import Array, is_traced
from bayesjax.numerics.blocks import Draws
from bayesjax.numerics.pytree import replace
from bayesjax.reduce.rows import Rows, check_rows
from bayesjax.report.named import array_terms
from bayesjax.report.routes import as_route, generator, quietly, route_name
from bayesjax.routes.base import require_whole

DRAWS = 99  # so that a rank takes 100 values
BINS = 20  # of ranks, so that the outer two are what a 90% interval misses
LEVEL = 0.01  # the chance that a route which is right fails
LEAST = 5 * BINS  # simulations, for the chi-squared test to hold


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """What `calibrate` returns.

    Attributes:
        ranks: `(simulations, terms)`, how many of 99 posterior draws lie below the true value.
        status: each of those fits' own.
        left_out: how many more simulations gave data on which the route had no answer.
    """

    method: str
    terms: list[str]
    ranks: np.ndarray
    status: np.ndarray
    left_out: int

    @property
    def counts(self) -> np.ndarray:
        """`(terms, 20)`: the ranks' histograms."""
        bins = self.ranks.T * BINS // (DRAWS + 1)
        return np.array([np.bincount(each, minlength=BINS) for each in bins])

    @property
    def p_values(self) -> np.ndarray:
        return stats.chisquare(self.counts, axis=1).pvalue

    @property
    def passed(self) -> bool:
        """Whether every term's ranks look uniform. A route that is right passes 99 times in 100."""
        return bool(self.p_values.min() >= LEVEL / len(self.terms))

    def summary(self) -> Any:
        """A row for each term: the test's `p_value`, two intervals' coverage, and the `mean_rank`.

        That is 0.5 if the route is unbiased, and more if its draws lie too low.
        """
        shares = self.counts / len(self.ranks)
        columns = {
            "term": self.terms,
            "p_value": self.p_values,
            "coverage_50": shares[:, BINS // 4 : -BINS // 4].sum(1),
            "coverage_90": shares[:, 1:-1].sum(1),
            "mean_rank": self.ranks.mean(0) / DRAWS,
        }
        return pa.table(columns).to_pandas()

    def __repr__(self) -> str:
        verdict = "The ranks look uniform" if self.passed else "The ranks are not uniform"
        verdict += f" for {self.method}, over {len(self.ranks):,} simulations"
        verdict += f", of which it flagged {np.count_nonzero(self.status):,}."
        verdict += f" It had no answer for {self.left_out:,} more." * bool(self.left_out)
        return f"{self.summary().to_string(index=False, float_format='%.3f')}\n{verdict}"


def _log_likelihoods(y: Array, draws: Draws, rows: Rows, prior: Any, family: Any) -> Array:
    data = observe(replace(rows, y=y), family, y.dtype)
    each = replace(data.rows, y=jnp.broadcast_to(data.rows.y, (len(draws.coef), len(y))))
    found = at_each_draw(family.log_prob, family, prior, each, draws)
    return jnp.sum(found, axis=1, where=data.power[None] > 0)


def calibrate(
    X: Any,
    prior: Any,
    family: Any = "gaussian",
    method: Any = None,
    *,
    simulations: int = 1000,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    key: Any = None,
) -> Calibration:
    """Test a route on one design `X`, `(n, k)`, by fitting data sets drawn from a proper prior.

    `method` is a route or its name, and by default that of `fit`. Fits that the route flags count
    like the rest.
    """
    if is_traced(X, prior, weights, offset, trials, key):
        raise ValueError("call calibrate outside jit and vmap")
    require_whole("simulations", simulations, LEAST)
    rows, batch = check_rows(np.asarray(X), None, weights=weights, offset=offset, trials=trials)
    family, prior, method = choose(family, prior, method and as_route(method), rows.uses)
    prior.require_drawable()
    own, prior_batch = prior.bind(rows.k)
    if batch or prior_batch:
        raise ValueError(f"calibrate takes one design and one prior, not {batch or prior_batch}")
    if weights is not None and not (family.precisions or np.isin(rows.weights, (0, 1)).all()):
        raise ValueError(
            f"in the {family.name} family weights are powers of the likelihood, which no data are "
            "drawn from; repeat the rows, or leave the weights out"
        )
    keys = generator(key, 0).integers(2**31, size=3)
    truth = prior_predictive(rows.X, prior, family, simulations, keys[0], **rows.extras)
    y, rows = np.asarray(truth.pop("y"), float), replace(rows, X=rows.X.astype(float))
    with showing_progress("Calibrating"):
        post = quietly(partial(fit, rows.X, y, prior, family, method, key=keys[1], **rows.extras))
    if len(kept := np.flatnonzero(post.usable)) < LEAST:
        raise ValueError(
            f"only {len(kept)} simulations had an answer, in {post}; narrow the prior, so that it "
            "gives data that can be fitted"
        )
    if post.form.num_draws is not None and post.form.num_draws < DRAWS:
        raise ValueError(f"ranks need {DRAWS} draws, and this route keeps {post.form.num_draws}")
    draws = post.sample(keys[2], DRAWS)
    both = Draws({n: np.concatenate([truth[n][:, None], draws[n]], 1)[kept] for n in truth})
    shared, work = (rows, own, family), DRAWS * y.shape[1]
    logs = map_problems(
        _log_likelihoods, kept.shape, y[kept], both, shared=shared, dtype=float, work=work
    )
    values = np.dstack([post.joined(both), logs])
    terms = [*post.parameter_names(array_terms(rows.k)), "log likelihood"]
    ranks, status = np.sum(values[:, 1:] < values[:, :1], axis=1), post.status[kept]
    return Calibration(route_name(method), terms, ranks, status, simulations - len(kept))
