"""The EP route: a regression as a latent Gaussian model, and a verdict on its corrected answer."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import flat_take, put
from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.tiles import loop_tile
from bayesjax.families.base import Family
from bayesjax.model.ep import solver
from bayesjax.model.ep.sweeps import Latent
from bayesjax.model.observed import observe
from bayesjax.model.rough import linearised_fit, rough_status
from bayesjax.model.scales import density_of
from bayesjax.model.start import MAX_DENSITY_ROUNDING, ProblemSummary
from bayesjax.numerics.arrays import Array, Shape, has_jax, is_traced
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.cumulants import count_packed
from bayesjax.numerics.derivatives import nan_derivatives
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.priors.base import Prior
from bayesjax.reduce.rows import Rows
from bayesjax.results.posterior import Posterior
from bayesjax.results.skewed import Skewed
from bayesjax.routes import brief
from bayesjax.routes.base import Outcome, Problems, Route
from bayesjax.routes.far_tails import is_far, zero_scores

# The third cumulants take k^3 / 6 values a problem, and n k^3 operations.
MAX_COLUMNS = 64
# Interval ends begin to be 0.3 sd off where the corrections add over 0.6 to a variance.
MAX_CORRECTION = 0.5


class EP(Route):
    """Expectation propagation, with corrections that restore the posterior's width and skew.

    It suits a family that is log-concave and has no parameter of its own, as the Bernoulli,
    binomial and Poisson are, under a Normal or flat prior. The answer is deterministic and can be
    differentiated. The status is `poor_approximation` where the corrections are too large to trust,
    or the sweeps do not settle.
    """

    needs_key = False
    reaches_tails = True
    fits_models = False
    columns = ("correction", "mismatch")

    def check(self, family: Family, prior: Prior) -> None:
        if not family.log_concave or family.blocks or len(family.predictors) > 1:
            raise ValueError(
                "EP needs a log-concave family with no parameter of its own, such as bernoulli, "
                f"binomial or poisson, and not {family.name}; leave method out"
            )
        if prior.is_multilevel or not prior.is_normal:
            raise ValueError(
                "EP needs Normal or flat priors on the coefficients, and no varying effects, "
                f"which this {type(prior).__name__} does not give; leave method out"
            )

    def is_differentiable(self, prior: Any, k: int) -> bool:
        return True

    def values_held(self, size: int, curved: bool = True) -> tuple[int, int]:
        if size > MAX_COLUMNS:
            raise ValueError(f"EP takes up to {MAX_COLUMNS} columns, not {size}; leave method out")
        return 3 * size**3, count_packed(size) + 3 * size**2

    def gradients(self, size: int) -> int:
        return 8 * size

    def fit(self, problems: Problems) -> Posterior:
        fit = super().fit
        return brief.fitted(fit, problems) if brief.suits(problems) else fit(problems)

    def solve_piece(
        self, prepare: Any, inputs: tuple, seed: Seed, batch: Shape, dtype: np.dtype, *_: Any
    ) -> tuple[Outcome, Any]:
        (n, k), like = inputs[0].X.shape[-2:], np.zeros((), dtype)
        options: dict = {"dtype": dtype, "tile": loop_tile(n * k), "work": n * k * (k + 16)}
        # JAX input in float64 asks for a function that is smooth to that precision.
        fn = _converged if has_jax(inputs) and dtype == np.float64 else _by_either
        found, summary = map_problems(fn, batch, *inputs, shared=(like,), label="EP", **options)
        if is_traced(found):
            return found, summary
        # Three cumulants say little of far tails, so those come from the mode.
        far = is_far(found.form.marginal(is_usable(found.status)[..., None]).knots).reshape(-1, k)
        if len(at := np.flatnonzero(far.any(1))):
            own = flat_take((*inputs, seed), batch, at)
            start = map_problems(prepare, at.shape, *own, shared=(like, None), **options)
            scores = put(found.form.zero_score, batch, at, zero_scores(start, far[at]))
            found = replace(found, form=replace(found.form, zero_score=scores))
        return found, summary


def _by_either(rows: Rows, prior: Prior, family: Family, like: Array) -> tuple[Outcome, Any]:
    return _fit(solver.posterior, rows, prior, family, like.dtype)


def _converged(rows: Rows, prior: Prior, family: Family, like: Array) -> tuple[Outcome, Any]:
    return _fit(solver.converged, rows, prior, family, like.dtype)


def _fit(solve: Any, rows: Rows, prior: Prior, family: Family, dtype: Any) -> tuple[Outcome, Any]:
    """One problem, in the coordinates z that least squares whitens: coef = base + root @ z."""
    data = observe(rows, family, dtype)
    density = density_of(prior, data, family)[0]
    rough = linearised_fit(data, family, density)[0]
    status, rows, (P, p, log_det) = rough_status(data, density, rough), data.rows, density.rows()
    # A column that repeats others touches nothing, and its z gets a standard Normal prior.
    dropped, log_2pi = (jnp.diagonal(rough.root) == 0).astype(dtype), math.log(2 * math.pi)
    mixing, gap = P @ rough.root, p - P @ rough.coef
    model = Latent(
        columns=rough.root.T @ rows.X.T,
        centre=rows.X @ rough.coef + rows.offset,
        precision=mixing.T @ mixing + jnp.diag(dropped),
        pull=gap @ mixing,
        rows=replace(rows, X=None, offset=None),
        power=data.power,
        family=family,
        improper=bool(density.flat.any()),
    )
    found = solve(_harmless_unless(is_usable(status), model))
    constant = data.log_constant + log_det - rough.log_det - gap @ gap / 2
    constant -= (int((~density.flat).sum()) + dropped.sum()) * log_2pi / 2

    answer = rough.coef + rough.root @ found.mean, found.basis @ rough.root.T, found.cumulants
    lost = ~jnp.isfinite(found.mismatch + found.basis.sum())
    form = Skewed.of(*jax.tree.map(lambda a: jnp.where(lost, 0, a), answer))
    close = (found.correction < MAX_CORRECTION) & (found.mismatch < solver.MAX_MISMATCH)
    failed = {
        Status.NO_MODE: lost,
        Status.POOR_APPROXIMATION: ~close,
        Status.ILL_CONDITIONED: found.rounding > MAX_DENSITY_ROUNDING,
    }
    checks = Values(correction=found.correction, mismatch=found.mismatch)
    checks = nan_derivatives(checks, found.log_evidence)
    checks["log_evidence"] = found.log_evidence + constant
    outcome = Outcome.judged(form, checks, worst(status, verdict(failed)))
    return outcome, ProblemSummary(data.n, rough, None).slim()


def _harmless_unless(sound: Array, model: Latent) -> Latent:
    """A standard Normal in place of a problem that has no answer, which then costs no sweeps."""
    identity = jnp.eye(len(model.pull), dtype=model.pull.dtype)
    zeroed = {
        n: jnp.where(sound, getattr(model, n), 0) for n in ("columns", "centre", "pull", "power")
    }
    return replace(model, precision=jnp.where(sound, model.precision, identity), **zeroed)
