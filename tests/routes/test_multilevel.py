"""Varying effects on arrays, against dense algebra, quadrature and NumPyro."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bayesjax as bj
from bayesjax.model.multilevel.spreads import Spread, root_of, sds_and_correlations
from bayesjax.numerics import stacks
from bayesjax.reduce.varying import Grouping
from benchmarks import multilevel_reference as reference
from tests.support.data import flagged, quietly

LEVELS, EACH = 12, 5
RNG = np.random.default_rng(0)
INDEX = np.repeat(np.arange(LEVELS), EACH)
X = np.column_stack([np.ones(len(INDEX)), RNG.normal(3, 2, len(INDEX))])
ONES, VARYING = X[:, :1], [bj.Varying(X[:, :1], INDEX)]
# The spreads are clear, zero, and a thousand times the noise.
ETA = 0.3 * X[:, 1] + (np.array([[1], [0], [1000]]) * RNG.normal(size=(3, LEVELS)))[:, INDEX]
Y = ETA + RNG.normal(size=ETA.shape)
WEIGHTS, OFFSET = RNG.uniform(0.5, 2, len(INDEX)), RNG.normal(size=len(INDEX))
EXTRAS = {"weights": WEIGHTS, "offset": OFFSET}
PRIOR = bj.Multilevel(
    bj.Independent(dist.Normal(0.0, 500.0), dist.HalfNormal(2.0)), sd=dist.HalfCauchy(1.0)
)
FIRST_STAGE = bj.Importance(2048)  # which spares the suite the later stages' programs


def fitted(y, index=INDEX):
    varying = [bj.Varying(ONES, index)]
    return quietly(bj.fit, X, y + OFFSET, PRIOR, method=FIRST_STAGE, varying=varying, **EXTRAS)


@pytest.fixture(scope="module")
def post():
    return fitted(Y)


def by_grid(y, sds):
    """The evidence, and the means and sds of coef, the effects, sigma and sd, by dense algebra."""
    sigma, sd = (a.ravel() for a in np.meshgrid(np.linspace(0.5, 2, 60), sds))
    A = np.column_stack([X, np.eye(LEVELS)[INDEX]])
    spreads = np.column_stack([np.full((len(sd), 2), 500.0), np.outer(sd, np.ones(LEVELS))])
    precision = (
        A.T * WEIGHTS @ A / sigma[:, None, None] ** 2 + np.eye(A.shape[1]) / spreads[:, None] ** 2
    )
    cov = np.linalg.inv(precision)
    mean = cov @ (A.T * WEIGHTS @ y) / sigma[:, None] ** 2
    log_mass = stats.norm.logpdf(y, mean @ A.T, sigma[:, None] / np.sqrt(WEIGHTS)).sum(1)
    log_mass += (
        stats.norm.logpdf(mean, 0, spreads).sum(1) + np.linalg.slogdet(2 * np.pi * cov)[1] / 2
    )
    log_mass += stats.halfnorm.logpdf(sigma, 0, 2) + stats.halfcauchy.logpdf(sd)
    weights, cell = special.softmax(log_mass), 1.5 / 59 * (sds[1] - sds[0])
    mean = np.column_stack([mean, sigma, sd])
    variance = np.pad(np.diagonal(cov, axis1=1, axis2=2), ((0, 0), (0, 2)))
    centre = weights @ mean
    spread = np.sqrt(weights @ (variance + (mean - centre) ** 2))
    return special.logsumexp(log_mass) + np.log(cell), centre, spread


@pytest.mark.parametrize(("which", "largest"), [(0, 4), (1, 1.5), (2, 3500)])
def test_a_gaussian_fit_equals_dense_algebra(post, which, largest):
    evidence, mean, sd = by_grid(Y[which], (np.arange(150) + 0.5) * largest / 150)
    parts = post.coef, post.effects(), post.sigma, post.sd
    ours = [np.concatenate([getattr(p, n)[which].ravel() for p in parts]) for n in ("mean", "sd")]
    assert post.ok[which]
    assert_allclose((ours[0] - mean) / sd, 0, atol=0.06)
    assert_allclose(ours[1], sd, rtol=0.06)
    assert_allclose(post.log_evidence[which], evidence, atol=0.05)
    assert_allclose(post.linear([0, 1]).sd[which], sd[1], rtol=0.06)
    assert post.sd.quantile(1e-6)[which] > 0


def test_a_slope_within_levels_has_the_tails_of_its_rows_and_an_intercept_those_of_the_levels(post):
    slope, distance = -post.coef.score(0.0)[0, 1], post.coef.mean[0, 1] / post.coef.sd[0, 1]
    assert_allclose(slope, stats.norm.isf(stats.t.sf(distance, len(INDEX) - LEVELS)), rtol=0.1)
    assert_allclose(post.coef.marginal.df[0], [LEVELS - 1, len(INDEX) - LEVELS], rtol=0.25)


def test_a_known_level_has_its_effect_and_a_new_one_the_population(post):
    new = [bj.Varying(ONES[:3], [4, LEVELS, -1])]
    pred = post.predict(np.tile([1.0, 3.0], (3, 1)), offset=0, varying=new)
    line, between = post.linear([1, 3]), post.sd.mean**2 + post.sd.sd**2
    expected = line.mean[:, None] + np.outer(post.effects().mean[:, 4, 0], [1, 0, 0])
    assert_allclose((pred.mean - expected) / line.sd[:, None], 0, atol=0.06)
    own = np.average(
        (Y[2] - post.coef.mean[2, 1] * (X[:, 1] - 3))[INDEX == 4], weights=WEIGHTS[INDEX == 4]
    )
    assert_allclose(pred.mean[2, 0], own, atol=0.05)  # so large a spread shrinks nothing
    assert_allclose(pred.epistemic_var[:, 1], line.sd**2 + between[:, 0], rtol=0.1)
    with pytest.raises(ValueError, match="pass varying="):
        post.predict(X, offset=0)
    with pytest.raises(ValueError, match=r"\[2\] columns, but the fit's had \[1\]"):
        post.predict(X, offset=0, varying=[bj.Varying(X, INDEX)])


def test_a_bad_problem_changes_no_other_and_a_shared_design_is_held_once(post, monkeypatch):
    y = Y.copy()
    y[1, 0] = np.inf
    found = fitted(y)
    assert found.status[1] == bj.Status.INVALID_DATA and np.isnan(found.effects().mean[1]).all()
    assert_array_equal(found.coef.mean[[0, 2]], post.coef.mean[[0, 2]])
    monkeypatch.setattr("bayesjax.engine.tiles.FEW_PROBLEMS", 1)
    assert fitted(Y).data.levels.sites.cross_x.strides[0] == 0


def test_a_negative_index_and_a_missing_response_leave_a_row_out():
    index, y = np.where(np.arange(len(INDEX)) == 7, -1, INDEX), Y.copy()
    y[:, 7] = np.nan
    assert_array_equal(fitted(Y, index).n, len(INDEX) - 1)
    assert_allclose(fitted(Y, index).sd.mean, fitted(y).sd.mean, rtol=1e-3)


def test_the_spreads_coordinates_give_the_stated_prior(x64):
    grouping = Grouping("g", ("a", "b", "c"), (3,))
    prior = {"shape": jnp.array(1.5), "stated": (None,) * 3, "stretch": jnp.ones(3)}
    spread = Spread.of(grouping, jnp.array(4.0), jnp.array(10), jnp.array(2.0), 1.0, **prior)

    def natural(u):
        sd, cor = sds_and_correlations(spread(u[:, None], jnp.ones(1))[0], grouping)
        return jnp.concatenate([*sd, *cor])

    u = jnp.array([-0.2, 0.1, 0.9, 0.2, -0.3, 0.1])
    values, slopes = map(np.asarray, jax.jit(lambda u: (natural(u), jax.jacfwd(natural)(u)))(u))
    matrix = np.eye(3)
    matrix[np.triu_indices(3, 1)] = matrix[np.tril_indices(3, -1)] = values[3:]
    # The LKJ constant for three terms, from the Betas of their partial correlations.
    constant = 2 * np.log(2**3 * special.beta(2, 2)) + np.log(2**2 * special.beta(1.5, 1.5))
    expected = stats.expon.logpdf(values[:3], 0, 2).sum() + np.log(np.linalg.det(matrix)) / 2
    root, log_prior = jax.jit(lambda u: spread(u[:, None], jnp.ones(1)))(u)
    assert_allclose(log_prior, expected - constant + np.linalg.slogdet(slopes)[1])
    far = jax.jit(jax.grad(lambda u: spread(u[:, None], jnp.ones(1))[1][0]))(u.at[0].set(-50))
    assert np.isfinite(far).all() and far[0] > 0  # a search that overshoots zero is led back
    again = root_of(*jnp.split(values[:, None], 2), grouping)
    assert_allclose(stacks.stacked(again), stacks.stacked(root))


def test_binary_levels_of_two_rows_equal_quadrature(optimised):
    index, rng = np.repeat(np.arange(60), 2), np.random.default_rng(1)
    y = rng.random(120) < special.expit(0.5 + rng.normal(0, 1.2, 60)[index])
    ones, sums = np.ones((120, 1)), np.bincount(index, y).astype(int)
    post = bj.fit(ones, y, None, "bernoulli", FIRST_STAGE, varying=[bj.Varying(ones, index)])
    level, sd = (a.ravel() for a in np.meshgrid(np.linspace(-1, 3, 80), np.arange(0.02, 5, 0.04)))
    nodes, shares = np.polynomial.hermite_e.hermegauss(80)
    effect, shares = sd[:, None] * nodes, shares / shares.sum()
    chance = special.expit(level[:, None] + effect)
    each = np.stack([chance**s * (1 - chance) ** (2 - s) * shares for s in range(3)])
    log_mass = np.bincount(sums) @ np.log(each.sum(2)) + stats.norm.logpdf(level, 0, 2.5) - sd
    weights = special.softmax(log_mass)
    assert post.ok
    assert_allclose(
        post.log_evidence, special.logsumexp(log_mass) + np.log(0.04 * 4 / 79), atol=0.05
    )
    for ours, values in ((post.coef, level), (post.sd, sd)):
        spread = np.sqrt(weights @ values**2 - (weights @ values) ** 2)
        assert_allclose([ours.mean[0], ours.sd[0]], [weights @ values, spread], atol=0.05 * spread)
    first, second = (np.sum(each * effect**p, axis=2) / each.sum(2) @ weights for p in (1, 2))
    spread, effects = np.sqrt(second - first**2)[sums], post.effects()
    assert_allclose((effects.mean[:, 0] - first[sums]) / spread, 0, atol=0.1)
    assert_allclose(effects.sd[:, 0], spread, rtol=0.1)


@pytest.mark.slow("gaussian", "negative_binomial", "student_t")
@pytest.mark.parametrize("family", ["gaussian", "student_t", "poisson", "negative_binomial"])
def test_slopes_and_a_crossed_factor_agree_with_nuts(family, optimised):
    rng = np.random.default_rng(2)
    crossed = rng.integers(0, 5, len(INDEX))
    eta = ETA[0] / 2 + rng.normal(0, 0.4, 5)[crossed]
    y = rng.poisson(np.exp(eta)) if family[0] in "pn" else eta + rng.standard_t(6, len(eta))
    model = reference.Model(X, y, [(X, INDEX), (ONES, crossed)], family)
    post, chain = model.fit(), reference.sampler(model, 20_000)(jax.random.key(0), y * 1.0)
    mean, sd = reference.estimates(post)
    off, wide, _ = reference.errors(mean, sd, chain)
    if family == "negative_binomial":  # a dispersion's sd is all in its prior's tail
        off[2] = wide[2] = 0
    assert post.ok and off.max() < 0.12 and wide.max() < 0.12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "method"),
    [
        ("gamma", None),
        ("beta", None),
        ("binomial", bj.MCMC()),
        ("ordinal", None),
        (bj.Heteroscedastic(1), None),
        (bj.Gaussian(sigma=0.5), bj.NUTS()),
    ],
)
def test_the_other_families_equal_the_same_model_written_out(family, method, optimised):
    import numpyro

    rng, x, name = np.random.default_rng(3), X[:, 1] - 3, getattr(family, "name", family)
    design = np.column_stack(
        {"ordinal": [x], "heteroscedastic": [ONES, x, ONES]}.get(name, [ONES, x])
    )
    shared = {"ordinal": "cutpoints", "gamma": "dispersion", "beta": "dispersion"}.get(name)
    own = {"cutpoints": dist.Normal(0.0, 2.0), "dispersion": dist.LogNormal(2.0, 0.5)}

    def response(coef, effects, extra):
        eta = design[:, :2] @ coef[:2] + effects[INDEX]
        return {
            "gamma": lambda: dist.Gamma(extra, extra * jnp.exp(-eta)),
            "beta": lambda: dist.BetaProportion(jax.nn.sigmoid(eta), extra),
            "binomial": lambda: dist.Binomial(6, logits=eta),
            "ordinal": lambda: dist.OrderedLogistic(eta, extra[None]),
            "heteroscedastic": lambda: dist.Normal(eta, jnp.exp(coef[-1])),
            "gaussian": lambda: dist.Normal(eta, 0.5),
        }[name]()

    def model(y):
        coef = numpyro.sample("coef", dist.Normal().expand([design.shape[1]]))
        sd, extra = numpyro.sample("sd", dist.HalfNormal()), None
        effects = sd * numpyro.sample("z", dist.Normal().expand([LEVELS]))
        if shared == "cutpoints":
            extra = jnp.sort(numpyro.sample("ends", own[shared].expand([2])))
        elif shared:
            extra = numpyro.sample(shared, own[shared])
        numpyro.sample("y", response(coef, numpyro.deterministic("u", effects), extra), obs=y)

    extra = jnp.array([-0.7, 0.7]) if name == "ordinal" else 8.0
    truth = response(jnp.full(design.shape[1], 0.3), rng.normal(0, 0.7, LEVELS), extra)
    y = np.asarray(truth.sample(jax.random.key(0)))
    chain = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=500, num_samples=12_000, progress_bar=False
    )
    chain.run(jax.random.key(1), y)
    common = bj.Independent(dist.Normal(0.0, 1.0), **({shared: own[shared]} if shared else {}))
    prior, trials = bj.Multilevel(common, dist.HalfNormal(1.0)), 6 if name == "binomial" else None
    post = bj.fit(design, y, prior, family, method, trials=trials, varying=VARYING)
    assert post.ok
    for ours, site in ((post.coef, "coef"), (post.sd, "sd"), (post.effects(), "u")):
        draws = np.asarray(chain.get_samples()[site])
        assert_allclose((ours.mean.ravel() - draws.mean(0)) / draws.std(0), 0, atol=0.12)
        assert_allclose(ours.sd.ravel(), draws.std(0), rtol=0.12)


@pytest.mark.slow
def test_a_bounded_coefficient_is_the_free_one_cut_off(optimised):
    def fit(slope, **options):
        common = bj.Independent([dist.Normal(0.0, 5.0), slope], dist.HalfNormal(2.0))
        return bj.fit(X, Y[0] - 0.25 * X[:, 1], common, varying=VARYING, **options)

    free = fit(dist.Normal(0.0, 1.0), method=bj.MCMC(num_draws=4000)).draws.coef.reshape(-1, 2)
    post, kept = fit(dist.TruncatedNormal(0.0, 1.0, high=0.05)), free[free[:, 1] < 0.05]
    assert post.ok and post.draws.coef[..., 1].max() <= 0.05 and len(kept) > 2000
    assert_allclose((post.coef.mean - kept.mean(0)) / kept.std(0), 0, atol=0.1)
    assert_allclose(post.coef.sd, kept.std(0), rtol=0.1)


def test_it_runs_inside_jit_and_retry_finishes(post, optimised):
    def fit(y, index, key):
        varying = [bj.Varying(ONES, index, LEVELS)]
        return bj.fit(X, y + OFFSET[None], PRIOR, key=key, varying=varying, **EXTRAS)

    index = np.stack([INDEX, np.minimum(INDEX + 1, LEVELS)])
    found = jax.jit(fit)(Y[[0, 0]], index, 0)
    found = quietly(found.retry, X, Y[0] + OFFSET, varying=[bj.Varying(ONES, index)], **EXTRAS)
    assert_array_equal(found.status, [0, bj.Status.INVALID_DATA])
    assert_allclose(found.sd.mean[0], post.sd.mean[0], atol=0.1 * post.sd.sd[0, 0])
    assert_allclose(found.effects().mean[0], post.effects().mean[0], atol=0.05)
    with pytest.raises(ValueError, match="give the number of levels"):
        jax.jit(lambda index: bj.fit(X, Y, key=0, varying=[bj.Varying(ONES, index)]))(INDEX)


def test_nodes_too_coarse_for_the_levels_are_flagged(monkeypatch, optimised):
    from bayesjax.model.multilevel import target

    monkeypatch.setitem(target.AXIS_NODES, 1, (1, 11, 21))
    target.level_rule.cache_clear()
    index, rng = np.repeat(np.arange(301), 2), np.random.default_rng(1)
    y, ones = rng.random(602) < special.expit(rng.normal(0, 2, 301)[index]), np.ones((602, 1))
    try:
        post = flagged(
            bj.fit, ones, y, None, "bernoulli", FIRST_STAGE, varying=[bj.Varying(ones, index)]
        )
    finally:
        target.level_rule.cache_clear()
    assert post.status == bj.Status.POOR_APPROXIMATION


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"varying": [bj.Varying(ONES[:, 0], INDEX)]}, "Z of shape"),
        ({"varying": [bj.Varying(ONES, INDEX / 2)]}, "whole numbers"),
        ({"varying": [bj.Varying(ONES, INDEX, 5)]}, "5 levels, but its index reaches 11"),
        ({"varying": [(ONES, INDEX)]}, "must be a list such as"),
        ({"varying": [bj.Varying(np.ones((60, 13)), INDEX)]}, "the limit is 12"),
        ({"varying": [bj.Varying(ONES, INDEX, 600)] * 2}, "together at most 512"),
        ({"varying": [bj.Varying(ONES, INDEX * 10**11)]}, "number the levels from 0"),
        ({"prior": bj.Pooled()}, "Pooled is no prior for a model with varying"),
        ({"prior": bj.Jeffreys()}, "Jeffreys is no prior"),
        ({"prior": bj.Horseshoe()}, "Horseshoe is no prior"),
        ({"prior": bj.Independent(None, sd=dist.HalfNormal(1.0))}, r"bj\.Multilevel"),
        ({"prior": bj.Multilevel(sd={"h": dist.HalfNormal(1.0)})}, "names 'h'"),
        ({"prior": bj.Multilevel(), "varying": None}, "this model has none"),
        ({"method": bj.Exact()}, "no exact route"),
    ],
)
def test_a_mistake_is_refused_before_any_work(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bj.fit(X, Y, **{"varying": VARYING} | call)


def test_a_correlation_stays_within_its_bounds():
    post = quietly(bj.fit, X, Y[0], method=FIRST_STAGE, varying=[bj.Varying(X, INDEX)])
    low, high = post.cor.quantile([1e-9, 1 - 1e-9])
    assert (low >= -1).all() and (high <= 1).all()
    assert_array_equal([post.cor.cdf(-1), post.cor.sf(1)], 0)
