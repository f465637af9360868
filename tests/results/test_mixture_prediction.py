"""A sampled posterior's predictions are SciPy's distributions averaged over its draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.calibration import simulate
from benchmarks.families import log_density

pytestmark = pytest.mark.usefixtures("optimised")


@pytest.mark.parametrize("family", ["binomial", "negative_binomial"])
@pytest.mark.slow("negative_binomial")
def test_counts(family):
    data = simulate(family, 3)
    post = data.fit("mcmc")
    trials = data.trials if family == "binomial" else None
    new = post.predict(data.X, offset=data.offset, trials=trials)
    dispersion = data.extra if post.dispersion is None else post.draws.dispersion.reshape(3, -1)
    each = data.responses(post.draws.coef.reshape(3, -1, 3), dispersion)

    assert post.sigma is None
    assert_allclose(new.mean, each.mean().mean(axis=1))
    assert_allclose(new.aleatoric_var, each.var().mean(axis=1))
    assert_allclose(new.epistemic_var, each.mean().var(axis=1))
    density = np.exp(log_density(each, data.y[:, None])).mean(axis=1)
    assert_allclose(new.log_prob(data.y), np.log(density), atol=1e-9)
    assert (new.log_prob(data.y + 0.5) == -np.inf).all()

    slack = 4 * np.sqrt(0.05 * 0.95 / 512)  # intervals use 512 of the draws
    for end, level in zip(new.interval(0.9), (0.05, 0.95), strict=True):
        assert (each.cdf(end[:, None]).mean(axis=1) >= level - slack).all()
        assert (each.cdf(end[:, None] - 1).mean(axis=1) < level + slack).all()
    with pytest.raises(ValueError, match="offset"):
        post.predict(data.X, trials=trials)
