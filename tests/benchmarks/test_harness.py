"""The benchmarks' own checks notice what they are there to notice."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from benchmarks import array_peers, problems
from benchmarks.machine import with_peak_memory
from benchmarks.options import Options
from benchmarks.score import bulk_ess, least_ess
from benchmarks.timing import Entrant, disagreement, race
from tests.support import dense


@pytest.mark.slow
def test_the_command_writes_ratios_versions_and_hardware(tmp_path):
    out = tmp_path / "out.json"
    options = ["--problems", "20", "--repeats", "1", "--peers", "numpy", "--out", out]
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-m", "benchmarks", "many", *options], cwd=root, check=True)
    report = json.loads(out.read_text())
    assert report["versions"]["numpy"] == np.__version__
    assert report["hardware"]["cores"] >= 1
    ours, *peers = report["workloads"]["many"]
    assert len(peers) == 2
    assert_allclose(peers[0]["speedup"], peers[0]["seconds"] / ours["seconds"])


@pytest.mark.parametrize("name", ["normal_equations", "batched_qr", "scipy_qr", "one_qr"])
def test_a_peer_gives_the_posterior_means_and_sds(name):
    X, y = problems.linear(2, n=20, k=3)
    expected = dense.jeffreys(X[0], y[0], np.ones(20)).linear(np.eye(3))
    mean, sd = getattr(array_peers, name)(X[0] if name == "one_qr" else X, y)
    assert_allclose([mean[0], sd[0]], [expected.mean(), expected.std()])


@pytest.mark.parametrize("wrong", [1.001, np.nan])
def test_a_wrong_answer_stops_the_race(wrong):
    ones = np.ones((3, 2))
    assert disagreement((ones, ones), (ones, ones)) == 0
    ours, peer = (
        Entrant("ours", lambda: (wrong * ones, ones)),
        Entrant("peer", lambda: (ones, ones)),
    )
    with pytest.raises(RuntimeError, match="peer differs"):
        race(ours, [peer], 3, Options())


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_peak_memory_counts_what_a_call_has_already_freed():
    np.ones(30_000_000).sum()  # an earlier and higher peak must not count
    assert 70 < with_peak_memory(lambda: np.ones(10_000_000).sum())[1] < 120


@pytest.mark.parametrize("correlation", [-0.3, 0.0, 0.7])
def test_ess_of_an_autoregression(correlation):
    noise = np.random.default_rng(0).normal(size=(4, 5000, 20))
    draws = signal.lfilter([1], [1, -correlation], noise, axis=1)
    expected = 20_000 * (1 - correlation) / (1 + correlation)
    assert_allclose(bulk_ess(draws).mean(), expected, rtol=0.06)


def test_the_score_sees_through_a_chain_that_only_flips_sign():
    draws = np.random.default_rng(0).normal(size=(4, 1, 1)) * (-1) ** np.arange(1000)[:, None]
    assert least_ess(draws) < 10
