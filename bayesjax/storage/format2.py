"""Records of format 2 as those of format 3. It works on stored data alone.

Format 2 kept a key and some bends in place of its weighted points. This is the generator that made
them, as that release had it, so nothing here may follow a change to the routes.
"""

import math

import numpy as np
from scipy.special import erfinv

from bayesjax.numerics.points import reversed_bits, sobol_digits
from bayesjax.storage.schema import Record

_SCRAMBLINGS = 8
_SHARES, _WIDENINGS = np.array([12, 3, 1]), np.array([0.2, 1.4, 3.4])
_BEND_UNIT, _BEND_REACH, _MAX_SKEW = 1 / 64, 2.5, 0.15
_AT_A_TIME = 256  # problems


def _threefry(key: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the counters whose high word is all ones."""
    schedule = key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)
    a, b = schedule[0] + ~np.uint32(0), schedule[1] + low
    for block in range(1, 6):
        for turn in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            a = a + b
            b = ((b << turn) | (b >> (32 - turn))) ^ a
        a, b = a + schedule[block % 3], b + schedule[(block + 1) % 3] + block
    return a, b


def _points(words: np.ndarray, bends: np.ndarray, count: int) -> np.ndarray:
    """`(problems, size, count)`: scrambled Sobol points, mirrored, widened and bent."""
    size, half = bends.shape[-1], count // (2 * _SCRAMBLINGS)
    counters = np.arange(size * _SCRAMBLINGS, dtype=np.uint32).reshape(size, _SCRAMBLINGS, 1)
    shift, factor = _threefry(words.T[..., None, None, None], counters)
    digits = (sobol_digits(half, size)[:, None] + shift) * (factor | 1)
    for even in (0x6C50B47C, 0xB82F1E52):
        digits ^= digits * np.uint32(even)
    uniform = ((reversed_bits(digits + (shift >> 16)) >> 9) + 0.5) * 2.0**-23
    widths = np.repeat(1 + _WIDENINGS / size**0.5, _SHARES * half // _SHARES.sum())
    noise = math.sqrt(2) * erfinv(2 * uniform - 1) * widths
    noise = np.concatenate([noise, -noise], axis=3).reshape(-1, size, count)

    bends = bends * _BEND_UNIT
    skew = np.clip(np.diagonal(bends, axis1=1, axis2=2) / 3, -_MAX_SKEW, _MAX_SKEW)[..., None]
    root = np.sqrt(1 + (noise / _BEND_REACH) ** 2)
    square, scale = 2 * _BEND_REACH**2 * (root - 1) - 0.9, np.triu(bends, 1) @ (noise / root)
    return (noise + skew * square) * np.exp(scale) + np.tril(bends, -1).mT @ square


def _made_again(words: np.ndarray, bends: np.ndarray, count: int) -> np.ndarray:
    batch, size = bends.shape[:-2], bends.shape[-1]
    words, bends = words.reshape(-1, 2), bends.reshape(-1, size, size)
    found = np.empty((len(bends), size, count), np.float32)
    for start in range(0, len(found), _AT_A_TIME):
        part = slice(start, start + _AT_A_TIME)
        found[part] = _points(words[part], bends[part], count)
    return found.reshape(*batch, size, count)


def _weighted(frame: Record, points: np.ndarray, **fields: np.ndarray) -> Record:
    given = {"frame": frame, "points": points, "weights": None, "diverging": None}
    return Record("weighted", given | fields)


def _later(shelf: Record, frame: Record) -> Record:
    """A problem with draws on the shelf had their frame in place of its points'."""
    slot, stock = np.array(shelf.fields["slot"]), shelf.fields["stock"]
    if not (held := slot >= 0).any():
        return Record("shelf", {"slot": slot, "stock": None})
    items, own = stock.fields["items"][slot[held]], {n: a[held] for n, a in frame.fields.items()}
    draws = _weighted(Record("affine", own), items[..., :-1].mT, diverging=items[..., -1] > 0)
    slot[held] = range(len(items))
    return Record("shelf", {"slot": slot, "stock": Record("stock", {"items": draws})})


def migrated(record: Record) -> Record:
    """For a record whose parts are migrated."""
    if record.kind != "weighted":
        return record
    old, proposal = record.fields, record.fields["proposal"].fields
    if (points := old["points"]) is None:
        count = old["weights"].shape[-1]
        points = _made_again(old["seed"].fields["words"], proposal["bends"], count)
    new = {name: old[name] for name in ("mean", "sd", "zero_score", "df")}
    new["knots"] = old["knots"].astype(np.float32)
    new["joint"] = _weighted(proposal["frame"], points, weights=old["weights"])
    return Record("tabulated", new | {"later": _later(old["shelf"], proposal["frame"])})
