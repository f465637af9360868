"""The EP route: a verdict on each problem's corrected answer, and that answer as a result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import flat_take, put
from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.programs import Effort, compiling, loop_effort
from bayesjax.engine.tiles import loop_tile
from bayesjax.families.base import Family
from bayesjax.model.ep import solver
from bayesjax.model.ep.hyperparameter import SCORES as NODES
from bayesjax.model.ep.latent import Regression, as_latent, near
from bayesjax.model.far_tails import ENOUGH
from bayesjax.model.mode import find_mode, whiten
from bayesjax.model.start import MAX_DENSITY_ROUNDING, ProblemSummary
from bayesjax.model.target import Start
from bayesjax.numerics.arrays import Array, Shape, cast, has_jax, is_traced
from bayesjax.numerics.blocks import MAPS, Block, Values, total_size
from bayesjax.numerics.cumulants import Cubes, count_packed
from bayesjax.numerics.derivatives import nan_derivatives
from bayesjax.numerics.pytree import replace, settings
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.priors.base import Prior
from bayesjax.reduce.rows import Rows
from bayesjax.results.knots import SCORES, is_logged
from bayesjax.results.posterior import Posterior
from bayesjax.results.skewed import Skewed
from bayesjax.results.tabulated import Tabulated, standardised
from bayesjax.routes import brief
from bayesjax.routes.base import Outcome, Problems, Route
from bayesjax.routes.far_tails import is_far, zero_scores
from bayesjax.routes.stages import Stage, escalate

MAX_COLUMNS = 512
# Each far tail takes a search, so with more columns they would cost many times the fit.
MAX_TAIL_COLUMNS = 128
# Interval ends begin to be 0.3 sd off where the corrections add over 0.6 to a variance.
MAX_CORRECTION = 0.5
# A far tail is found in float32 if rounding would move its logarithm by less than about this.
MAX_TAIL_ROUNDING = 0.02
STABLE_TILE = 8  # problems that run together, each of which waits for the slowest


@settings
class _Way:
    name: str  # of a function in `solver`
    precise: bool
    single: bool = False  # whether the model is rounded to float32


@settings
class _Precision:
    name: str


class EP(Route):
    """Expectation propagation, with corrections that restore the posterior's width and skew.

    It suits a family that is log-concave in its one linear predictor, under a Normal or flat prior,
    and integrates over a dispersion. The answer is deterministic and can be differentiated. The
    status is `poor_approximation` where the corrections are too large to trust, or the sweeps do
    not settle.
    """

    needs_key = False
    reaches_tails = True
    fits_models = False
    columns = ("correction", "mismatch", "strain")

    @staticmethod
    def applies(family: Family, prior: Prior, k: int) -> bool:
        return not _objection(family, prior) and k <= MAX_COLUMNS

    def check(self, family: Family, prior: Prior) -> None:
        if objection := _objection(family, prior):
            raise ValueError(f"EP needs {objection}; leave method out")

    def is_differentiable(self, prior: Any, k: int) -> bool:
        return True

    def first_stage(self, family: Family, prior: Prior, k: int) -> Route:
        if k > MAX_COLUMNS:
            raise ValueError(f"EP takes up to {MAX_COLUMNS} columns, not {k}; leave method out")
        return self

    def values_held(self, size: int, curved: bool = True) -> tuple[int, int]:
        return 6 * count_packed(size) + 8 * size**2, count_packed(size) // 2 + size * (
            3 * size + 15
        )

    def gradients(self, size: int) -> int:
        return 8 * size

    def fit(self, problems: Problems) -> Posterior:
        fit = super().fit
        return brief.fitted(fit, problems) if brief.suits(problems) else fit(problems)

    def solve_regressions(
        self,
        inputs: tuple,
        seed: Seed,
        batch: Shape,
        dtype: np.dtype,
        size: int,
        k: int,
        later: Callable[[Outcome, tuple, Seed], Outcome] = lambda found, *_: found,
    ) -> tuple[Outcome, Any]:
        """`later` may give the problems that fail to further stages."""
        # A caller who has turned on 64-bit types may be taking finite differences.
        precise = dtype == np.float64 and jax.dtypes.canonicalize_dtype(float) == dtype

        def again(name: str, single: bool) -> Stage:
            """For NumPy input, which so compiles only what some problem needs."""

            def run(inputs: tuple, earlier: Outcome) -> Outcome:
                way, most = _Way(name, precise, single), STABLE_TILE if name == "stable" else None
                return _each(_fit, inputs, earlier.status.shape, dtype, way, most)[0]

            def wanted(_: tuple, found: Outcome) -> Array:
                small = solver.rounds_little(found.checks.magnitude) & (not precise)
                return ~found.checks.stands & (small == single)

            return Stage(run, wanted)

        ways = [again("stable", single=True), again("stable", single=False)]
        ways = ways if precise or dtype == np.float32 else [again("fast", single=False), *ways]

        def piece(inputs: tuple, seed: Seed, batch: Shape, _: None) -> tuple[Outcome, Any]:
            way = _Way("either", precise) if has_jax(inputs) else _Way("fast", precise, not precise)
            found, summary, status = _each(_fit, inputs, batch, dtype, way, label="EP")
            # What few problems need takes longer to compile than to run.
            with compiling(min(loop_effort(), Effort.MODERATE)):
                found = escalate(found, ways, (inputs,))
                magnitude, _ = map(found.checks.pop, ("magnitude", "stands"))
                found = later(found, inputs, seed)
            found = replace(found, status=worst(status, found.status))
            if not is_traced(found) and k <= MAX_TAIL_COLUMNS:
                found = replace(found, form=_with_far_tails(found, inputs, magnitude))
            return found, summary

        return self.in_pieces(piece, inputs, seed, batch, size)


def _objection(family: Family, prior: Prior) -> str:
    concave = family.log_concave or family.log_concave_in_eta
    plain = len(family.predictors) == 1 and not (family.has_intercept or family.reduces)
    if not (concave and plain and total_size(family.blocks) <= 1):
        return (
            "a family that is log-concave in one linear predictor, with at most one parameter of "
            f"its own, such as bernoulli, poisson or gamma, and not {family.name}"
        )
    if prior.is_multilevel or not prior.is_normal:
        return (
            "Normal or flat priors on the coefficients, and no varying effects, "
            f"which this {type(prior).__name__} does not give"
        )
    return ""


def _each(
    fn: Any,
    inputs: tuple,
    batch: Shape,
    dtype: np.dtype,
    how: Any,
    most: int | None = None,
    label: str | None = None,
) -> Any:
    n, k = inputs[0].X.shape[-2:]
    cost = n * k * (len(NODES) if inputs[2].blocks else 1)
    tile, shared = loop_tile(cost, short=True), (np.zeros((), dtype), how)
    options: dict = {
        "tile": min(tile, most or tile),
        "work": cost * (min(k, 16) + 16),
        "label": label,
    }
    return map_problems(fn, batch, *inputs, shared=shared, dtype=dtype, **options)


def _fit(rows: Rows, prior: Prior, family: Family, like: Array, way: _Way) -> tuple:
    """One problem's outcome, with the status of EP's own checks; its summary; and its model's."""
    own = as_latent(rows, prior, family, like.dtype)
    # Under a flat prior, float32 cannot tell a wide posterior from none at all.
    single = way.single and not (own.model.improper and way.name == "stable")
    model, usable = cast(own.model, np.float32) if single else own.model, is_usable(own.status)
    found = cast(getattr(solver, way.name)(model, way.precise), like.dtype)
    found, stands = found if way.name == "fast" else (found, True)
    close = (found.correction < MAX_CORRECTION) & (found.mismatch < solver.MAX_MISMATCH)
    close &= found.strain < 1
    failed = {
        Status.NO_MODE: found.mismatch == jnp.inf,
        Status.POOR_APPROXIMATION: ~(close & stands & jnp.isfinite(found.basis.sum())),
        Status.ILL_CONDITIONED: found.magnitude * jnp.finfo(like.dtype).eps > MAX_DENSITY_ROUNDING,
    }
    status = jnp.where(usable, verdict(failed), 0)
    usable &= is_usable(status)
    checks = Values(correction=found.correction, mismatch=found.mismatch, strain=found.strain)
    checks = nan_derivatives(checks, found.log_evidence)
    checks |= {"log_evidence": found.log_evidence + own.log_constant, "evaluations": jnp.nan * like}
    checks = jax.tree.map(lambda a: jnp.where(usable, a, jnp.nan), checks)
    checks |= {"magnitude": found.magnitude, "stands": jnp.asarray(stands)}
    summary = ProblemSummary(own.n, own.fit, None).slim()
    return Outcome(_form(own, found, usable), checks, status), summary, own.status


def _form(own: Regression, found: solver.Mixture, usable: Array) -> Tabulated:
    """Where the sweeps lost their way, least squares stands in."""
    fit, third = own.fit, found.cumulants
    if isinstance(third, Cubes):
        third = jax.vmap(Cubes.matched)(third, found.basis @ fit.root.T)
    parts, identity = (found.shares, found.mean, found.basis, third), jnp.eye(len(fit.coef))
    rough: tuple = 1 / len(found.shares), 0, identity.astype(third.dtype)[None], 0
    sound = jnp.isfinite(sum(a.sum() for a in parts))
    shares, z, basis, third = map(partial(jnp.where, sound), parts, rough)
    joint = Skewed(shares, fit.coef[None] + z @ fit.root.T, basis @ fit.root.T, third)
    summary: tuple = joint.summary()
    if found.theta is not None:
        last = _theta_summary(own.model.family.blocks[0], found.theta)
        summary = tuple(jnp.concatenate(pair) for pair in zip(summary, last, strict=True))
    mean, sd, knots = (jnp.where(usable, a, jnp.nan) for a in summary)
    return Tabulated.of(mean, sd, knots, replace(joint, cumulants=cast(third, np.float32)))


def _theta_summary(block: Block, grid: Any) -> tuple[Array, Array, Array]:
    forward, mass, logged = MAPS[block.constraint][0], jnp.exp(grid.log_mass), is_logged(block)
    values, knots = forward(grid.middles), forward(grid.quantiles(SCORES))[None]
    mean = (mass @ values)[None]
    sd = jnp.sqrt(mass @ (values - mean) ** 2)[None]
    return mean, sd, standardised(jnp.log(knots) if logged else knots, mean, sd, np.array([logged]))


def _with_far_tails(found: Outcome, inputs: tuple, magnitude: Array) -> Tabulated:
    """Three cumulants say little of those, so they come from the mode."""
    form, batch, (n, k) = found.form, found.status.shape, inputs[0].X.shape[-2:]
    far = is_far(form.marginal(Block("coef", (k,)), slice(k)).knots).reshape(-1, k)
    single = np.ravel(magnitude) * n**0.5 * np.finfo(np.float32).eps < MAX_TAIL_ROUNDING
    basis = form.joint.basis[..., form.joint.shares.shape[-1] // 2, :, :]
    for kind, name in ((single, "float32"), (~single, form.mean.dtype.name)):
        if len(at := np.flatnonzero(far.any(1) & kind)):
            own = flat_take((*inputs, form.mean, basis), batch, at)
            start = _each(_at_mode, own, at.shape, form.mean.dtype, _Precision(name))
            form = replace(
                form, zero_score=put(form.zero_score, batch, at, zero_scores(start, far[at]))
            )
    return form


def _at_mode(
    rows: Rows, prior: Prior, family: Family, mean: Array, basis: Array, _: Array, way: _Precision
) -> Start:
    target = cast(near(rows, prior, family, mean, basis), np.dtype(way.name))
    mode = find_mode(target, jnp.zeros(len(mean), way.name), ENOUGH)
    return Start(*whiten(target, mode), jnp.int32(0), None)
