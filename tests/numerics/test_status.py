"""Status codes are stable, documented and ordered."""

import re
from pathlib import Path

import jax
import numpy as np
from numpy.testing import assert_array_equal

import bayesjax as bj
from tests.support.data import K, flagged, regressions

PAGE = Path(__file__).parents[2] / "docs" / "status.md"


def test_the_docs_list_every_code_by_its_name():
    listed = re.findall(r"^\| (\d+) \| `(\w+)` \|", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    assert [("0", "ok"), *listed] == [(str(int(code)), code.label) for code in bj.Status]


def test_the_lowest_code_wins():
    X, y, w = regressions()
    X[..., 2] = 0  # no problem is identified
    y[0, 0], w[0, 1:] = np.inf, 0  # and too few rows
    w[1] = 0
    w[2, K - 1 :] = 0  # and a perfect fit
    y[3] = X[3].sum(axis=1)
    labels = [bj.Status(code).label for code in flagged(bj.fit, X, y, weights=w).status]
    assert labels == ["invalid_data", "no_data", "too_few_rows", "perfect_fit"]


def test_a_traced_prior_cannot_raise_so_it_flags_its_problem():
    X, y, _ = regressions()
    post = jax.jit(lambda df: bj.fit(X, y, bj.Conjugate(0, 1, df, 1)))(np.array([1.0, -1, 1, 1]))
    assert_array_equal(post.status, [0, bj.Status.INVALID_PRIOR, 0, 0])
    assert np.isnan(post.coef.mean[1]).all()
