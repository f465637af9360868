"""What every family promises, alone and with each route. A new family is one line in `CASES`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from typer.testing import CliRunner

import bayesjax as bj
from bayesjax.cli.app import app
from benchmarks.families import log_density
from tests.support.data import quietly
from tests.support.families import CASES, COEF, TRIALS, X, arguments, responses

# Each route with the error allowed in its means and sds. A mode is not a mean.
ROUTES = {
    bj.Laplace(): 0.4,
    bj.Auto(): 0.12,
    bj.MCMC(): 0.15,
    bj.SVI(): 0.15,
    bj.SVGD(): 0.15,
    bj.NUTS(num_draws=1000, num_warmup=50): 0.2,
}
each_family = pytest.mark.parametrize("name", CASES)
# A route sees only a log density, so by default each family takes the first two, and each other
# route takes one family.
ALSO = ("negative_binomial", "gamma", "ordinal", "poisson")
PAIRS = [
    pytest.param(
        name,
        method,
        id=f"{name}-{method.name}",
        marks=[pytest.mark.slow] * (j > 1 and name != ALSO[j - 2]),
    )
    for name in CASES
    for j, method in enumerate(ROUTES)
]


def moments(post):
    return post.gathered(lambda each: each.mean)[0], post.gathered(lambda each: each.sd)[0]


@cache
def fitted(name, method):
    return quietly(bj.fit, **arguments(name), prior=bj.Weak(), method=method)


@cache
def truth(name):
    """The posterior's moments by importance sampling, with SciPy's densities.

    The prior is flat but for a dispersion's, which holds in a heavy tail.
    """
    post, rng = fitted(name, bj.Laplace()), np.random.default_rng(0)
    rough = post.joined(post.sample(0, 500))[0]
    proposal = stats.multivariate_normal(rough.mean(0), 1.4 * np.cov(rough.T), seed=rng)
    points = proposal.rvs(1500)
    points = np.concatenate([points, 2 * proposal.mean - points])
    log_ratios = log_density(responses(name, points), arguments(name)["y"]).sum(1)
    if post.dispersion is not None:
        log_ratios += stats.lognorm(2, scale=np.exp(2)).logpdf(points[:, -1])
    weights = softmax(np.nan_to_num(log_ratios - proposal.logpdf(points), nan=-np.inf))
    return weights @ points, np.sqrt(weights @ (points - weights @ points) ** 2)


@each_family
@pytest.mark.slow(
    "student_t",
    "bernoulli",
    "poisson",
    "gamma",
    "beta",
    "negative_binomial",
    "ordinal",
    "heteroscedastic",
)
def test_it_agrees_with_its_own_log_probability(name):
    bj.check_family(CASES[name].family)


@pytest.mark.parametrize(("name", "method"), PAIRS)
def test_each_route_finds_the_posterior(name, method):
    post, (mean, sd) = fitted(name, method), truth(name)
    assert post.ok.all() or (method == bj.Laplace() and post.status == bj.Status.POOR_APPROXIMATION)
    assert_allclose((moments(post)[0] - mean) / sd, 0, atol=ROUTES[method])
    assert_allclose(moments(post)[1] / sd, 1, atol=ROUTES[method])


@each_family
def test_a_bad_problem_changes_no_other_s_answer(name):
    given = arguments(name)
    y = np.stack([given["y"], given["y"]])
    y[1, 0] = np.inf
    both = quietly(bj.fit, **given | {"y": y}, prior=bj.Weak(), method=bj.Laplace())
    assert both.status[1] == bj.Status.INVALID_DATA
    assert np.isnan(both.gathered(lambda each: each.mean)[1]).all()
    assert_allclose(moments(both), moments(fitted(name, bj.Laplace())), rtol=1e-9)


@each_family
@pytest.mark.slow(
    "bernoulli", "poisson", "student_t", "negative_binomial", "beta", "gamma", "binomial"
)
def test_a_saved_table_predicts_and_exports_as_scipy_does(name, tmp_path):
    case, given, file, saved = CASES[name], arguments(name), tmp_path / "d.csv", tmp_path / "f.bjx"
    table = pd.DataFrame(X, columns=list("abc")).assign(y=given["y"], n=TRIALS)
    table.to_csv(file, index=False)
    options = [word for option, value in case.options.items() for word in (f"--{option}", value)]
    command = ["fit", file, "-f", "y ~ 0 + a + b", "--family", name, "--prior", "weak", *options]
    done = CliRunner().invoke(app, list(map(str, [*command, "--method", "auto", "--save", saved])))
    assert done.exit_code == 0, done.output
    fit = bj.load(saved)
    summary, post = fit.summary(), fit.posterior
    assert_allclose((summary["mean"] - [*COEF, *case.own]) / summary["sd"], 0, atol=3.5)

    each = responses(name, post.joined(post.draws).reshape(2000, -1))
    pointwise = fit.to_arviz(table).log_likelihood["y"].to_numpy().reshape(2000, -1)
    assert_allclose(pointwise, log_density(each, given["y"]), atol=1e-8)
    new = fit.predict(table[:2], level=0.8)
    assert_array_equal(new["status"], "ok")
    slack, step = 4 * np.sqrt(0.09 / 512), post.family.discrete  # intervals use 512 of the draws
    for end, level in ((new["lower"], 0.1), (new["upper"], 0.9)):
        end = np.resize(end, len(X))
        assert (each.cdf(end).mean(0)[:2] > level - slack).all()
        assert (each.cdf(end - step).mean(0)[:2] < level + slack).all()
