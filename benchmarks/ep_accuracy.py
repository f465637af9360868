"""EP's answers and its check, against importance sampling written in NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.special import expit, gammaln, logsumexp, softmax

import bayesjax as bj
from benchmarks.hard_problems import ROWS, predictors
from benchmarks.options import Options
from benchmarks.routes import fit
from benchmarks.timing import Row

SEED = 7  # the check was chosen on seed 0
WRONG = np.array([0.2, 0.15, 0.3])  # a mean in sds, an sd as a share, and an interval's end in sds
POINTS, LEAST_EFFECTIVE = 2**16, 5000  # which leave an end about 0.04 sd of error
TAIL_DF = 4


@dataclass(frozen=True)
class Problems:
    name: str
    family: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    widths: np.ndarray  # of each problem's Normal prior

    def fit(self) -> bj.Posterior:
        prior = bj.Independent(dist.Normal(0.0, self.widths[:, None]))
        model = {"prior": prior, "family": self.family, "weights": self.weights}
        return fit(self.X, self.y, method=bj.EP(), **model)

    def log_density(self, i: int, coef: np.ndarray) -> np.ndarray:
        used = self.weights[i] > 0
        eta, y = coef @ self.X[i, used].T, self.y[i, used]
        if self.family == "poisson":
            each = y * eta - np.exp(np.minimum(eta, 300)) - gammaln(y + 1)
        else:
            each = y * eta - np.maximum(eta, 0) - np.log1p(np.exp(-abs(eta)))
        prior = stats.norm.logpdf(coef, 0, self.widths[i]).sum(1)
        return each @ self.weights[i, used] + prior


def reference(batch: Problems, i: int, mean: np.ndarray, cov: np.ndarray, A: np.ndarray) -> tuple:
    """The mean, sd and 95% interval of each row of `A @ coef`, and the log evidence; or None.

    A Student t proposal starts at the given moments, and is adapted twice.
    """
    rng = np.random.default_rng(i)
    for count in (POINTS // 8, POINTS // 8, POINTS):
        noise = rng.standard_t(TAIL_DF, (count, len(mean)))
        root = np.linalg.cholesky(cov)
        coef = mean + noise @ root.T
        log_proposal = stats.t.logpdf(0, TAIL_DF) - (TAIL_DF + 1) / 2 * np.log1p(noise**2 / TAIL_DF)
        ratios = batch.log_density(i, coef) - log_proposal.sum(1) + np.log(np.diag(root)).sum()
        weights = softmax(ratios)
        mean = weights @ coef
        cov = 0.9 * (coef - mean).T * weights @ (coef - mean) + 0.1 * cov
    if weights @ weights > 1 / LEAST_EFFECTIVE:
        return None
    values = coef @ A.T
    ends = np.quantile(values, [0.025, 0.975], axis=0, weights=weights, method="inverted_cdf")
    sd = np.sqrt(weights @ (values - A @ mean) ** 2)
    return A @ mean, sd, ends, logsumexp(ratios) - np.log(count)


def problems(count: int, seed: int) -> Iterator[Problems]:
    """The ordinary small problems of each family, and then a quarter as many of each hard kind."""
    rng, n, few = np.random.default_rng(seed), max(ROWS), max(count // 4, 1)

    def responses(family: str, eta: np.ndarray) -> np.ndarray:
        rate = np.exp(np.clip(eta / 3 + 1, -8, 18))
        return 1.0 * (rng.poisson(rate) if family == "poisson" else rng.binomial(1, expit(eta)))

    def plain(n: int, k: int) -> np.ndarray:
        return np.concatenate([np.ones((few, n, 1)), rng.normal(size=(few, n, k - 1))], axis=2)

    def some(most: int) -> np.ndarray:
        return 1.0 * (np.arange(most) < np.geomspace(5, most, few)[:, None])

    for family in ("bernoulli", "poisson"):
        X, eta, rare = predictors(rng, count, n, 4)
        used = 1.0 * (np.arange(n) < rng.choice(ROWS, (count, 1)))
        widths, y = np.full(count, 2.5), responses(family, eta + rare)
        yield Problems("ordinary", family, X, y, used, widths)
        wide = rng.choice([10.0, 30.0, 100.0], few)
        yield Problems("wide priors", family, X[:few], y[:few], used[:few], wide)
        heavy = used[:few] * np.exp(rng.normal(1, 2.5, (few, n)))
        yield Problems("heavy weights", family, X[:few], y[:few], heavy, widths[:few])
        mixed, X = rng.choice([1.0, 2.5, 10.0, 100.0], few), plain(200, 2)
        yield Problems("no events", family, X, np.zeros((few, 200)), some(200), mixed)
        lone = np.concatenate([X[:, :n], np.broadcast_to(np.eye(n, 1), (few, n, 1))], axis=2)
        y = responses(family, X[:, :n, 1] - 2)
        yield Problems("a category with one row", family, lone, y, np.ones((few, n)), mixed)
    yield Problems("separation", "bernoulli", X, 1.0 * (X[..., 1] > 0.3), some(200), mixed)
    X = plain(n, 3)
    y = responses("poisson", 3 * X[..., 1] + rng.uniform(15, 45, (few, 1)))
    yield Problems("huge counts", "poisson", X, y, some(n), np.full(few, 10.0))


def errors(batch: Problems, post: bj.Posterior) -> np.ndarray:
    """`(problems, 4)`: the worst mean, sd and end, and the log evidence. NaN with no reference.

    They are over the coefficients and the linear predictors of three rows.
    """
    k = batch.X.shape[-1]
    A = np.concatenate([np.broadcast_to(np.eye(k), (len(post), k, k)), batch.X[:, :3]], axis=1)
    own, cov, found = post.linear(A), post.coef.cov, np.full((len(post), 4), np.nan)
    means, ends = post.coef.mean, np.array(own.interval())
    for i in np.flatnonzero(post.usable):
        if truth := reference(batch, i, means[i], cov[i], A[i]):
            mean, sd, interval, evidence = truth
            gaps = own.mean[i] - mean, own.sd[i] - sd, ends[:, i] - interval
            found[i] = *(abs(gap / sd).max() for gap in gaps), abs(post.log_evidence[i] - evidence)
    return found


def honesty(options: Options) -> list[Row]:
    rows: list[Row] = []
    for batch in problems(options.count(400), SEED):
        post = batch.fit()
        found = errors(batch, post)
        known = np.isfinite(found[:, 0])
        wrong, judged = known & (found[:, :3] >= WRONG).any(1), found[known & post.ok]
        row = {"name": f"{batch.family}, {batch.name}", "problems": len(post)}
        row |= {"ok": int(post.ok.sum()), "judged": len(judged), "wrong": int(wrong.sum())}
        row["wrong_and_ok"] = int(np.sum(wrong & post.ok))
        names = "worst_mean", "worst_sd", "worst_end", "worst_evidence"
        rows.append(row | dict(zip(names, judged.max(0, initial=0).tolist(), strict=True)))
    total = {name: sum(row[name] for row in rows) for name in list(rows[0])[1:6]}
    return [
        *rows,
        {"name": "all"} | total | {"passed": total["wrong_and_ok"] < total["judged"] / 1000},
    ]
