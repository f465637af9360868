"""Two ways from a block of rows to a triangular factor: the Gram matrix, and reflections.

A block's rows are padded to whole vectors, and it has spare rows, so that vectors may overrun.
"""

import math

import numpy as np

from bayesjax.engine.compile import allocating, helper
from bayesjax.engine.vectors import LANES, load, peek, prefetch, repeat, store
from bayesjax.reduce.kernels.lanes import aligned_zeros

# Sums kept in registers: enough to hide their latency, and within the 16 that AVX2 has.
PANEL = 9


@allocating
def padded(rows: int, columns: int) -> np.ndarray:
    width = -(-columns // LANES) * LANES
    return aligned_zeros((rows + PANEL) * width).reshape(rows + PANEL, width)


@helper
def add_gram(block: np.ndarray, length: int, k: int, gram: np.ndarray, ahead: tuple) -> None:
    """Add the lower triangle of block'block, all but its element (k, k), to `gram`.

    Meanwhile the span `ahead` of an array, (array, start, stop), is fetched from memory.
    """
    width, (source, wanted, last) = block.shape[1], ahead
    line = 64 // source.itemsize
    for j in range(0, k, LANES):
        for i in range(j, k + 1, PANEL):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = repeat(0.0)
            needed = k + 1 - i  # the last panel of a column may be short
            for at in range(i, i + length * width, width):
                prefetch(source, wanted)
                wanted += line * (wanted < last)
                v = load(block, at + (j - i))
                s0 += repeat(peek(block, at)) * v
                s1 += repeat(peek(block, at + 1)) * v
                s2 += repeat(peek(block, at + 2)) * v
                s3 += repeat(peek(block, at + 3)) * v
                s4 += repeat(peek(block, at + 4)) * v
                if needed > 5:
                    s5 += repeat(peek(block, at + 5)) * v
                    s6 += repeat(peek(block, at + 6)) * v
                    s7 += repeat(peek(block, at + 7)) * v
                    s8 += repeat(peek(block, at + 8)) * v
            at = i * width + j
            for total in (s0, s1, s2, s3, s4, s5, s6, s7, s8):
                store(gram, at, load(gram, at) + total)
                at += width


@helper
def reflect(block: np.ndarray, length: int, size: int, R: np.ndarray, along: np.ndarray) -> None:
    """Fold the block's rows into `R`, which is as wide, by Householder reflections."""
    width = block.shape[1]
    for j in range(size):
        first = j - j % LANES
        for column in range(first, size, LANES):
            total = repeat(0.0)
            for at in range(0, length * width, width):
                total += repeat(peek(block, at + j)) * load(block, at + column)
            store(along, column, total)
        below, pivot = peek(along, j), peek(R, j * width + j)
        if below == 0:
            continue
        norm = math.copysign(math.sqrt(pivot * pivot + below), pivot)
        head = pivot + norm
        scale = repeat(1 / (norm * head))
        # From the right, so that column j is the last to be overwritten.
        for column in range(width - LANES, first - 1, -LANES):
            old = load(R, j * width + column)
            share = (repeat(head) * old + load(along, column)) * scale
            store(R, j * width + column, share * repeat(head) - old)
            for at in range(0, length * width, width):
                rest = load(block, at + column) - repeat(peek(block, at + j)) * share
                store(block, at + column, rest)
        R[j, j] = norm
