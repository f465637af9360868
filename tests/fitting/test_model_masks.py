"""Rows that a NumPyro model masks are no part of its scores."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import handlers
from scipy import stats

import bayesjax as bj
from bayesjax.model.sites import counts, trace_at

Y, KEEP = np.random.default_rng(0).normal(size=20), np.arange(20) % 2 == 0


def masked(y, keep):
    mu = numpyro.sample("mu", dist.Normal(0, 3))
    with handlers.mask(mask=keep > 0):
        numpyro.sample("y", dist.Normal(mu, 1), obs=y)


def left_out(y):
    """Each row's log density given the others, in closed form."""
    precision = len(y) - 1 + 1 / 9
    return stats.norm((y.sum() - y) / precision, (1 + 1 / precision) ** 0.5).logpdf(y)


def in_plate(fn, **options):
    with numpyro.plate("columns", 2, dim=-2), numpyro.plate("rows", 20):
        numpyro.sample("y", fn, obs=Y, **options)


NORMAL = dist.Normal(np.zeros(20), 1)
SPELLINGS = {
    "mask": lambda: numpyro.sample("y", NORMAL.mask(KEEP), obs=Y),
    "event": lambda: numpyro.sample("y", NORMAL.mask(KEEP).to_event(), obs=Y),
    "rows that are events": lambda: numpyro.sample(
        "y", dist.Normal(np.zeros((20, 2))).to_event(1).mask(KEEP), obs=np.ones((20, 2))
    ),
    "plate": lambda: in_plate(NORMAL.mask(KEEP)),
    "obs_mask": lambda: in_plate(NORMAL, obs_mask=KEEP),
    "both": handlers.mask(lambda: in_plate(NORMAL.mask(KEEP | (Y > 0))), mask=KEEP | (Y < 0)),
    "factor": lambda: numpyro.factor("y", jnp.where(KEEP, NORMAL.log_prob(Y), 0)),
}


@pytest.mark.parametrize("model", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_is_seen(model):
    with jax.numpy_rank_promotion("allow"):  # NumPyro relies on it
        sites = trace_at(model, {}, {})
        found = counts(sites.get("y_observed", sites["y"]))
    assert_array_equal(found, np.broadcast_to(KEEP, found.shape))


def test_a_density_of_one_is_no_mask():
    sites = trace_at(lambda: numpyro.sample("y", dist.Uniform(), obs=np.full(3, 0.5)), {}, {})
    assert counts(sites["y"]) is True


def test_arrays():
    data = {"y": np.where(KEEP, Y, np.nan)[None], "keep": KEEP[None]}
    post, wanted = bj.fit_model(masked, data, bj.Laplace()), left_out(Y[KEEP])
    loo = post.loo(data)
    assert_array_equal(np.isnan([loo.pointwise[0], loo.mean[0], loo.pareto_k[0]]), [~KEEP] * 3)
    assert_array_equal(loo.row_status[0] == bj.Status.MISSING_INPUT, ~KEEP)
    assert_allclose(loo.pointwise[0, KEEP], wanted, atol=0.01)
    assert_allclose([loo.elpd[0], loo.se[0]], [wanted.sum(), wanted.std() * 10**0.5], atol=0.03)
    assert post.n[0] == 10
    assert_array_equal(np.isnan(post.predict(data).log_prob(Y)[0]), ~KEEP)


def test_a_table():
    rows = pd.DataFrame({"y": Y, "keep": 1 * KEEP})
    table = pd.concat([rows.assign(g=0), rows[:15].assign(g=1)])
    fit = bj.fit_model(masked, table, bj.Laplace(), by="g")
    loo, wanted = fit.loo(table), [left_out(Y[:n][KEEP[:n]]) for n in (20, 15)]
    assert list(loo.n) == list(fit.summary().n) == [10, 8]
    assert_allclose(loo.se, [each.std() * len(each) ** 0.5 for each in wanted], atol=0.03)
    with pytest.raises(bj.InputError, match="rows that were fitted"):
        fit.loo(table[2:])
