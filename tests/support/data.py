"""Small problems. Most tests use the one shape (B, N, K), so that they share compiled programs."""

import warnings

import numpy as np
import pytest

import bayesjax as bj

B, N, K = 4, 12, 3

# Six points with an intercept, whose answers are known to seven decimal places.
D_X = np.column_stack([np.ones(6), np.arange(6.0)])
D_Y = np.array([1.0, 3, 2, 5, 4, 6])
D_MEAN = np.array([1.2857143, 0.8857143])
D_RSS = 3.7714286


def unit_prior():
    return bj.Conjugate(mean=0, precision=1, df=1, scale=1)


def regressions(seed=0, batch=(B,), n=N, k=K):
    """X with an intercept, y, and weights."""
    rng = np.random.default_rng(seed)
    X = rng.normal(0.5, 1.0, (*batch, n, k))
    X[..., 0] = 1
    y = (X @ rng.normal(size=(*batch, k, 1)))[..., 0] + rng.normal(size=(*batch, n))
    return X, y, rng.uniform(0.5, 2.0, (*batch, n))


def flagged(call, *args, **kwargs):
    """The result of a call that must give exactly one warning about its problems."""
    with pytest.warns(bj.StatusWarning) as caught:
        result = call(*args, **kwargs)
    assert sum(warning.category is bj.StatusWarning for warning in caught) == 1
    return result


def quietly(call, *args, **kwargs):
    """The result of a call that may or may not flag its problems."""
    with warnings.catch_warnings(action="ignore", category=bj.StatusWarning):
        return call(*args, **kwargs)
