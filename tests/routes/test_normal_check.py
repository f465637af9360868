"""The check that Laplace, SVI and SVGD share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesjax.engine.keys import seeds, threefry
from bayesjax.model.target import Affine, Target
from bayesjax.numerics.pytree import struct
from bayesjax.routes import normal_check


@struct
class Standard(Target):
    def log_density(self, z):
        return -z @ z / 2


@jax.jit
def judge(shift, scale):
    target = Standard(Affine.identity(4, jnp.float32), jnp.zeros(()))
    guide = Affine(jnp.zeros(4).at[0].set(shift), jnp.diag(jnp.ones(4).at[1].set(scale)))
    truth = normal_check.reference(target, guide, seeds(0, ()))[0]
    moments = guide.base, jnp.diagonal(guide.basis)
    poor = normal_check.is_poor(normal_check.accuracy(truth, *moments), target.leniency())
    return truth, poor | normal_check.poor_ends(truth, *moments, target)


@pytest.mark.parametrize(
    ("shift", "scale", "poor"),
    [(0, 1, False), (0.05, 0.95, False), (0, 0.74, True), (0, 0.87, True), (0.3, 1, True)],
)
def test_the_true_moments_are_recovered_and_a_poor_guide_is_caught(shift, scale, poor):
    truth, verdict = judge(float(shift), float(scale))
    error = 2 / np.sqrt(truth.effective_draws)
    assert_allclose(truth.mean, 0, atol=error)
    assert_allclose(truth.sd, 1, atol=error)
    assert verdict == poor


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_is_arvizs(shape, x64):
    arviz = pytest.importorskip("arviz", minversion="0.23")
    if not hasattr(arviz, "psislw"):
        pytest.skip("this ArviZ has no psislw")
    log_ratios = shape * np.random.default_rng(0).exponential(size=512)
    assert_allclose(normal_check.pareto_k(jnp.array(log_ratios)), arviz.psislw(log_ratios)[1], 1e-6)


def test_the_written_out_cipher_is_jaxs():
    from jax.extend.random import threefry_2x32

    key, counter = np.random.default_rng(0).integers(0, 2**32, (2, 2), np.uint32)
    ours = threefry((key[:1], key[1:]), (counter[:1], counter[1:]))
    assert np.concatenate(ours).tolist() == threefry_2x32(key, counter).tolist()
