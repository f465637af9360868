"""The closed form: beta is multivariate t, and sigma^2 scaled inverse chi-squared."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import spread
from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.model.closed_form import (
    ClosedForm,
    closed_form,
    judged,
    log_evidence,
    stacked,
    tolerance_of,
)
from bayesjax.model.running import Running, advanced
from bayesjax.numerics.arrays import Array, Shape, compact, has_jax, namespace
from bayesjax.numerics.blocks import Block, Draws, Values
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.pytree import build, struct
from bayesjax.numerics.special import lengths
from bayesjax.priors.conjugate import Conjugate
from bayesjax.priors.independent import Independent
from bayesjax.priors.joint_normal import JointNormal
from bayesjax.priors.rows import ConjugatePrior
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows
from bayesjax.reduce.solve import Solved, solving
from bayesjax.results.form import Form, View
from bayesjax.results.marginals import Marginal, NoiseMarginal, StudentMarginal, inflate
from bayesjax.storage.schema import saved_as


@saved_as("closed_form", coef="marginal")
@struct
class Closed(Form):
    """Under a proper prior it keeps the solution. Otherwise that is found anew, to stay small."""

    marginal: StudentMarginal
    running: Running | None

    def view(self, post: Any) -> "ClosedView":
        if self.running is None:
            return ClosedView(post, closed_form(post.data, post.own_prior))
        return ClosedView(
            post, judged(self.running.solved, post.data, self.running.prior, post.own_prior)
        )

    def block(self, post: Any, block: Block) -> Marginal:
        own = self.marginal
        return own if block.name == "coef" else NoiseMarginal(own.scale[..., 0], own.df[..., 0])

    def work(self, post: Any, rows: int) -> int:
        return rows * (post.k + 5)

    def diagnostics(self, post: Any) -> Values:
        return post._map(_diagnostics)

    def log_evidence(self, post: Any) -> Array:
        return self.running.log_evidence if self.running else post._map(_log_evidence)

    def params(self, post: Any) -> Conjugate | Independent:
        return post._map(_params, work=2 * post.k**2)


class ClosedView(View):
    def __init__(self, post: Any, solved: ClosedForm) -> None:
        super().__init__(post, solved.solution)
        self.solved, self.coef, self.root = solved, solved.solved.coef, solved.solved.root

    @property
    def identified(self) -> Array:
        return self.solved.solved.identified

    def combine(self, A: Array) -> Marginal:
        return _student(self.solved, A @ self.coef, lengths(A @ self.root), self.identifies(A))

    def covariance(self, A: Array) -> Array:
        root, df = A @ self.root, self.solved.df
        # With df <= 2 the variances are infinite, and the covariances do not exist.
        exists = (df > 2) | jnp.eye(len(root), dtype=bool)
        return jnp.where(exists, inflate(self.solved.scale**2 * root @ root.T, df), jnp.nan)

    def draws(self, seed: Seed, count: int) -> Draws:
        half, sigma = self.solved.df / 2, jnp.full(count, self.solved.scale)
        known = self.post.own_prior.knows_noise
        sigma = sigma if known else sigma * jnp.sqrt(half / seed.gamma(half, count))
        normal = seed.normal(0, (count, len(self.coef)), sigma.dtype)
        coef = self.coef[None] + sigma[:, None] * (normal @ self.root.T)
        return Draws(coef=coef) if known else Draws(coef=coef, sigma=sigma)

    def predict(self, rows: Rows, known: Array) -> tuple[Marginal, Marginal, Array]:
        solved, unit = self.solved, lengths(rows.X @ self.root)
        centre, noise = rows.X @ self.coef + rows.offset, 1 / rows.weights
        line, response = (
            _student(solved, centre, u, known) for u in (unit, jnp.sqrt(unit**2 + noise))
        )
        variance = inflate(noise * solved.scale**2, solved.df)
        return line, response, jnp.where(known & self.has_spread, variance, jnp.nan)


def _student(post: ClosedForm, centre: Array, unit: Array, known: Array) -> StudentMarginal:
    xp = namespace(centre)

    def blanked(values: Array, *conditions: Array) -> Array:
        for condition in conditions:
            values = values if xp is np and condition.all() else xp.where(condition, values, np.nan)
        return values

    return StudentMarginal(
        loc=blanked(centre, known, post.has_centre[..., None]),
        unit=blanked(unit, known),
        scale=blanked(post.scale, post.has_spread)[..., None],
        df=post.df[..., None],
    )


def _formed(post: ClosedForm, running: Running | None = None) -> tuple[Array, Closed]:
    found = post.solved
    return post.status, Closed(_student(post, found.coef, found.unit, found.identified), running)


def with_row(old: Running, factor: Factor, prior: ConjugatePrior, row: Factor) -> tuple:
    """For one problem, as `solve_closed`, where `factor` is an earlier one with one `row` more."""
    return _formed(*advanced(old, factor, prior, row))


def _solve_one(factor: Factor, prior: ConjugatePrior) -> tuple[Array, Closed]:
    post = closed_form(factor, prior, full=prior.is_proper)
    running = Running.of(post, factor, prior.rows(factor), prior) if prior.is_proper else None
    return _formed(post, running)


def solve_closed(factor: Factor, prior: ConjugatePrior, batch: Shape) -> tuple[Array, Closed]:
    """The statuses and the form."""
    dtype, k = factor.y.dtype, factor.x.shape[-1]
    if prior.is_flat and not has_jax(factor):
        # With no rows of a prior to make, it needs no compiled program.
        factor = jax.tree.map(lambda a: compact(a, len(batch)), factor)
        rows, lifted = prior.rows(factor), (None,) * len(batch)
        given = factor.x, rows.x[lifted], tolerance_of(factor), factor.y, rows.y[lifted]
        if found := solving.by_kernel(batch, *given, dtype=dtype, full=False):
            with np.errstate(all="ignore"):
                post = judged(Solved(*found[0], *found[1]), factor, rows, prior)
            return spread(_formed(post), batch, np)
    work = k * (k + 6 if prior.is_proper else 2)
    return map_problems(_solve_one, batch, factor, prior, dtype=dtype, work=work)


def _diagnostics(post: Any) -> Values:
    """The rank of the design with the prior's rows, and the condition of its scaled columns."""
    solution = post.form.view(post).span
    return Values(rank=solution.rank.astype(jnp.int32), condition=solution.condition)


def _log_evidence(post: Any) -> Array:
    return log_evidence(post.data, post.own_prior)


def _params(post: Any) -> Conjugate | Independent:
    solved, marginal = post.form.view(post).solved, post.form.marginal
    X, full = stacked(post.data, post.own_prior.rows(post.data))[0], solved.solved.rank == post.k
    root = invert_upper(jnp.where(full, solved.solved.root, jnp.eye(post.k, dtype=X.dtype)))
    if post.own_prior.knows_noise:
        joint = JointNormal(marginal.loc, jnp.where(full, root / solved.scale, jnp.nan))
        return build(Independent, coef=joint, others={}, columns=None)
    return build(
        Conjugate,
        mean=marginal.loc,
        precision=jnp.where(solved.has_centre, X.T @ X, jnp.nan),
        df=jnp.where(solved.has_centre, solved.df, jnp.nan),
        scale=marginal.scale[0],
        root=jnp.where(full, root, jnp.nan),
        precision_axes=2,
    )
