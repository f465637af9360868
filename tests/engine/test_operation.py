"""An operation takes the careful way only when, and only where, a problem needs it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from bayesjax.engine.operation import Operation
from bayesjax.engine.tiles import run_tiles, slices
from tests.support.data import quietly, regressions


@pytest.mark.parametrize("at_a_time", [1, 2**20], ids=["in tiles", "at once"])
def test_the_careful_way_runs_on_demand_under_jit_and_vmap(at_a_time, monkeypatch):
    monkeypatch.setattr("bayesjax.engine.operation.CAREFUL_VALUES", at_a_time)
    ran = []

    def careful(x, scale):
        jax.debug.callback(lambda: ran.append(True))
        return -x * scale

    size = Operation(lambda x, scale: x, careful, quick=lambda x, scale: (x * scale, x >= 0))
    sizes = jax.jit(jax.vmap(jax.vmap(size, (0, None)), (1, 0)))
    x, scales = np.arange(40.0).reshape(8, 5), np.arange(5.0)
    assert_array_equal(sizes(x, scales), x.T * scales[:, None])
    assert not ran
    assert_array_equal(sizes(x * (-1) ** (x % 3), scales), x.T * scales[:, None])
    assert ran


def summary(X, y, w):
    post = bj.fit(X, y, weights=w)
    return post.status, post.n, post.coef.mean, post.coef.sd


@pytest.mark.usefixtures("reducer", "x64")
def test_a_traced_batch_of_every_sort_against_lapack(monkeypatch):
    monkeypatch.setattr("bayesjax.engine.operation.CAREFUL_VALUES", 1)
    X, y, w = regressions(batch=(40,))
    X[1, 3, 1], y[2, 0], w[3, :4], X[4, 0, 0] = np.nan, np.nan, 0, 2
    X[5, :, 2], X[6, :, 1] = X[5, :, 1] + 1e-5 * X[5, :, 2], X[6, :, 1] + 1e6
    X[37, :, 2], X[38, 2, 1], w[39, 1] = 0, np.inf, -1
    status, n, mean, sd = jax.jit(jax.vmap(summary))(X, y, w)
    flagged = [bj.Status.NOT_IDENTIFIED, bj.Status.INVALID_DATA, bj.Status.INVALID_DATA]
    assert_array_equal(status, [0] * 37 + flagged)
    for i in range(37):
        used = (w[i] > 0) & np.isfinite(y[i] + X[i].sum(1))
        A, b = X[i, used] * w[i, used, None] ** 0.5, y[i, used] * w[i, used] ** 0.5
        coef, (rss,) = np.linalg.lstsq(A, b, rcond=0)[:2]
        spread = np.linalg.norm(np.linalg.pinv(A, 0), axis=1) * (rss / (used.sum() - 5)) ** 0.5
        assert n[i] == used.sum()
        assert_allclose((mean[i] - coef) / spread, 0, atol=1e-8)
        assert_allclose(sd[i], spread, rtol=1e-8)


@pytest.mark.usefixtures("reducer")
@pytest.mark.slow("kernel")
def test_float32_is_as_good_as_qr_at_any_conditioning():
    X, y, _ = regressions(batch=(40,))
    closeness = np.logspace(0, -3, 40)[:, None]
    X[..., 2] = X[..., 1] + closeness * X[..., 2]
    X, y = X.astype("f4"), y.astype("f4")
    sd = quietly(bj.ols, jnp.asarray(X), y).marginal.unit
    exact = np.linalg.norm(np.linalg.pinv(X.astype(float)), axis=-1)
    condition = np.linalg.cond(X / np.linalg.norm(X, axis=1, keepdims=True))
    assert np.all(abs(sd / exact - 1).max(1) < 10 * np.finfo("f4").eps * condition)


def test_a_large_traced_fit_on_a_cpu_calls_the_kernel_and_a_small_one_does_not():
    if jax.default_backend() != "cpu":
        pytest.skip("the kernels are for a CPU")
    fit = jax.jit(jax.vmap(summary))
    assert "callback" in fit.lower(*regressions(batch=(2000,))).as_text()
    assert "callback" not in fit.lower(*regressions()).as_text()


def test_tiles_may_be_nested_and_a_failure_is_raised():
    done = np.zeros((6, 6), int)

    def row(outer):
        run_tiles(lambda inner: np.add.at(done, (outer, inner), 1), slices(6, 2))

    run_tiles(row, slices(6, 1))
    assert_array_equal(done, 1)
    with pytest.raises(ZeroDivisionError):
        run_tiles(lambda tile: 1 / (tile.start - 3), slices(6, 1))
