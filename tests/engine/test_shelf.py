"""Arrays that only some problems have stay with those problems."""

import numpy as np
from numpy.testing import assert_array_equal

from bayesjax.engine.axes import put, take
from bayesjax.engine.ragged import assemble
from bayesjax.engine.shelf import Shelf


def test_any_sequence_of_joins_and_patches_equals_that_of_a_dense_array():
    random = np.random.default_rng(0)
    shelf, dense = Shelf(np.full(12, -1, np.int32)), np.zeros((12, 2))
    for _ in range(30):
        where, items = random.permutation(12)[:3], random.uniform(1, 2, (3, 2))
        bare = random.random() < 0.4
        new = Shelf(np.full(3, -1, np.int32)) if bare else Shelf.of(items)
        shelf, dense[where] = put(shelf, (12,), where, new), 0 if bare else items
        order, places = random.permutation(12), random.permutation(12)
        parts = (
            (places[half], take(shelf, (12,), order[half])) for half in np.split(np.arange(12), 2)
        )
        shelf, dense[places] = assemble(12, parts), dense[order]
        held = shelf.slot >= 0
        assert_array_equal(held, dense.any(1))
        if held.any():
            assert_array_equal(shelf.items()[held], dense[held])
            assert len(shelf.stock) == held.sum()
