"""Every spelling of a key means the same seeds."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bayesjax.engine.keys import seeds


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg", "unsafe_rbg"])
@pytest.mark.parametrize("batch", [(), (2,), (3,), (4,), (3, 4)])
def test_a_raw_key_is_its_typed_key(impl, batch):
    one = jax.random.key(7, impl=impl)
    for typed in (one, jax.random.split(one, batch)):
        expected, raw = seeds(typed, batch).words, jax.random.key_data(typed)
        assert len(np.unique(expected.reshape(-1, 2), axis=0)) == np.prod(batch)
        assert_array_equal(seeds(raw, batch).words, expected)
    assert_array_equal(jax.jit(lambda key: seeds(key, batch).words)(raw), expected)


def test_whole_numbers_are_one_seed_for_each_problem():
    each = np.arange(12).reshape(3, 4)
    assert_array_equal(seeds(each.astype(np.uint32), (3, 4)).words, seeds(each, (3, 4)).words)
    with pytest.raises(ValueError, match="one for each problem"):
        seeds(each, (3,))
