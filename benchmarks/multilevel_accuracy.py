"""Multilevel posteriors against long runs of NUTS, and by simulation-based calibration."""

import warnings

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

import bayesjax as bj
from benchmarks import multilevel_reference as reference
from benchmarks.calibration import LEAST_OK, LEAST_P
from benchmarks.options import Options
from benchmarks.timing import Row

CLOSE, WRONG = (0.1, 0.1), (0.3, 0.25)  # errors in a mean, in sds, and in an sd
DRAWS, LEAST_ESS = 10_000, 400
# The family, the levels, the rows of each, the terms that vary, and their spread.
SIMULATIONS = {
    "3 levels": ("gaussian", 3, 10, 1, 1.0),
    "8 levels": ("gaussian", 8, 6, 2, 1.0),
    "30 levels": ("gaussian", 30, 6, 2, 1.0),
    "zero spread": ("gaussian", 30, 6, 2, 0.0),
    "binary levels of two rows": ("bernoulli", 60, 2, 1, 1.5),
    "8 levels of counts": ("poisson", 8, 6, 1, 0.7),
}


def _response(
    family: str, eta: np.ndarray, sigma: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    if family == "gaussian":
        return rng.normal(eta, sigma)
    return 1.0 * (
        rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, special.expit(eta))
    )


def _simulated(
    count: int, family: str, levels: int, each: int, q: int, sd: float
) -> reference.Model:
    rng, index = np.random.default_rng(5), np.repeat(np.arange(levels), each)
    X = np.column_stack([np.ones(len(index)), rng.normal(size=len(index))])
    effects = rng.normal(size=(count, levels, q)) * sd * [1, 0.5][:q]
    eta = 0.4 * X[:, 1] + np.sum(X[:, :q] * effects[:, index], axis=2)
    return reference.Model(X, _response(family, eta, np.ones(1), rng), [(X[:, :q], index)], family)


def _scored(name: str, model: reference.Model, draws: int) -> Row:
    """A problem's errors are those of its worst parameter, and of its worst effect."""
    with warnings.catch_warnings(action="ignore", category=bj.StatusWarning):
        post = model.fit()
    (means, sds), sample = (
        map(np.atleast_2d, reference.estimates(post)),
        reference.sampler(model, draws),
    )
    errors, ok = [], np.atleast_1d(post.ok)
    for y, mean, sd in zip(np.atleast_2d(model.y)[ok], means[ok], sds[ok], strict=True):
        *own, ess = reference.errors(mean, sd, sample(jax.random.key(0), y))
        parts = np.split(np.stack(own), [post.size], axis=1)
        errors += [[part.max(1) for part in parts]] * (ess > LEAST_ESS)
    found = np.reshape(errors, (-1, 2, 2))
    row = {"name": name, "problems": len(ok), "ok": int(ok.sum()), "judged": len(found)}
    row["stages"] = np.bincount(np.ravel(post.diagnostics.stage), minlength=4)[1:].tolist()
    for kind, own in zip(("", "effects_"), found.swapaxes(0, 1), strict=True):
        row[f"{kind}close"] = int((own < CLOSE).all(1).sum())
        row[f"{kind}mean_error"], row[f"{kind}sd_error"] = own.max(0, initial=0).tolist()
    wrong = int((found > WRONG).any((1, 2)).sum())
    return row | {"wrong": wrong, "passed": len(found) > 0 and wrong <= 0.005 * len(found)}


def simulations(options: Options) -> list[Row]:
    count = options.count(40)
    return [_scored(name, _simulated(count, *own), DRAWS) for name, own in SIMULATIONS.items()]


def real(options: Options) -> list[Row]:
    models = reference.gapminder, reference.epilepsy, reference.election88
    return [_scored(each.__name__, each(options.reference), 6000) for each in models]


def _calibrated(family: str, q: int, count: int) -> Row:
    """Twelve levels of five rows, crossed with four."""
    rng, index, crossed = np.random.default_rng(0), np.arange(60) // 5, np.arange(60) % 4
    X = np.column_stack([np.ones(60), rng.normal(size=60)])
    truth = {"coef": rng.normal(size=(count, 2)), "sd": abs(rng.normal(0, 0.7, (count, q + 1)))}
    sigma, cor = rng.lognormal(0, 0.3, (count, 1)), 2 * rng.beta(2, 2, (count, 1)) - 1
    z = rng.normal(size=(count, 12, 2))
    z[..., 1] = cor * z[..., 0] + np.sqrt(1 - cor**2) * z[..., 1]
    effects = (
        z[..., :q] * truth["sd"][:, None, :q],
        rng.normal(size=(count, 4, 1)) * truth["sd"][:, None, q:],
    )
    eta = (
        truth["coef"] @ X.T
        + np.sum(X[:, :q] * effects[0][:, index], axis=2)
        + effects[1][:, crossed, 0]
    )
    noise = {"sigma": dist.LogNormal(0.0, 0.3)} if family == "gaussian" else {}
    truth |= ({"sigma": sigma[:, 0]} if noise else {}) | ({"cor": cor} if q > 1 else {})
    prior = bj.Multilevel(bj.Independent(dist.Normal(0.0, 1.0), **noise), dist.HalfNormal(0.7))
    model = reference.Model(
        X, _response(family, eta, sigma, rng), [(X[:, :q], index), (X[:, :1], crossed)], family
    )
    with warnings.catch_warnings(action="ignore", category=bj.StatusWarning):
        post = model.fit(prior=prior)
    ranks = {name: post.blocks[name].cdf(value) for name, value in truth.items()}
    for name, (f, own) in zip(("effects", "crossed_effects"), enumerate(effects), strict=True):
        ranks[name] = post.effects(f).cdf(own)[:, 0]
    least = {
        name: min(float(stats.kstest(each, "uniform").pvalue) for each in own.reshape(count, -1).T)
        for name, own in ranks.items()
    }
    row = {"name": family, "problems": count, "share_ok": float(post.ok.mean())}
    row["stages"] = np.bincount(post.diagnostics.stage, minlength=4)[1:].tolist()
    return row | least | {"passed": row["share_ok"] >= LEAST_OK and min(least.values()) >= LEAST_P}


def calibration(options: Options) -> list[Row]:
    count = options.count(500)
    return [_calibrated("gaussian", 2, count), _calibrated("bernoulli", 1, count)]
