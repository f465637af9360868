"""A user's family, prior or route gives the answer of what it now reads, and compiles once."""

import os
import threading
from functools import partial
from types import ModuleType, SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesjax as bj
from bayesjax.engine.user_code import user_code_hash
from bayesjax.families.poisson import Poisson

rng = np.random.default_rng(0)
X = rng.normal(size=(2, 30, 2))
Y = rng.poisson(2.0, (2, 30))

WIDTH = 1.0
TABLE = {"width": 1.0}
ARRAY = np.ones(3)
FRAME = pd.DataFrame({"width": [1.0]})
SPACE = SimpleNamespace(width=1.0, lock=threading.Lock())
CONFIG = ModuleType("config")
CONFIG.width = 1.0


def helper(scale=1):
    return scale * WIDTH


JITTED, MAPPED, BOUND = jax.jit(helper), jax.vmap(helper), partial(helper, 2)


class Holder:
    width = 1.0


def set_width(patch):
    patch.setitem(globals(), "WIDTH", 2.0)


WAYS = {
    "a global": (lambda: WIDTH, set_width),
    "a helper's": (lambda: helper(), set_width),
    "a jitted helper's": (lambda: JITTED(), set_width),
    "a mapped helper's": (lambda: MAPPED(jnp.ones(1)), set_width),
    "a partial's": (lambda: BOUND(), set_width),
    "a comprehension's": (lambda: [WIDTH for _ in range(2)], set_width),
    "a dict": (lambda: TABLE["width"], lambda patch: patch.setitem(TABLE, "width", 2.0)),
    "an array": (lambda: ARRAY[0], lambda _: np.add(ARRAY, 1, out=ARRAY)),
    "a frame": (lambda: FRAME.width[0], lambda _: FRAME.update(FRAME + 1)),
    "an object": (lambda: SPACE.width, lambda patch: patch.setattr(SPACE, "width", 2.0)),
    "a module": (lambda: CONFIG.width, lambda patch: patch.setattr(CONFIG, "width", 2.0)),
    "a class": (lambda: Holder().width, lambda patch: patch.setattr(Holder, "width", 2.0)),
    "a variable": (lambda: os.getenv("WIDTH"), lambda patch: patch.setenv("WIDTH", "2")),
}


@pytest.mark.parametrize("way", WAYS)
def test_whatever_the_code_reads_is_in_its_hash(way, monkeypatch):
    read, change = WAYS[way]

    class Reading(bj.Prior, listed=False):
        def density(self, scales):
            return scales.normal(read())

    holders = Reading(), bj.Custom(read), bj.SVI(optimizer=optax.adam(lambda step: read()))
    structures = list(map(jax.tree.structure, holders))
    before = list(map(user_code_hash, structures))
    monkeypatch.setitem(globals(), "X", X + 1)
    assert list(map(user_code_hash, structures)) == before
    change(monkeypatch)
    assert not set(map(user_code_hash, structures)) & set(before)


def test_the_package_s_own_classes_need_no_hash():
    ours = bj.Weak(), bj.Auto(), bj.StudentT(4), bj.SVI(optimizer=optax.adam(0.1))
    assert user_code_hash(jax.tree.structure(ours)) is None


@pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])
def test_a_prior_sees_a_changed_global(xp, monkeypatch, compilations):
    class Ridge(bj.Prior, listed=False):
        is_normal = True

        def density(self, scales):
            return scales.normal(WIDTH)

    def means(prior):
        return bj.fit(xp.asarray(X), xp.asarray(Y), prior).coef.mean

    earlier = bj.fit(xp.asarray(X), xp.asarray(Y), Ridge()).coef
    assert np.all(earlier.quantile(0.9) > earlier.mean)
    first, count = means(Ridge()), len(compilations)
    assert_allclose(means(Ridge()), first)
    assert len(compilations) == count
    monkeypatch.setitem(globals(), "WIDTH", 1e-3)
    assert np.abs(means(Ridge())).max() < 1e-3 < np.abs(first).min()
    with pytest.raises(ValueError, match="Ridge no longer gives the prior"):
        earlier.quantile(0.9)


def test_a_family_and_a_route_see_a_changed_closure():
    shift, scale = 0.0, 1.0

    class Shifted(Poisson, listed=False):
        def log_prob(self, y, at):
            return super().log_prob(y, at | {"eta": at.eta + shift})

    class Scaled(bj.Route, listed=False):
        def normal(self, target, key):
            return jnp.zeros(target.size), scale * jnp.eye(target.size)

    fit = partial(bj.fit, np.ones((30, 1)), Y, bj.Independent(None), family=Shifted())
    first = fit(method=Scaled()).coef
    shift, scale = 1.0, 1.02
    second = fit(method=Scaled()).coef
    assert_allclose(second.mean, first.mean - 1, atol=1e-6)
    assert_allclose(second.sd, first.sd * 1.02, rtol=1e-6)
