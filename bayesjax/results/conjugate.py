"""The exact posterior of the Gaussian family under `Jeffreys`, `Conjugate` or `Zellner`."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from bayesjax.engine.axes import lift, spread
from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.model.closed_form import ClosedForm, closed_form, judged, log_evidence, stacked
from bayesjax.model.conjugate import Conjugate, ConjugatePrior, Jeffreys, Zellner
from bayesjax.model.independent import Independent
from bayesjax.model.joint_normal import JointNormal
from bayesjax.model.running import Running, advanced
from bayesjax.model.wide import wide_evidence
from bayesjax.numerics.arrays import Array, Shape, cast, is_traced, namespace
from bayesjax.numerics.least_squares import rounding
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.pytree import build, replace, struct
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows
from bayesjax.results import conjugate_prediction as prediction
from bayesjax.results.base import Count, Draws
from bayesjax.results.coefficients import (
    Summary,
    lengths,
    student_marginal,
    summarise,
    summary_of,
)
from bayesjax.results.conjugate_prediction import ConjugatePrediction, LeaveOneOut
from bayesjax.results.marginals import Joint, Marginal, NoiseMarginal, StudentMarginal, inflate
from bayesjax.results.updatable import FactorPosterior


@struct
class ExactDiagnostics:
    rank: Array  # of the design, with the prior's rows
    condition: Array  # of its columns scaled to unit length


@struct
class ConjugatePosterior(FactorPosterior):
    """beta is multivariate t, and sigma^2 scaled inverse chi-squared.

    It keeps the data's factor and the prior apart, with the coefficients' marginals. Under a
    proper prior it keeps the solution too. Otherwise that is found on request, to stay small.
    """

    prior: ConjugatePrior
    marginal: StudentMarginal
    running: Running | None

    @staticmethod
    def upgraded(fields: dict[str, Any]) -> dict[str, Any]:
        return {"running": None} | FactorPosterior.upgraded(fields)

    @classmethod
    def from_factor(cls, factor: Factor, prior: ConjugatePrior, batch: Shape, **fixed: Any) -> Self:
        """`factor` and `prior` have as many batch axes as `batch`."""
        prior = cast(prior, factor.y.dtype)
        return cls._from_summary(factor, prior, summarise(factor, prior, batch), **fixed)

    @classmethod
    def _from_summary(cls, factor: Factor, prior: Any, summary: Summary, **fixed: Any) -> Self:
        status, marginal, running = summary
        prior = spread(prior, status.shape, namespace(status))
        return cls.holding(factor, status, prior=prior, marginal=marginal, running=running, **fixed)

    def knowing(self, rows: Rows, prior: Any) -> Self:
        """The same posterior, given the rows and the unspread prior that it was fitted with.

        A wide problem's status and evidence are quicker to find from those. A traced caller who
        reads no more than them then never pays for the k x k solution.
        """
        wide = 0 < 2 * rows.X.shape[-2] <= self.k
        if not (wide and self.prior.is_diagonal and is_traced(self.status)):
            return self
        status, evidence = map_problems(wide_evidence, self.shape, rows, prior, dtype=self.dtype)
        return replace(self, status=status, running=replace(self.running, log_evidence=evidence))

    def _refitted(
        self, factor: Factor, added: Factor | None, batch: Shape, uses: frozenset[str]
    ) -> Self:
        prior, dtype = cast(self.prior, factor.y.dtype), factor.y.dtype
        if self.running is not None and added is not None and added.y.shape[-1] == 1:
            summary = map_problems(_advance, batch, self.running, factor, prior, added, dtype=dtype)
        else:
            summary = summarise(factor, prior, batch)
            summary = (*summary[:2], summary[2] if self.running else None)
        fixed = {"method": self.method, "family": self.family, "uses": uses}
        return self._from_summary(factor, prior, summary, **fixed)

    def solve(self) -> ClosedForm:
        """For one problem."""
        if self.running is None:
            return closed_form(self.factor, self.prior)
        return judged(self.running.solved, self.factor, self.running.prior, self.prior)

    @property
    def coef(self) -> Joint:
        return Joint(self.marginal, Partial(_covariances, self, None))

    def _extra(self) -> Marginal:
        return NoiseMarginal(self.marginal.scale[..., 0], self.marginal.df[..., 0])

    @property
    def diagnostics(self) -> ExactDiagnostics:
        return self._map(_diagnostics)

    @property
    def params(self) -> Conjugate | Independent:
        """The posterior as a prior: mu_n, Lambda_n, nu_n and s_n, or for known noise a Normal."""
        return self._map(_params, work=2 * self.k**2)

    @property
    def log_evidence(self) -> Array:
        """log p(y). Under `Zellner`, up to a constant shared by all models with an intercept."""
        if isinstance(self.prior, Jeffreys):
            raise ValueError("Jeffreys is improper and has no evidence; use Zellner or Conjugate")
        if self.prior.knows_noise and not self.prior.is_proper:
            raise ValueError("a prior with a flat part is improper and has no evidence")
        return self.running.log_evidence if self.running else self._map(_log_evidence)

    def _linear(self, A: Array, batch: Shape) -> Joint:
        marginal = self._map(_combine, A, batch=batch, work=A.shape[-2] * self.k)
        return Joint(marginal, Partial(_covariances, self, A))

    def _predict(self, rows: Rows, batch: Shape) -> ConjugatePrediction:
        pred = self._map(_predict, rows, batch=batch, work=rows.X.shape[-2] * (self.k + 4))
        kept = lift(self, self.shape, pred.shape), lift(rows, batch, pred.shape)
        source, rows = spread(kept, pred.shape, namespace(pred))
        return ConjugatePrediction(**vars(pred), source=source, rows=rows)

    def _sample_one(self, seed: Seed, count: Count) -> Draws:
        post = self.solve()
        sigma = prediction.draw_sigma(seed, post, self.prior.knows_noise, count.value)
        normal = seed.normal(0, (count.value, self.k), sigma.dtype)
        coef = post.solved.coef[None] + sigma[:, None] * (normal @ post.solved.root.T)
        known = post.has_spread & post.solved.identified[None]
        sigma = None if self.prior.knows_noise else jnp.where(post.has_spread, sigma, jnp.nan)
        return Draws(jnp.where(known, coef, jnp.nan), sigma)

    def loo(self, X: Any, y: Any, *, weights: Any = None, offset: Any = None) -> LeaveOneOut:
        """Predict each of the fitted rows from the others, exactly and without refitting.

        `Zellner`'s prior is held as it is for all the rows.
        """
        rows, batch = self.check_fitted_rows(X, y, weights, offset)
        return self._map(_leave_one_out, rows, batch=batch, work=6 * rows.X.shape[-2])

    def stated_prior(self) -> ConjugatePrior:
        return self.prior

    def _same_prior(self, other: Self) -> Array:
        """Compared on the same rows, so that the way each prior was written does not matter."""
        if (
            isinstance(self.prior, Zellner)
            and len({jax.tree.structure(p.prior) for p in (self, other)}) > 1
        ):
            return jnp.array(False)
        first, second = (jax.tree.leaves(post.prior.rows(self.factor)) for post in (self, other))
        tolerance = 8 * jnp.finfo(self.dtype).eps
        close = (jnp.allclose(u, v, tolerance, 0) for u, v in zip(first, second, strict=True))
        return jnp.stack(list(close)).all()


def _advance(old: Running, factor: Factor, prior: ConjugatePrior, row: Factor) -> Summary:
    return summary_of(*advanced(old, factor, prior, row))


def _combine(posterior: ConjugatePosterior, A: Array) -> StudentMarginal:
    post = posterior.solve()
    solution, A = post.solution, A.astype(post.df.dtype)
    unit = lengths(A @ solution.root)
    return student_marginal(post, A @ solution.coef, unit, solution.identifies(A))


def _covariance(posterior: ConjugatePosterior, A: Array) -> Array:
    post = posterior.solve()
    root, known = post.solution.root, post.solution.identified
    if A is not None:
        root, known = A @ root, post.solution.identifies(A.astype(root.dtype))
    shape = post.scale**2 * root @ root.T
    # With df <= 2 the variances are infinite, and the covariances do not exist.
    exists = (post.df > 2) | jnp.eye(len(root), dtype=bool)
    known = jnp.outer(known, known) & post.has_spread & exists
    return jnp.where(known, inflate(shape, post.df), jnp.nan)


def _covariances(posterior: ConjugatePosterior, A: Array) -> Array:
    batch, m = ((), posterior.k) if A is None else (A.shape[:-2], A.shape[-2])
    return posterior._map(_covariance, A, batch=batch, work=m * m)


def _diagnostics(posterior: ConjugatePosterior) -> ExactDiagnostics:
    solution = posterior.solve().solution
    return ExactDiagnostics(solution.rank.astype(jnp.int32), solution.condition)


def _params(posterior: ConjugatePosterior) -> Conjugate | Independent:
    post, marginal = posterior.solve(), posterior.marginal
    X = stacked(posterior.factor, posterior.prior.rows(posterior.factor))[0]
    full = post.solution.rank == posterior.k
    root = invert_upper(jnp.where(full, post.solution.root, jnp.eye(posterior.k, dtype=X.dtype)))
    if posterior.prior.knows_noise:
        joint = JointNormal(marginal.loc, jnp.where(full, root / post.scale, jnp.nan))
        return build(Independent, coef=joint, sigma=None, dispersion=None, columns=None)
    return build(
        Conjugate,
        mean=marginal.loc,
        precision=jnp.where(post.has_centre, X.T @ X, jnp.nan),
        df=jnp.where(post.has_centre, post.df, jnp.nan),
        scale=marginal.scale[0],
        root=jnp.where(full, root, jnp.nan),
        precision_axes=2,
    )


def _log_evidence(posterior: ConjugatePosterior) -> Array:
    return log_evidence(posterior.factor, posterior.prior)


def _predict(posterior: ConjugatePosterior, rows: Rows) -> prediction.StudentPrediction:
    return prediction.predict(posterior.solve(), rows)


def _leave_one_out(posterior: ConjugatePosterior, rows: Rows) -> LeaveOneOut:
    tolerance = rounding(posterior.n, posterior.k, posterior.factor.y.dtype)
    return prediction.leave_one_out(posterior.solve(), rows, tolerance)
