"""The default on EP's families, against importance sampling written in NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import expit, gammaln, logsumexp, softmax

import bayesjax as bj
from benchmarks.hard_problems import ROWS, predictors
from benchmarks.honesty import LEAST_OK, MOST_WRONG, WRONG_END, WRONG_MEAN, WRONG_SD
from benchmarks.options import Options
from benchmarks.routes import fit
from benchmarks.timing import Row

SEED = 7  # the checks were chosen on seed 0
POINTS, LEAST_EFFECTIVE = 2**16, 5000  # which leave an end about 0.04 sd of error
TAIL_DF = 4
LEAST_SERVED = 0.9  # of the ordinary problems
DISPERSED = "negative_binomial", "gamma"


@dataclass(frozen=True)
class Problems:
    name: str
    family: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    widths: np.ndarray  # of each problem's Normal prior

    def fit(self, method: Any = None) -> bj.Posterior:
        prior = bj.Independent(dist.Normal(0.0, self.widths[:, None]))
        return fit(self.X, self.y, prior, self.family, method, weights=self.weights)

    def log_density(self, i: int, points: np.ndarray) -> np.ndarray:
        """Of the coefficients, and then the log of any dispersion."""
        used, (coef, u) = self.weights[i] > 0, np.split(points, self.X.shape[2:], axis=1)
        eta, y, weights = coef @ self.X[i, used].T, self.y[i, used], self.weights[i, used]
        phi = np.exp(np.clip(u, -30, 20))
        if self.family == "poisson":
            each = y * eta - np.exp(np.minimum(eta, 300)) - gammaln(y + 1)
        elif self.family == "gamma":
            shape, ratio = phi * weights, np.minimum(np.log(y) - eta, 300)
            each = shape * (np.log(shape) + ratio - np.exp(ratio)) - gammaln(shape) - np.log(y)
            weights = np.ones_like(y)
        elif self.family == "negative_binomial":
            each = gammaln(y + phi) - gammaln(phi) - gammaln(y + 1) + y * (eta - u)
            each -= (y + phi) * np.logaddexp(0, eta - u)
        else:
            each = y * eta - np.maximum(eta, 0) - np.log1p(np.exp(-abs(eta)))
        prior = stats.norm.logpdf(coef, 0, self.widths[i]).sum(1)
        return each @ weights + prior + stats.norm.logpdf(u, 2, 2).sum(1)


def reference(batch: Problems, i: int, mean: np.ndarray, cov: np.ndarray, A: np.ndarray) -> Any:
    """The mean, sd and 95% interval of each row of `A @ parameters`, and the log evidence; or None.

    A Student t proposal starts at the given moments, and is adapted twice.
    """
    rng = np.random.default_rng(i)
    for count in (POINTS // 8, POINTS // 8, POINTS):
        proposal = stats.multivariate_t(np.zeros_like(mean), df=TAIL_DF, seed=rng)
        noise, root = proposal.rvs(count), np.linalg.cholesky(cov)
        points = mean + noise @ root.T
        ratios = batch.log_density(i, points) - proposal.logpdf(noise) + np.log(np.diag(root)).sum()
        weights = softmax(ratios)
        mean = weights @ points
        cov = 0.9 * (points - mean).T * weights @ (points - mean) + 0.1 * cov
    if not weights @ weights < 1 / LEAST_EFFECTIVE:
        return None
    values = points @ A.T
    ends = np.quantile(values, [0.025, 0.975], axis=0, weights=weights, method="inverted_cdf")
    sd = np.sqrt(weights @ (values - A @ mean) ** 2)
    return A @ mean, sd, ends, logsumexp(ratios) - np.log(count)


def problems(count: int, seed: int) -> Iterator[Problems]:
    """The ordinary small problems of each family, and then a quarter as many of each hard kind."""
    rng, n, few = np.random.default_rng(seed), max(ROWS), max(count // 4, 1)

    def responses(family: str, eta: np.ndarray) -> np.ndarray:
        rate, phi = np.exp(np.clip(eta / 3 + 1, -8, 18)), rng.choice([0.7, 5, 1e6], (len(eta), 1))
        if family in DISPERSED:
            phi = np.minimum(phi, 60) if family == "gamma" else phi
            rate = rate * rng.gamma(phi, 1 / phi, eta.shape)
        if family == "gamma":
            return rate
        return 1.0 * (rng.binomial(1, expit(eta)) if family == "bernoulli" else rng.poisson(rate))

    def plain(n: int, k: int) -> np.ndarray:
        return np.concatenate([np.ones((few, n, 1)), rng.normal(size=(few, n, k - 1))], axis=2)

    def some(most: int) -> np.ndarray:
        return 1.0 * (np.arange(most) < np.geomspace(5, most, few)[:, None])

    for family in ("bernoulli", "poisson", *DISPERSED):
        X, eta, rare = predictors(rng, count, n, 4)
        used = 1.0 * (np.arange(n) < rng.choice(ROWS, (count, 1)))
        widths, y = np.full(count, 2.5), responses(family, eta + rare)
        yield Problems("ordinary", family, X, y, used, widths)
        wide = rng.choice([10.0, 30.0, 100.0], few)
        yield Problems("wide priors", family, X[:few], y[:few], used[:few], wide)
        heavy = used[:few] * np.exp(rng.normal(1, 2.5, (few, n)))
        yield Problems("heavy weights", family, X[:few], y[:few], heavy, widths[:few])
        mixed, X = rng.choice([1.0, 2.5, 10.0, 100.0], few), plain(200, 2)
        if family != "gamma":
            yield Problems("no events", family, X, np.zeros((few, 200)), some(200), mixed)
        lone = np.concatenate([X[:, :n], np.broadcast_to(np.eye(n, 1), (few, n, 1))], axis=2)
        y = responses(family, X[:, :n, 1] - 2)
        yield Problems("a category with one row", family, lone, y, np.ones((few, n)), mixed)
    yield Problems("separation", "bernoulli", X, 1.0 * (X[..., 1] > 0.3), some(200), mixed)
    X = plain(n, 3)
    for family in ("poisson", "negative_binomial"):
        y = responses(family, 3 * X[..., 1] + rng.uniform(15, 45, (few, 1)))
        yield Problems("huge counts", family, X, y, some(n), np.full(few, 10.0))


def errors(batch: Problems, post: bj.Posterior) -> np.ndarray:
    """`(problems, 4)`: the worst mean, sd and end, and the log evidence. NaN with no reference.

    They are over the coefficients, the linear predictors of three rows, and the ends of a
    dispersion's interval in logs.
    """
    k, size = post.k, post.size
    A = np.concatenate([np.broadcast_to(np.eye(k), (len(post), k, k)), batch.X[:, :3]], axis=1)
    own, found = post.linear(A), np.full((len(post), 4), np.nan)
    ends, draws = np.array(own.interval()), post.joined(post.draws).reshape(len(post), -1, size)
    if post.dispersion is not None:
        draws[..., k], ends = (
            np.log(draws[..., k]),
            np.dstack([ends, np.log(post.dispersion.interval())]),
        )
    for i in np.flatnonzero(post.usable):
        rows = block_diag(A[i], np.eye(size - k))
        if truth := reference(batch, i, draws[i].mean(0), np.cov(draws[i].T), rows):
            (mean, sd, interval, evidence), m = truth, A.shape[1]
            gaps = (
                (own.mean[i] - mean[:m]) / sd[:m],
                own.sd[i] / sd[:m] - 1,
                (ends[:, i] - interval) / sd,
            )
            found[i] = *(abs(gap).max() for gap in gaps), abs(post.log_evidence[i] - evidence)
    return found


def honesty(options: Options) -> list[Row]:
    rows: list[Row] = []
    for batch in problems(options.count(400), SEED):
        post = batch.fit()
        found, by_ep = errors(batch, post), post.ok & (post.diagnostics.stage == 0)
        known, wrong = np.isfinite(found[:, 0]), found[:, :3] >= (WRONG_MEAN, WRONG_SD, WRONG_END)
        counts = {"problems": np.ones_like(known), "ok": post.ok, "by_ep": by_ep}
        counts |= {"judged": post.ok & known, "wrong_and_ok": post.ok & wrong.any(1)}
        counts["wrong_and_by_ep"] = by_ep & wrong.any(1)
        row = {"name": f"{batch.family}, {batch.name}"} | {
            n: int(a.sum()) for n, a in counts.items()
        }
        names = "worst_mean", "worst_sd", "worst_end", "worst_evidence"
        worst = found[known & by_ep].max(0, initial=0).tolist()
        rows.append(row | dict(zip(names, worst, strict=True)))
    total = {name: sum(row[name] for row in rows) for name in counts}
    ordinary = [row["by_ep"] / row["problems"] for row in rows if row["name"].endswith("ordinary")]
    passed = (
        total["wrong_and_ok"] < MOST_WRONG * total["judged"] and np.mean(ordinary) >= LEAST_SERVED
    )
    passed &= total["ok"] >= LEAST_OK * total["problems"]
    return [*rows, {"name": "all"} | total | {"passed": bool(passed)}]
