"""Names that look alike, such as `Red` and `red`: one thing typed in two ways, or two things."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.reading.errors import InputError, option, quoted, row_name
from bayesjax.reading.labels import Labels, as_text, encode
from bayesjax.reading.numbers import plain

# Colour codes, the padding of fixed-width exports, and marks of no width.
_INVISIBLE = r"\x1b\[[0-9;]*m|\x00|\p{Cf}"


def composed(text: pa.Array) -> pa.Array:
    """Text with each accented letter as one character, however the file stored it."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    return pa.array([unicodedata.normalize("NFC", value) for value in text.to_pylist()], text.type)


def usual_spellings(
    values: pa.Array, counts: np.ndarray, known: pa.Array | None = None
) -> pa.Array:
    """For each value, the look-alike that the fit knows, or else the commonest."""
    known = values[:0] if known is None else as_text(pc.unique(known))
    spellings = pa.concat_arrays([known, values])
    visible = pc.replace_substring_regex(spellings, _INVISIBLE, "")
    folded = pc.replace_substring_regex(pc.utf8_lower(plain(visible)), r"\s+", " ")
    sets = encode(pc.replace_substring_regex(folded, r"(\d)\.0+$|([^.])\.$", r"\1\2")).codes
    preferred = np.append(np.arange(len(known)), len(known) + np.argsort(-counts, kind="stable"))
    best = preferred[np.unique(sets[preferred], return_index=True)[1]]
    usual = spellings.take(best[sets[len(known) :]])
    return pc.if_else(pc.is_in(values, known), values, usual)


def refuse_look_alikes(
    name: str, values: pa.Array, usual: pa.Array, rows: Labels | None = None
) -> None:
    """Stop if any value is not in its usual spelling, at the first such of the `rows` if given."""
    odd = pc.not_equal(usual, values).to_numpy(zero_copy_only=False)
    if not odd.any():
        return
    where, code = f"Column {quoted(name)}", int(odd.argmax())
    if rows is not None:
        row = rows.first(odd)[0]
        where, code = f"{where}, {row_name(row)}", int(rows.codes[row])
    raise InputError(
        f"{where}: {quoted(values[code])} differs from {quoted(usual[code])} only in letter case, "
        f"spacing or punctuation. Pass {option('similar', 'merge')} if they are the same, or "
        "'keep' if they are not."
    )


def refuse_new_spellings(name: str, rows: Labels, known: pa.Array | None) -> None:
    """Stop at a value that the fit lacks but has a look-alike of. New ones may look alike."""
    if known is None:
        return
    known = as_text(known)
    if pc.is_in(rows.values, known).false_count:
        usual = usual_spellings(rows.values, rows.counts(), known)
        usual = pc.if_else(pc.is_in(usual, known), usual, rows.values)
        refuse_look_alikes(name, rows.values, usual, rows)
