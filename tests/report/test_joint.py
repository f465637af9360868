"""Errors that only the joint distribution shows."""

import numpy as np
import pytest
from scipy import stats

from bayesjax.numerics.blocks import Block
from bayesjax.report.accuracy import Reference
from bayesjax.report.findings import MEAN_ERROR, SD_ERROR, Subject
from bayesjax.report.joint import joint_errors
from bayesjax.report.references import given_reference

TIGHT = 0.95 + 0.05 * np.eye(2)


def test_right_marginals_are_not_enough():
    rng, layout = np.random.default_rng(0), (Block("x", (2,)),)
    subject = Subject.of_arrays(layout, ["a", "b"], (), np.zeros(1, int))

    def posterior(covariance, mean=(0, 0)):
        return given_reference(rng.multivariate_normal(mean, covariance, 20_000), subject)

    reference = Reference(posterior(TIGHT), True, 0)
    entrants = posterior(TIGHT), posterior(np.eye(2)), posterior(TIGHT, (0.06, -0.06))
    scores = list(map(reference.score, entrants))
    assert all(each.marginally_within(MEAN_ERROR, SD_ERROR) for each in scores)
    assert [each.within(MEAN_ERROR, SD_ERROR)[0] for each in scores] == [True, False, False]


@pytest.mark.parametrize(("size", "count", "df"), [(2, 4000, 2), (8, 128, 5), (60, 4000, 1e6)])
def test_perfect_draws_pass_whatever_their_number_and_tails(size, count, df):
    law = stats.multivariate_t(np.zeros(size), df=df, seed=0)
    errors = [joint_errors(law.rvs(count), law.rvs(4000)) for _ in range(20)]
    assert np.sum(np.any(np.greater(errors, [MEAN_ERROR, SD_ERROR]), axis=1)) <= 1
