"""What every prior promises. A new prior is one line in `CASES`.

Each case draws from the prior as the docs state it. Weighting those draws by the likelihood then
gives the posterior, with no code from the package.
"""

from dataclasses import dataclass
from functools import cache

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax
from typer.testing import CliRunner

import bayesjax as bj
from bayesjax.cli.app import app
from tests.support.data import quietly

N, DRAWS = 8, 400_000
RNG = np.random.default_rng(3)
X = np.column_stack([np.ones(N), RNG.normal(0.5, 1, N)])
Y = X @ [0.3, 0.5] + RNG.normal(size=N)


def draw(distribution, columns=1):
    return distribution.rvs(size=(DRAWS, columns), random_state=RNG)


def conjugate():
    sigma = draw(stats.invgamma(2, scale=2)) ** 0.5
    return sigma * draw(stats.norm, 2), sigma


def standardised(slope_sd):
    level, slope = Y.std() * draw(stats.norm(0, 2.5)) + Y.mean(), slope_sd * draw(stats.norm)
    slope *= Y.std() / X[:, 1].std()
    return np.hstack([level - slope * X[:, 1].mean(), slope]), draw(stats.expon(0, Y.std()))


def horseshoe():
    local, scale = draw(stats.halfcauchy), draw(stats.halfcauchy(0, 1 / N**0.5))
    return standardised(((local * scale) ** -2 + 1 / draw(stats.invgamma(2, scale=12.5))) ** -0.5)


def apart(slope):
    return lambda: (np.hstack([draw(stats.norm), draw(slope)]), draw(stats.halfnorm(0, 2)))


def with_slope(slope):
    return bj.Independent([dist.Normal(0.0, 1.0), slope], dist.HalfNormal(2.0))


def spelt(slope):
    return f"independent([normal(0, 1), {slope}], half_normal(2))"


@dataclass
class Case:
    prior: object
    command: str
    draws: object = None  # the coefficients and sigma, from a proper prior that is not learnt


CASES = {
    "jeffreys": Case(bj.Jeffreys(), "jeffreys"),
    "zellner": Case(bj.Zellner(5), "zellner(5)"),
    "pooled": Case(bj.Pooled(coef=False), "pooled(coef=false)"),
    "conjugate": Case(bj.Conjugate(0, 1, 4, 1), "conjugate(0, 1, 4, 1)", conjugate),
    "weak": Case(bj.Weak(), "weak", lambda: standardised(2.5)),
    "independent": Case(
        with_slope(dist.Normal(-1.0, 0.5)), spelt("normal(-1, 0.5)"), apart(stats.norm(-1, 0.5))
    ),
    "negative": Case(
        with_slope(dist.TruncatedNormal(0.0, 1.0, high=0.0)),
        spelt("truncated_normal(0, 1, high=0)"),
        apart(stats.truncnorm(-np.inf, 0)),
    ),
    "between": Case(
        with_slope(dist.Uniform(0.0, 0.6)), spelt("uniform(0, 0.6)"), apart(stats.uniform(0, 0.6))
    ),
    "horseshoe": Case(bj.Horseshoe(0.5), "horseshoe(share=0.5)", horseshoe),
}


@cache
def fitted(name):
    """Beside a bad problem."""
    return quietly(bj.fit, np.stack([X, X]), np.stack([Y, Y + np.inf]), CASES[name].prior)


def test_every_prior_has_a_case():
    ours = {name for name, kind in bj.Prior.known().items() if "bayesjax" in kind.__module__}
    # Varying effects need levels, and have their own suite in routes/test_multilevel.py.
    assert {case.prior.name for case in CASES.values()} == ours - {"multilevel"}


@pytest.mark.parametrize("name", CASES)
def test_the_default_route_finds_the_posterior(name):
    post, case = fitted(name), CASES[name]
    assert_array_equal(post.status, [bj.Status.OK, bj.Status.INVALID_DATA])
    assert post.method.is_exact == case.prior.is_normal
    if case.draws is None:  # these are flat on the intercept, so the line goes through the means
        assert_allclose(post.linear(X.mean(0)).mean[0], Y.mean(), atol=1e-6)
        return
    coef, sigma = case.draws()
    log_likelihood = stats.norm.logpdf(Y, coef @ X.T, sigma).sum(1)
    weights, points = softmax(log_likelihood), np.hstack([coef, sigma])
    assert_allclose(post.log_evidence[0], logsumexp(log_likelihood) - np.log(DRAWS), atol=0.2)
    mean, sd = weights @ points, np.sqrt(weights @ (points - weights @ points) ** 2)
    assert_allclose((post.gathered(lambda each: each.mean)[0, :3] - mean) / sd, 0, atol=0.12)
    assert_allclose(post.gathered(lambda each: each.sd)[0, :3] / sd, 1, atol=0.12)
    assert coef[:, 1].min() - 1e-3 < post.sample(0, 500).coef[0, :, 1].min() or post.method.is_exact
    assert coef[:, 1].max() + 1e-3 > post.sample(0, 500).coef[0, :, 1].max() or post.method.is_exact


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow("between", "independent", "pooled", "weak", "negative", "horseshoe")
def test_the_command_saves_a_fit_that_predicts_exports_and_plots(name, tmp_path):
    table, file, saved = (
        pd.DataFrame({"x": X[:, 1], "y": Y}),
        tmp_path / "d.csv",
        tmp_path / "f.bjx",
    )
    table.to_csv(file, index=False)
    command = [
        "fit",
        str(file),
        "-f",
        "y ~ x",
        "--prior",
        CASES[name].command,
        "--save",
        str(saved),
    ]
    done = CliRunner().invoke(app, command)
    assert done.exit_code == 0, done.output
    fit, post = bj.load(saved), fitted(name)[0]
    assert_allclose((fit.summary()["mean"][:2] - post.coef.mean) / post.coef.sd, 0, atol=0.2)
    assert list(fit.to_arviz(num_draws=10).posterior.data_vars) == list(post.blocks)
    assert_allclose(fit.posterior.predict(X).mean[0], X @ fit.posterior.coef.mean[0], atol=1e-3)
    curve = bj.plot_update(fit, table, ax=Figure().subplots()).lines[0]
    assert (curve.get_label() == "prior (flat)") == (name in ("jeffreys", "pooled"))
    if CASES[name].draws is not None:
        grid, density = curve.get_data()
        slopes = CASES[name].draws()[0][:, 1]
        inside = np.mean((grid[0] < slopes) & (slopes < grid[-1]))
        assert_allclose(np.trapezoid(density, grid), inside, atol=0.05)


@pytest.mark.parametrize("name", ["negative", "horseshoe"])
@pytest.mark.slow
def test_a_normal_route_reports_a_curved_prior_on_its_own_scale_under_jit(name):
    fit = jax.jit(lambda y, prior: bj.fit(X, y, prior, method=bj.SVI(), key=0))
    post, exact = fit(Y, CASES[name].prior), fitted(name)[0]
    assert post.usable
    assert_allclose((post.coef.mean - exact.coef.mean) / exact.coef.sd, 0, atol=0.5)
    assert name != "negative" or post.draws.coef[..., 1].max() <= 0
    with pytest.raises(ValueError, match="only an Exact fit"):
        post.update(X, Y)


@pytest.mark.slow
def test_a_prior_that_says_nothing_of_its_shape_is_not_taken_for_exact():
    class Wide(bj.Prior):
        width: float = 2.5

        def density(self, scales):
            return scales.normal(self.width)

    with pytest.raises(ValueError, match="no exact posterior"):
        bj.fit(X, Y, Wide(), method=bj.Exact())
    own, weak = (quietly(bj.fit, X, Y, prior, method=bj.Laplace()) for prior in (Wide(), bj.Weak()))
    assert_allclose(own.coef.mean, weak.coef.mean)
