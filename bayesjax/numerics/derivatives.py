"""Marking results that have no derivative, so that JAX never reports a wrong one.

`stop_gradient` alone would report 0. Here the tangent passes through a linear primitive that raises
or gives NaN. So it costs nothing, and does no harm, unless that derivative is asked for.
"""

from functools import partial
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from bayesjax.numerics.arrays import Array, is_traced

T = TypeVar("T")


class NoDerivativeError(TypeError):
    """A derivative was asked of a result that has none."""


def _refuse(message: str) -> NoReturn:
    raise NoDerivativeError(message)


def _evaluate(tangent: Array, *, message: str | None) -> Array:
    return _refuse(message) if message else jnp.where(tangent == 0, tangent, jnp.nan)


def _transpose(cotangent: Any, _: Any, *, message: str | None) -> list[Any]:
    if type(cotangent) is ad.Zero:
        return [None]
    return [_refuse(message) if message else undefined(cotangent)]


_undefined = Primitive("no_derivative")
_undefined.def_impl(_evaluate)
_undefined.def_abstract_eval(lambda tangent, message: tangent)
ad.deflinear2(_undefined, _transpose)
batching.defvectorized(_undefined)
mlir.register_lowering(_undefined, mlir.lower_fun(_evaluate, multiple_results=False))


def undefined(tangent: Array, message: str | None = None) -> Array:
    """For a derivative's rule: NaN wherever `tangent` is not 0, or with a `message` an error."""
    return _undefined.bind(tangent, message=message)


def _is_real(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _tied(message: str | None, values: list[Array], sources: list[Array], where: Array) -> list:
    return values


@_tied.defjvp
def _tied_jvp(message: str | None, primals: tuple, tangents: tuple) -> tuple[list, list]:
    moved = jnp.where(primals[2], sum(jnp.sum(each) for each in tangents[1]), 0)

    changes = [a + undefined(jnp.full(a.shape, moved, a.dtype), message) for a in tangents[0]]
    return _tied(message, *primals), changes


def _tie(message: str | None, result: T, inputs: Any, where: Array) -> T:
    leaves, tree = jax.tree.flatten(result)
    sources = [leaf for leaf in jax.tree.leaves(inputs) if is_traced(leaf) and _is_real(leaf)]
    if not sources:
        return result
    tied = iter(_tied(message, list(filter(_is_real, leaves)), sources, where))
    return jax.tree.unflatten(tree, [next(tied) if _is_real(a) else a for a in leaves])


def held_fixed(tree: T) -> T:
    """`stop_gradient` of the traced leaves. The rest stay as they are, in NumPy too."""
    return jax.tree.map(lambda a: jax.lax.stop_gradient(a) if is_traced(a) else a, tree)


def refusing_derivatives(result: T, inputs: Any, message: str) -> T:
    """`result`, whose derivative by any of `inputs` raises `NoDerivativeError`."""
    return _tie(message, result, inputs, True)


def nan_derivatives(result: T, inputs: Any, where: Array = True) -> T:
    """`result`, whose derivative by `inputs` is NaN if the scalar `where` holds.

    This is for one problem, or one part of a result, where raising would stop the rest too.
    """
    return _tie(None, result, inputs, where)
