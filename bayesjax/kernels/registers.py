"""A small Gram matrix summed wholly in vector registers, as LLVM code made for its width.

Numba vectorises only across a loop's iterations, which here would need the rows transposed first.
The vectors are LLVM's own, so the code suits any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 4
SUMS = 12  # vectors summed in one pass over the rows, which leaves 4 of 16 registers to work in
_INT = ir.IntType(32)
_FUSE = ("contract",)


def _vector(builder: Any, pointer: Any, start: int, count: int = LANES) -> Any:
    """`count` consecutive values, and then zeros."""
    kind = ir.VectorType(ir.DoubleType(), count)
    at = builder.bitcast(builder.gep(pointer, [_INT(start)]), kind.as_pointer())
    lanes = ir.VectorType(_INT, LANES)([min(lane, count) for lane in range(LANES)])
    return builder.shuffle_vector(builder.load(at, align=8), kind(None), lanes)


def _spread(builder: Any, pointer: Any, index: int) -> Any:
    # Atomic only so that LLVM reads the value from memory, and not slowly out of a vector.
    value = builder.load_atomic(builder.gep(pointer, [_INT(index)]), "unordered", 8)
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


def _prefetch(builder: Any, pointer: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])


@intrinsic
def shifted_gram(
    typing: Any, X: Any, y: Any, shift: Any, gram: Any, slot: Any, columns: Any
) -> Any:
    """Set `gram[i, j, slot]`, for j <= i, from one problem's rows [X y] less a shift.

    The arrays are contiguous. `shift` holds each column's shift `LANES` times, and then once each.
    `columns` is a tuple with an entry for each column of X, which makes their number a constant.
    """
    k = len(columns)
    pairs = [(i, start) for start in range(0, k, LANES) for i in range(start, k + 1)] + [(k, k)]
    passes = np.array_split(pairs, -(-len(pairs) // SUMS))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        X, y, shift, gram = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(4)
        )
        n, slots = builder.extract_value(y.shape, 0), builder.extract_value(gram.shape, 2)

        def one(row: Any, i: int) -> Any:
            value = _spread(builder, *((row[1], 0) if i == k else (row[0], i)))
            return builder.fsub(value, _vector(builder, shift.data, LANES * i))

        def several(row: Any, start: int) -> Any:
            places = (row[0], start), (shift.data, LANES * (k + 1) + start)
            return builder.fsub(*(_vector(builder, *at, min(LANES, k - start)) for at in places))

        for number, some in enumerate(passes):
            zero = ir.VectorType(ir.DoubleType(), LANES)(None)
            sums = {(i, j): cgutils.alloca_once_value(builder, zero) for i, j in some.tolist()}
            with cgutils.for_range(builder, n) as loop:
                start = builder.mul(loop.index, n.type(k))
                row = builder.gep(X.data, [start]), builder.gep(y.data, [loop.index])
                # Each pass fetches its share of the next problem, so that memory is never idle.
                ahead = builder.add(start, builder.mul(n, n.type(k * (len(passes) + number))))
                _prefetch(builder, builder.gep(X.data, [builder.udiv(ahead, n.type(len(passes)))]))
                ones = {i: one(row, i) for i in dict.fromkeys(i for i, _ in sums)}
                for (i, j), total in sums.items():
                    product = builder.fmul(
                        ones[i], ones[k] if j == k else several(row, j), flags=_FUSE
                    )
                    builder.store(builder.fadd(builder.load(total), product, flags=_FUSE), total)
            for (i, first), total in sums.items():
                for j in range(first, min(first + LANES, i + 1, k + (first == k))):
                    at = builder.add(builder.mul(slots, n.type(i * (k + 1) + j)), arguments[4])
                    value = builder.extract_element(builder.load(total), _INT(j - first))
                    builder.store(value, builder.gep(gram.data, [at]))

    return types.void(X, y, shift, gram, types.intp, columns), generate
