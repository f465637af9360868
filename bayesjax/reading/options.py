"""The options that settle what a file leaves open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from inspect import signature
from typing import Any

from bayesjax.reading.errors import InputError, suggestion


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
        sheet: of a workbook; by default the first that has the columns.
    """

    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    missing: str | float | Sequence[str | float] | None = None
    similar: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.similar not in (None, "keep", "merge"):
            raise InputError(f"similar must be 'keep' or 'merge', not {self.similar!r}.")

    def on_similar(self, typed: bool) -> str:
        """Whether to "keep", "merge" or "ask" about look-alikes, which typing by hand makes."""
        return self.similar or ("keep" if typed else "ask")

    @property
    def missing_words(self) -> list[str]:
        if isinstance(self.missing, str | int | float):
            return ["", str(self.missing)]
        return ["", *map(str, self.missing or [])]

    @property
    def remembered(self) -> dict[str, Any]:
        """What a fit keeps of them, as the arguments of `inheriting`."""
        missing = None if self.missing is None else self.missing_words[1:]
        return {"missing": missing, "similar": self.similar}

    def inheriting(self, missing: Sequence[str] | None, similar: str | None) -> "ReadOptions":
        """A later table's, with what earlier ones said of missing and similar values."""
        both = (
            self.missing
            if missing is None
            else list(dict.fromkeys([*missing, *self.missing_words[1:]]))
        )
        return replace(self, missing=both, similar=self.similar or similar)


def read_options(given: Mapping[str, Any], caller: Callable[..., Any] | None = None) -> ReadOptions:
    """The options from the spare keyword arguments of a call to `caller`."""
    known = [field.name for field in fields(ReadOptions)]
    for name in sorted(given.keys() - known):
        own = list(signature(caller).parameters)[:-1] if caller else []
        takes = f"The arguments are {', '.join(own)}" if own else "Besides the call's own arguments"
        raise TypeError(
            f"There is no argument {name!r}.{suggestion(name, [*own, *known])} "
            f"{takes}, {'and ' * bool(own)}those for reading a file are {', '.join(known)}."
        )
    return ReadOptions(**given)
