"""R-hat and effective sample sizes against ArviZ, by both of the ways they are computed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import bayesjax as bj
from bayesjax.numerics.blocks import Values
from bayesjax.results.convergence import chain_status, measure

pytestmark = pytest.mark.usefixtures("reducer")


def autoregression(correlation, seed=0):
    """Four chains of 500 draws."""
    noise = np.random.default_rng(seed).normal(size=(4, 500))
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def diagnose(chains, divergences=0):
    rhat, bulk, tail = measure(chains[..., None], ())
    return Values(rhat=rhat, ess_bulk=bulk, ess_tail=tail, divergences=np.int32(divergences))


NORMAL = autoregression(0)
CHAINS = {
    "independent": NORMAL,
    "sticky": autoregression(0.95),
    "antithetic": autoregression(-0.8),
    "heavy tails": NORMAL / autoregression(0, seed=1),
    "rejections": np.repeat(NORMAL[:, :125], 4, axis=1),
    "few values": np.round(NORMAL),
    "one chain apart": NORMAL + np.array([[0], [0], [0], [1]]),
    "one chain wider": NORMAL * np.array([[1], [1], [1], [3]]),
    "drifting": NORMAL + np.linspace(0, 2, 500),
    "far from zero": 1e9 + NORMAL,
}


@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
@pytest.mark.parametrize("name", CHAINS)
def test_agrees_with_arviz(name):
    arviz = pytest.importorskip("arviz")
    chains, found = CHAINS[name], diagnose(CHAINS[name])
    assert_allclose(found.rhat, arviz.rhat(chains), rtol=1e-6)
    assert_allclose(found.ess_bulk, arviz.ess(chains, method="bulk"), rtol=1e-6)
    assert_allclose(found.ess_tail, arviz.ess(chains, method="tail", prob=(0.05, 0.95)), rtol=1e-6)


@pytest.mark.parametrize(
    "chains",
    [np.ones((4, 500)), np.arange(4.0)[:, None] * np.ones(500), NORMAL * [[0], [1], [1], [1]]],
    ids=["all at one point", "each at its own", "one of four"],
)
def test_a_chain_that_never_moves_is_flagged(chains):
    found = diagnose(chains)
    assert chain_status(found) == bj.Status.NOT_CONVERGED
    if chains.std(axis=1).max() == 0:
        assert not found.ess_bulk > 20


def test_each_check_has_its_status():
    assert chain_status(diagnose(NORMAL)) == bj.Status.OK
    assert chain_status(diagnose(NORMAL, divergences=1)) == bj.Status.DIVERGED
    assert chain_status(diagnose(CHAINS["one chain wider"])) == bj.Status.NOT_CONVERGED
    alike = np.tile(autoregression(0.9)[0, :250], (4, 2))  # every half agrees, but mixes slowly
    assert chain_status(diagnose(alike)) == bj.Status.LOW_ESS
