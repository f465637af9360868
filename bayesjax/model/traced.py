"""Reading and mending the program that JAX traces from a user's code."""

import hashlib
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun

from bayesjax.engine import devices
from bayesjax.numerics.arrays import is_traced

# The primitives that a CPU hands to LAPACK. Each takes a batch of matrices as its first operand.
LAPACK = frozenset(
    "cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd "  # noqa: SIM905
    "triangular_solve tridiagonal tridiagonal_solve".split()
)


def _contents(node: Any) -> Iterator[Any]:
    """Every equation and constant, through loops and calls."""
    if isinstance(node, ClosedJaxpr | Jaxpr):
        yield from getattr(node, "consts", ())
        jaxpr = getattr(node, "jaxpr", node)
        atoms = [*jaxpr.outvars, *(atom for eqn in jaxpr.eqns for atom in eqn.invars)]
        yield from (atom.val for atom in atoms if isinstance(atom, Literal))
        for eqn in jaxpr.eqns:
            yield eqn
            yield from _contents(tuple(eqn.params.values()))
    elif isinstance(node, tuple):
        for part in node:
            yield from _contents(part)


def fingerprint(program: ClosedJaxpr) -> object:
    """Equal for two programs only if they do the same arithmetic on the same constants."""
    digest = hashlib.sha256(str(program).encode())
    for item in _contents(program):
        if isinstance(item, JaxprEqn):
            continue
        if is_traced(item):
            return object()
        if isinstance(item, jax.Array) and jax.dtypes.issubdtype(item.dtype, jax.dtypes.prng_key):
            item = jax.random.key_data(item)
        digest.update(np.asarray(item).tobytes())
    return digest.hexdigest()


def has_equation(node: Any, is_wanted: Callable[[JaxprEqn], bool]) -> bool:
    return any(isinstance(each, JaxprEqn) and is_wanted(each) for each in _contents(node))


def rewritten(
    node: Any, is_wanted: Callable[[JaxprEqn], bool], change: Callable[[JaxprEqn], JaxprEqn]
) -> Any:
    """A program with `change` of each wanted equation in its place, through loops and calls."""
    if not has_equation(node, is_wanted):
        return node
    inner = partial(rewritten, is_wanted=is_wanted, change=change)
    if isinstance(node, tuple):
        parts = map(inner, node)
        return type(node)(*parts) if hasattr(node, "_fields") else tuple(parts)
    if hasattr(node, "jaxpr") and node.jaxpr is not node:
        return node.replace(jaxpr=inner(node.jaxpr))

    def mend(eqn: JaxprEqn) -> JaxprEqn:
        if is_wanted(eqn):
            return change(eqn)
        return eqn.replace(params={name: inner(value) for name, value in eqn.params.items()})

    return node.replace(eqns=list(map(mend, node.eqns)))


def equation_for(fn: Callable[..., Any], eqn: JaxprEqn) -> JaxprEqn:
    """A call of `fn`, with the inputs and outputs of `eqn`."""
    (new,) = jax.make_jaxpr(jax.jit(fn))(*(atom.aval for atom in eqn.invars)).eqns
    return new.replace(invars=eqn.invars, outvars=eqn.outvars)


def _is_lapack(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in LAPACK


def calls_lapack(node: Any) -> bool:
    return has_equation(node, _is_lapack)


def _looped(eqn: JaxprEqn) -> JaxprEqn:
    """A LAPACK call as a loop over its matrices, which stays one under `vmap`."""
    whole = partial(eqn.primitive.bind, **eqn.params)
    batch = eqn.invars[0].aval.shape[: -1 if eqn.primitive.name == "tridiagonal_solve" else -2]  # type: ignore[attr-defined]

    @jax.custom_jvp
    def call(*operands: Any) -> Any:
        one = sequential_vmap(whole)
        if not batch:
            return one(*operands)
        flat = [a.reshape(math.prod(batch), *a.shape[len(batch) :]) for a in operands]
        found = jax.lax.map(lambda each: one(*each), flat)
        return jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), found)

    call.defjvp(lambda primals, tangents: jax.jvp(whole, primals, tangents))
    return equation_for(call, eqn)


@cache
def one_matrix_at_a_time(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, with no batched LAPACK call left in it, even under `vmap`.

    On a CPU, jaxlib splits such a call over its threads and waits for them, so as many calls at
    once as there are cores wait for ever. Derivatives add calls of their own, so `fn` must be the
    outermost function of one problem.
    """

    def call(*args: Any) -> Any:
        if devices.on_accelerator():
            return fn(*args)
        program, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        found = jaxpr_as_fun(rewritten(program, _is_lapack, _looped))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), found)

    return call
