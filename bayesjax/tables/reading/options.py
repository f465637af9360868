"""The options that settle what a file leaves open."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayesjax.tables.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """How to read text. Each default stops with a message where the file is ambiguous.

    Attributes:
        encoding: of a text file, as Python names it.
        separator: between fields; found from the file by default.
        decimal: "." or ","; the other one may then separate thousands.
        date_format: a `strptime` pattern such as "%d/%m/%Y".
        missing: text that means "no value" in any column, besides an empty cell.
        similar: whether to "keep" apart or "merge" names such as `Red` and `red`.
        sheet: of a workbook; the first by default.
    """

    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    missing: str | Sequence[str] | None = None
    similar: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.similar not in (None, "keep", "merge"):
            raise InputError(f"similar must be 'keep' or 'merge', not {self.similar!r}.")

    @property
    def missing_words(self) -> list[str]:
        extra = [self.missing] if isinstance(self.missing, str) else self.missing or []
        return ["", *map(str, extra)]
