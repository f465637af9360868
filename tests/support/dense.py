"""One problem's posterior by textbook dense algebra and SciPy, sharing no code with the package."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

import bayesjax as bj

MEAN = np.array([0.5, -1.0, 0.25])
PRECISION = np.array([[2.0, 0.5, -0.3], [0.5, 1.0, 0.2], [-0.3, 0.2, 0.7]])
DF, SCALE, G = 3.0, 1.5, 7.0


@dataclass
class Dense:
    mean: np.ndarray
    precision: np.ndarray
    df: float
    scale: float

    @property
    def shape(self):
        return self.scale**2 * np.linalg.inv(self.precision)

    @property
    def variance(self):
        """The distribution of sigma squared."""
        return stats.invgamma(self.df / 2, scale=self.df * self.scale**2 / 2)

    def linear(self, A, noise=0.0, offset=0.0):
        """Each row of A times the coefficients, plus noise of variance `noise` sigma squared."""
        squared = np.einsum("ij,jk,ik->i", A, self.shape, A) + noise * self.scale**2
        return stats.t(self.df, A @ self.mean + offset, np.sqrt(squared))


def conjugate(X, y, w, mean=MEAN, precision=PRECISION, df=DF, scale=SCALE):
    updated = precision + X.T @ (w[:, None] * X)
    centre = np.linalg.solve(updated, precision @ mean + X.T @ (w * y))
    squares = w @ (y - X @ centre) ** 2 + (centre - mean) @ precision @ (centre - mean)
    return Dense(centre, updated, df + len(y), np.sqrt((df * scale**2 + squares) / (df + len(y))))


def jeffreys(X, y, w):
    k = X.shape[1]
    return conjugate(X, y, w, np.zeros(k), np.zeros((k, k)), -k, 0.0)


def zellner(X, y, w, g=G):
    centred = X - np.average(X, axis=0, weights=w)
    precision = centred.T @ (w[:, None] * centred) / g
    return conjugate(X, y, w, np.zeros(X.shape[1]), precision, -1, 0.0)


def log_evidence(X, y, w, mean=MEAN, precision=PRECISION, df=DF, scale=SCALE):
    """Under a conjugate prior the responses are jointly Student t."""
    shape = scale**2 * (np.diag(1 / w) + X @ np.linalg.solve(precision, X.T))
    return stats.multivariate_t(X @ mean, shape, df=df).logpdf(y)


SOLVERS = {"jeffreys": jeffreys, "conjugate": conjugate, "zellner": zellner}


def prior(name):
    """The package's prior that the solver of this name assumes."""
    if name == "conjugate":
        return bj.Conjugate(MEAN, PRECISION, DF, SCALE)
    return bj.Zellner(G) if name == "zellner" else bj.Jeffreys()


def assert_matches(post, dense, rtol=1e-9):
    """One problem's coefficients and noise are those of the dense answer."""
    covariance = dense.shape * dense.df / (dense.df - 2)
    np.testing.assert_allclose(post.coef.mean, dense.mean, rtol=rtol, atol=rtol)
    np.testing.assert_allclose(post.coef.cov, covariance, rtol=rtol, atol=rtol * covariance.max())
    np.testing.assert_allclose(post.params.df, dense.df, rtol=rtol)
    np.testing.assert_allclose(post.params.scale, dense.scale, rtol=rtol)
