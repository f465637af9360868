"""Matrices as lists of arrays, against NumPy, on each side of the size that changes the method."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesjax.numerics import stacks


@pytest.mark.parametrize("size", [1, stacks.FEW, stacks.FEW + 1])
def test_an_inverse_root_of_a_product(size, x64):
    def root(B):
        B = stacks.entries(B)
        A = stacks.plus(stacks.product(B, stacks.transposed(B)), stacks.squared(B, 1))
        return stacks.stacked(stacks.inverse_root(A))

    B = np.random.default_rng(0).normal(size=(7, size, size))
    found = np.moveaxis(jax.jit(root)(np.moveaxis(B, 0, 2)), 2, 0)
    assert_allclose(
        found, np.linalg.inv(np.linalg.cholesky(2 * B @ B.mT + np.eye(size)).mT), atol=1e-12
    )
