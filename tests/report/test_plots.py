"""Each plot draws the posterior's own numbers, on the axes that it is given."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import bayesjax as bj
from tests.support import dense
from tests.support.data import regressions

X, Y, W = regressions(n=400)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(
    scope="module", params=[bj.Exact(), bj.MCMC(), bj.SVI()], ids=lambda m: type(m).__name__
)
def post(request):
    return bj.fit(X, Y, dense.prior("conjugate"), method=request.param, weights=W)


def curve(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label)).get_data()


def test_forest(post, ax):
    assert bj.plot_forest(post, 2, level=0.8, ax=ax) is ax
    expected = np.column_stack(post.coef.interval(0.8))[np.argsort(post.coef.mean[:, 2])][:, [2, 5]]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], expected)


def test_a_forest_of_thousands_is_not_stretched_by_a_wild_group(ax):
    many, y, _ = regressions(batch=(3000,))
    y[0] *= 1e6
    bj.plot_forest(bj.fit(many, y), ax=ax)
    assert np.ptp(ax.get_xlim()) < 10 and len(ax.get_yticks()) < 20
    assert "beyond the axis" in ax.get_title("left")


def test_line(post, ax):
    x, fitted = curve(bj.plot_line(post, X, Y, weights=W, group=1, ax=ax), "posterior mean")
    assert_allclose(np.diff(fitted) / np.diff(x), post.coef.mean[1, 1], rtol=1e-2)
    total, epistemic = (np.ptp(band.get_paths()[0].vertices[:, 1]) for band in ax.collections)
    assert total > epistemic > np.ptp(fitted)


def test_update(post, ax):
    bj.plot_update(post, X, Y, weights=W, group=1, term=2, ax=ax)
    (grid, height), truth = (
        curve(ax, "posterior"),
        dense.conjugate(X[1], Y[1], W[1]).linear(np.eye(3)),
    )
    assert_allclose(height, truth.pdf(grid[:, None])[:, 2], atol=0.12 * height.max())
    peak = grid[np.argmax(curve(ax, "likelihood")[1])]
    assert_allclose(peak, bj.ols(X, Y, W).coef[1, 2], atol=grid[1] - grid[0])


def test_the_coin(ax):
    grid, height = curve(bj.plot_update(bj.beta_binomial(2, 2), ax=ax), "posterior")
    assert_allclose(height, stats.beta(3, 1).pdf(grid), atol=1e-3)


def test_check_and_trace(post, ax):
    assert curve(bj.plot_check(post, X, Y, weights=W, ax=ax), "observed")[1].sum() == 400
    (panel,) = bj.plot_trace(post, 1, group=2, ax=Figure().subplots())
    draws = np.concatenate([line.get_ydata() for line in panel.lines])
    assert abs(draws.mean() - post.coef.mean[2, 1]) < 0.15 * post.coef.sd[2, 1]


def test_shrinkage(ax):
    separate, pooled = bj.fit(X, Y), bj.fit(X, Y, bj.Conjugate(0, 400, 1, 1))
    ends = np.array(bj.plot_shrinkage(separate, pooled, ax=ax).collections[0].get_segments())
    assert_allclose(ends[..., 1].T, [separate.coef.mean[:, 1], pooled.coef.mean[:, 1]])
