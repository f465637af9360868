"""Adaptive shrinkage (Stephens 2017, "False discovery rates: a new deal").

The batch's effects come from a point mass at zero and uniforms about it, with learnt weights. Each
problem's likelihood is a Student t, so every integral is in closed form.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesjax.engine.tiles import slices
from bayesjax.model.pooling.noise import LOG_DF_PRIOR
from bayesjax.numerics.deferred import optimize
from bayesjax.results.marginals import Marginal

MAX_DF = 1e4
OUTLIER_DF = 1.0  # of the noise variances that stand apart, whose sd then has a Cauchy's tail
SD_LEVEL, END_LEVEL = special.ndtr(1), 0.975
NULL_COUNT = 9  # problems' worth of weight that the point mass starts with, as in ashr
# The narrowest uniform reaches this many times the scale of the batch's most precise tenth. Any
# narrower one could stand in for zero, and would then count half its false signs as true.
NARROWEST = 2.0
MAX_UNIFORMS = 60
TEACHERS, CHUNK = 50_000, 20_000  # problems that the mixture is learnt from, and held at a time
# Responses on the same rows are correlated, so by chance all their errors can be wider at once than
# each one's scale says. The scales may be multiplied by one of these, judged on so many problems.
INFLATIONS, INFLATION_TEACHERS = np.linspace(1, 1.5, 11), 5000


@dataclass(frozen=True)
class Estimates:
    """Each likelihood, as loc + scale * t(df)."""

    loc: np.ndarray
    scale: np.ndarray
    df: np.ndarray

    @staticmethod
    def of(marginal: Marginal) -> "Estimates":
        """With the marginal's median, its tails' weight, and its own chance of the other sign."""
        levels = [1 - END_LEVEL, 1 - SD_LEVEL, 0.5, SD_LEVEL, END_LEVEL]
        low, below, loc, above, high = np.asarray(marginal.quantile(levels), float).reshape(5, -1)
        inverse = np.geomspace(1 / MAX_DF, 4, 2000)
        ratios = special.stdtrit(1 / inverse, END_LEVEL) / special.stdtrit(1 / inverse, SD_LEVEL)
        with np.errstate(all="ignore"):
            df = 1 / np.interp((high - low) / (above - below), ratios, inverse)
            central = (above - below) / (2 * special.stdtrit(df, SD_LEVEL))
            tail = special.ndtr(-np.abs(np.ravel(marginal.score(0.0)).astype(float)))
            matched = -np.abs(loc) / special.stdtrit(df, tail)
        return Estimates(loc, np.where(_shows_tail(tail), matched, central), df)

    def __getitem__(self, index: np.ndarray | slice) -> "Estimates":
        return Estimates(self.loc[index], self.scale[index], self.df[index])

    @property
    def known(self) -> np.ndarray:
        return np.isfinite(self.loc + self.scale + self.df) & (self.scale > 0)

    def moderated(self, teach: np.ndarray, noise: np.ndarray) -> "Estimates":
        """With each scale's factor `noise` drawn towards the batch's, as in limma (Smyth 2004).

        Otherwise those that are small by chance pass for precise, and with few rows most of a list
        can be false. The rest of a scale comes from the design, and stays as it is.
        """
        logs = 2 * np.log(noise)
        prior = NoisePrior.learnt(logs[teach], self.df[teach])
        weights = special.softmax(prior.log_densities(logs, self.df), axis=0)
        dfs = self.df + prior.dfs
        ratios = (prior.dfs * np.exp(prior.log_variance - logs) + self.df) / dfs
        # The likelihood is a mixture of two t's. One t takes their mean squared scale, and the df
        # that gives it their chance of the other sign.
        scale, t = np.sqrt(np.sum(weights * ratios, 0)), -np.abs(self.loc) / self.scale
        tail = np.sum(weights * special.stdtr(dfs, t / np.sqrt(ratios)), 0)
        df, shows = 1 / np.sum(weights / dfs, 0), _shows_tail(tail)
        matched = special.stdtridf(tail[shows], (t / scale)[shows])
        df[shows] = np.clip(np.fmin(matched, df[shows]), dfs.min(0)[shows], None)
        return Estimates(self.loc, scale * self.scale, df)


def _shows_tail(tail: np.ndarray) -> np.ndarray:
    """A probability that is too near the middle, or too small to hold, says nothing of a t."""
    return (tail < 1 - SD_LEVEL) & (tail > 1e-100)


@dataclass(frozen=True)
class NoisePrior:
    """Noise variances from a scaled inverse chi-squared, but for a share with a very heavy tail.

    Without those outliers, a few small and noisy groups among many quiet ones would be taken for
    as quiet (Phipson et al. 2016).
    """

    log_df: float
    log_variance: float
    outlier_odds: float  # as a log

    @property
    def dfs(self) -> np.ndarray:
        return np.array([[np.exp(self.log_df)], [OUTLIER_DF]])

    @property
    def log_shares(self) -> np.ndarray:
        return special.log_expit(np.array([[-1], [1]]) * self.outlier_odds)

    def log_densities(self, logs: np.ndarray, df: np.ndarray) -> np.ndarray:
        """`(2, problems)`: of each log variance, estimated with `df`, times the part's share."""
        ratio = np.log(df / self.dfs) + logs - self.log_variance
        kernel = df * ratio - (df + self.dfs) * np.logaddexp(0, ratio)
        return self.log_shares + kernel / 2 - special.betaln(df / 2, self.dfs / 2)

    @staticmethod
    def learnt(logs: np.ndarray, df: np.ndarray) -> "NoisePrior":
        """The posterior's mode, where each part starts with one problem."""

        def loss(u: np.ndarray) -> float:
            prior = NoisePrior(*u)
            total = np.logaddexp(*prior.log_densities(logs, df)).sum() + prior.log_shares.sum()
            return ((u[0] - LOG_DF_PRIOR[0]) ** 2 / (2 * LOG_DF_PRIOR[1] ** 2) - total) / len(df)

        start = [LOG_DF_PRIOR[0], np.median(logs), -np.log(len(df)) / 2]
        bounds = [(-5, np.log(MAX_DF)), (None, None), (None, 0)]
        options = {"ftol": 1e-13, "gtol": 1e-8}
        return NoisePrior(*optimize.minimize(loss, start, bounds=bounds, options=options).x)


def _integrals(x: np.ndarray, each: Estimates) -> tuple[np.ndarray, ...]:
    """`(problems, x)`: the density of z = (x - |loc|) / scale, and integrals of 1, z and z^2."""
    # The closed forms divide by df - 1 and df - 2.
    df = np.where(np.abs(np.abs(each.df - 1.5) - 0.5) < 1e-4, each.df + 2e-4, each.df)[:, None]
    z = (x[None] - np.abs(each.loc)[:, None]) / each.scale[:, None]
    logs = -(df + 1) / 2 * np.log1p(z**2 / df) - special.betaln(df / 2, 0.5) - np.log(df) / 2
    mass, edge = special.stdtr(df, z), (df + z**2) * (density := np.exp(logs))
    return density, mass, -edge / (df - 1), (df * mass - z * edge) / (df - 2)


def _likelihoods(widths: np.ndarray, each: Estimates) -> tuple[np.ndarray, ...]:
    """Under the point mass and each uniform; and the uniforms' parts of wrong sign, z and z^2."""
    density, *integrals = _integrals(np.concatenate([[0], -widths, widths]), each)
    low, high = slice(1, len(widths) + 1), slice(len(widths) + 1, None)
    mass, first, second = ((a[:, high] - a[:, low]) / (2 * widths) for a in integrals)
    wrong = (integrals[0][:, :1] - integrals[0][:, low]) / (2 * widths)
    return np.column_stack([density[:, 0] / each.scale, mass]), wrong, first, second


def _weights(likelihoods: np.ndarray) -> np.ndarray:
    """Of most penalised likelihood. At the optimum of this form they add up to 1 by themselves."""
    rows, null = likelihoods / likelihoods.max(1, keepdims=True), np.eye(likelihoods.shape[1])[:1]
    rows = np.vstack([rows, *[null] * NULL_COUNT])
    # Each has a little weight, so that no problem, even one that did not teach, is impossible.
    least = 1e-3 / len(rows)

    def loss(roots: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = rows @ roots**2
        return roots @ roots - np.log(mixed).mean(), 2 * roots * (
            1 - (1 / mixed) @ rows / len(rows)
        )

    start, bounds = np.full(null.size, null.size**-0.5), [(least**0.5, None)] * null.size
    options = {"ftol": 1e-14, "gtol": 1e-9, "maxcor": 30}
    return optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x ** 2


def half_widths(each: Estimates, teach: np.ndarray) -> np.ndarray:
    least = NARROWEST * np.quantile(each.scale[teach], 0.1)
    span = max(2 * np.abs(each.loc).max() / least, 2)
    return least * np.geomspace(1, span, min(int(2 * np.log2(span)) + 2, MAX_UNIFORMS))


def inflated(each: Estimates, teach: np.ndarray) -> Estimates:
    """By the factor that is likeliest, along with the mixture (Gerard and Stephens 2020)."""
    teach = teach[:: -(-len(teach) // INFLATION_TEACHERS)]

    def merit(factor: float) -> float:
        own = replace(some := each[teach], scale=factor * some.scale)
        likelihoods = _likelihoods(half_widths(own, np.arange(len(teach))), own)[0]
        weights = _weights(likelihoods)
        return np.log(likelihoods @ weights).sum() + NULL_COUNT * np.log(weights[0])

    return replace(each, scale=max(INFLATIONS, key=merit) * each.scale)


def simes(each: Estimates) -> float:
    """The p-value for no effect anywhere, which holds for correlated problems too."""
    p = np.sort(2 * special.stdtr(each.df, -np.abs(each.loc) / each.scale))
    return float(np.min(p * len(p) / np.arange(1, len(p) + 1)))


def shrunk(each: Estimates, teach: np.ndarray) -> np.ndarray:
    """`(3, problems)`: the posterior means, sds and local false sign rates."""
    widths = half_widths(each, teach)
    weights, found = _weights(_likelihoods(widths, each[teach])[0]), []
    for part in slices(len(each.loc), CHUNK):
        own = each[part]
        likelihoods, *parts = _likelihoods(widths, own)
        null = weights[0] * likelihoods[:, 0] / (total := likelihoods @ weights)
        wrong, first, second = (a @ weights[1:] / total for a in parts)
        z = -np.abs(own.loc) / own.scale
        first, second = first + null * z, second + null * z**2
        mean, sd = (first - z) * np.sign(own.loc), np.sqrt(np.maximum(second - first**2, 0))
        found.append([mean * own.scale, sd * own.scale, np.minimum(null + wrong, 1)])
    return np.concatenate(found, axis=1)


def ranked(
    marginal: Marginal, each: Estimates, sound: np.ndarray, noise: np.ndarray | None, shared: bool
) -> dict:
    """The columns of a ranking, for a flat batch, with each problem's place in it as `order`.

    `marginal` is the posterior as it was fitted, and `each` the likelihood. Only `sound` problems
    teach. Any `noise` is moderated. `shared` says that the problems have the same rows.
    """
    mean, sd = (np.ravel(a).astype(float) for a in (marginal.mean, marginal.sd))
    surety = np.abs(np.ravel(marginal.score(0.0)).astype(float))
    known = each.known if noise is None else each.known & np.isfinite(noise) & (noise > 0)
    found, each, teach = np.full((3, len(mean)), np.nan), each[known], np.flatnonzero(sound[known])
    if len(teach) < 2:
        raise ValueError(
            "A ranking learns from the groups that are ok, and fewer than two have an estimate."
        )
    if len(teach) > TEACHERS:
        teach = np.random.default_rng(0).choice(teach, TEACHERS, replace=False)
    each = each if noise is None else each.moderated(teach, noise[known])
    each = inflated(each, teach) if shared else each
    found[:, known] = shrunk(each, teach)
    # A correlated cluster that lines up by chance looks like many real effects.
    least = simes(each[teach]) if shared else 0
    order = np.lexsort((-np.abs(mean / np.where(sd > 0, sd, np.inf)), -surety, found[2]))
    found[2] = np.maximum(found[2], least)
    columns = dict(
        zip(("mean", "sd", "shrunk_mean", "shrunk_sd", "lfsr"), (mean, sd, *found), strict=True)
    )
    columns = {name: values[order] for name, values in columns.items()}
    return columns | {
        "s_value": columns["lfsr"].cumsum() / np.arange(1, len(order) + 1),
        "order": order,
    }
