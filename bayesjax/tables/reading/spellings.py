"""Names that look alike, such as `Red` and `red`: one thing typed in two ways, or two things."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.tables.errors import InputError, option, quoted
from bayesjax.tables.reading.labels import Labels, as_text, encode
from bayesjax.tables.reading.numbers import plain

# Colour codes, the padding of fixed-width exports, and marks of no width.
_INVISIBLE = r"\x1b\[[0-9;]*m|\x00|\p{Cf}"


def composed(text: pa.Array) -> pa.Array:
    """Text with each accented letter as one character, however the file stored it."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    return pa.array([unicodedata.normalize("NFC", value) for value in text.to_pylist()], text.type)


def settle_spellings(name: str, labels: Labels, known: pa.Array | None, merge: bool) -> Labels:
    """Merge look-alikes into the spelling that the fit knows, or the commonest; or else stop."""
    known = labels.values[:0] if known is None else as_text(pc.unique(known))
    spellings = pa.concat_arrays([known, labels.values])
    visible = pc.replace_substring_regex(spellings, _INVISIBLE, "")
    folded = pc.replace_substring_regex(pc.utf8_lower(plain(visible)), r"\s+", " ")
    sets = encode(pc.replace_substring_regex(folded, r"(\d)\.0+$|([^.])\.$", r"\1\2")).codes
    preferred = np.concatenate(
        [np.arange(len(known)), len(known) + np.argsort(-labels.counts(), kind="stable")]
    )
    best = preferred[np.unique(sets[preferred], return_index=True)[1]]
    usual = spellings.take(best[sets[len(known) :]])
    usual = pc.if_else(pc.is_in(labels.values, known), labels.values, usual)
    odd = pc.not_equal(usual, labels.values).to_numpy(zero_copy_only=False)
    if merge or not odd.any():
        return labels.renamed(usual)
    row, value = labels.first(odd)
    raise InputError(
        f"Column {quoted(name)}, row {row:,}: {quoted(value)} differs from "
        f"{quoted(usual[int(labels.codes[row - 1])])} only in letter case, spacing or punctuation. "
        f"Pass {option('similar', 'merge')} if they are the same, or 'keep' if they are not."
    )
