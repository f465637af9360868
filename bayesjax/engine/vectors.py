"""A vector of `LANES` float64 values for Numba kernels, with `+`, `-`, `*` and `/`.

Numba vectorises only across a loop's iterations, which suits neither short rows nor sums that must
stay in registers. These vectors are LLVM's own, so the code suits any processor. An array is
addressed as flat and contiguous, with no check of its bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its first argument is Numba's to give
LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4
_WORD = ir.IntType(32)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)


class _Vector(types.Type):
    pass


vector = _Vector("bayesjax.vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _repeated(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _WORD(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_WORD, LANES)(None))


def _builtin(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def repeat(typing: Any, value: Any) -> Any:
    return vector(types.float64), lambda context, builder, _, given: _repeated(builder, given[0])


@intrinsic
def peek(typing: Any, array: Any, at: Any) -> Any:
    """One element."""
    return array.dtype(array, types.intp), lambda *call: call[1].load(_address(*call))


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """From a float64 array."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        at = builder.bitcast(_address(context, builder, *call), _DOUBLES.as_pointer())
        return builder.load(at, align=8)

    return vector(array, types.intp), generate


@intrinsic
def load_first(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """At most `count` values of either precision, and then zeros. It reads no further."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        kind = ir.VectorType(context.get_data_type(array.dtype), LANES)
        lanes = ir.VectorType(given[2].type, LANES)(list(range(LANES)))
        mask = builder.icmp_signed("<", lanes, _repeated(builder, given[2]))
        at = builder.bitcast(_address(context, builder, signature, given), kind.as_pointer())
        name = f"llvm.masked.load.v{LANES}f{array.dtype.bitwidth}.p0"
        found = _builtin(builder, name, kind, at, _WORD(1), mask, kind(None))
        return found if kind == _DOUBLES else builder.fpext(found, _DOUBLES)

    return vector(array, types.intp, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """To a float64 array."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        at = builder.bitcast(_address(context, builder, signature, given), _DOUBLES.as_pointer())
        builder.store(given[2], at, align=8)

    return types.void(array, types.intp, vector), generate


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start fetching an element into the cache. Any position is safe."""

    def generate(context: Any, builder: Any, *call: Any) -> None:
        at = builder.bitcast(_address(context, builder, *call), ir.IntType(8).as_pointer())
        _builtin(builder, "llvm.prefetch.p0", ir.VoidType(), at, _WORD(0), _WORD(2), _WORD(1))

    return types.void(array, types.intp), generate


@intrinsic
def root(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return _builtin(builder, f"llvm.sqrt.v{LANES}f64", _DOUBLES, given[0])

    return vector(vector), generate


@intrinsic
def add_lanes(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(0)
        return _builtin(builder, name, zero.type, zero, given[0])

    return types.float64(vector), generate


@intrinsic
def unless_zero(typing: Any, test: Any, value: Any) -> Any:
    """`value`, with 0 wherever `test` is 0."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        zero = _DOUBLES(None)
        return builder.select(builder.fcmp_ordered("==", given[0], zero), zero, given[1])

    return vector(vector, vector), generate


def _define(operators: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
            return getattr(builder, instruction)(*given, flags=("contract",))

        return vector(vector, vector), generate

    for each in operators:
        overload(each)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")
