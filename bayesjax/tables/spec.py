"""The part that each column of a table plays in a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bayesjax.families.base import Family, as_family
from bayesjax.fitting.settling import settled_on_groups
from bayesjax.formula.categories import is_category, require_margins
from bayesjax.formula.design import Design
from bayesjax.formula.evaluate import Functions, inputs, label_inputs
from bayesjax.formula.syntax import Node, parse
from bayesjax.formula.terms import DOT, column_names
from bayesjax.reading.columns import Columns
from bayesjax.reading.errors import InputError, quoted
from bayesjax.reading.labels import as_text, is_text
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import EVERY_COLUMN
from bayesjax.storage.schema import saved_as
from bayesjax.tables.groups import GroupKeys
from bayesjax.tables.levels import FactorLevels
from bayesjax.tables.timing import Timing


def table_family(family: Any, sigma: str | None) -> Family:
    """The family of a call that may give predictors for sigma."""
    family = as_family(family)
    if sigma is None:
        return family
    if (
        family.name not in ("gaussian", "heteroscedastic")
        or getattr(family, "sigma", None) is not None
    ):
        raise InputError(
            "sigma= predicts the gaussian family's unknown noise, and goes with no other."
        )
    return as_family("heteroscedastic")


def _ranks(design: Design, columns: Columns) -> list[Any]:
    """An ordinal response's levels in order, if the call or its column gives them."""
    response, formula = design.formula.responses[0], design.formula
    if formula.many or response.kind != "name":
        if design.named_ranks:
            raise InputError("Levels with names need one column as the response.")
        for name, _ in () if design.ranks else inputs(response):
            declared = columns.declared(name) if columns.is_ranked(name) else None
            if declared is not None and not declared.equals(declared.sort()):
                raise InputError(
                    f"Column {quoted(name)} has an order of its own, which {quoted(response)} "
                    "would lose. Make the response that column alone, or name its levels from "
                    "lowest to highest, as in bj.Ordinal(levels=[1, 2, 3])."
                )
        return []
    name = response.value
    declared, is_ranked = columns.declared(name), columns.is_ranked(name)
    texts = [] if declared is None else as_text(declared).to_pylist()
    are_numbers = all(text.removeprefix("-").isdigit() for text in texts)
    if design.named_ranks or (design.ranks and are_numbers):
        return design.ranks or []
    if columns.kind(name) == "category" and is_text(columns.labels(name).values.type):
        # An alphabetical order may be no one's choice.
        if not texts or (texts == sorted(texts) and not is_ranked):
            raise InputError(
                f"Column {quoted(name)} holds text with no order. Name its levels from lowest to "
                "highest, as in bj.Ordinal(levels=['low', 'high']), or "
                "'ordinal(levels=[low, high])'."
            )
        return texts
    if not is_ranked:
        return []
    if declared is None:
        raise InputError(
            f"Column {quoted(name)} was an ordered categorical, but Parquet keeps the order of "
            "text only. Name its levels from lowest to highest, as in "
            "bj.Ordinal(levels=[1, 2, 3]), or 'ordinal(levels=[1, 2, 3])'."
        )
    return list(map(int, texts)) if are_numbers else texts


@saved_as("table_spec")
@dataclass(frozen=True)
class TableSpec:
    """
    Attributes:
        roles: the column of each of "weights", "offset" and "trials" that is in use.
        functions: the caller's own, by name; the only part that is not plain data.
        missing, similar: the reading options that say what values mean, and so outlast a file.
        levels: of each factor that effects vary by, which the first table fills in.
    """

    design: Design
    by: list[str]
    roles: dict[str, str]
    functions: Functions = field(default_factory=dict)
    missing: list[str] | None = None
    similar: str | None = None
    levels: dict[str, FactorLevels] = field(default_factory=dict)
    timing: Timing | None = None

    @staticmethod
    def of(
        formula: str,
        by: str | Sequence[str] | None,
        functions: Functions | None,
        family: Any = "gaussian",
        sigma: str | None = None,
        **roles: str | None,
    ) -> "TableSpec":
        """From a call's arguments."""
        if not isinstance(formula, str):
            raise TypeError("Give the formula first, as text, and then the data.")
        keys = [] if by is None else [by] if isinstance(by, str) else list(by)
        given = {role: name for role, name in roles.items() if name is not None}
        if not all(isinstance(name, str) for name in (*keys, *given.values())):
            raise InputError("by, weights, offset and trials take names of columns, not values.")
        if not isinstance(sigma, str | None):
            raise TypeError(
                "sigma is a formula, such as '~ x'. For known noise use Gaussian(sigma)."
            )
        family, design = as_family(family), Design(formula, sigma=sigma)
        if family.has_intercept:
            design = Design(formula, ranks=list(getattr(family, "levels", None) or ()))
        if "trials" in family.columns and "trials" not in given:
            left = parse(formula).parts[0] if design.formula.many else None
            if left is not None and left.value == "cbind" and len(left.parts) == 2:
                design = Design(formula, paired=True)
            elif "weights" in given:
                design = Design(formula, out_of=given.pop("weights"))
            else:
                raise InputError(
                    "The binomial family needs trials: name their column as `trials`, write "
                    "cbind(successes, failures) ~ ..., or give proportions with the trials as "
                    "`weights`. For 0/1 data use bernoulli."
                )
        return TableSpec(design, list(dict.fromkeys(keys)), given, dict(functions or {}))

    def inherited(self, options: ReadOptions) -> ReadOptions:
        """A later table's options, with what earlier ones said of missing and similar values."""
        return options.inheriting(self.missing, self.similar)

    def remembering(self, options: ReadOptions) -> "TableSpec":
        return replace(self, **options.remembered)

    @property
    def response_key(self) -> str:
        """The key column that tells several responses apart."""
        name = "response"
        while name in self.by:
            name += "_"
        return name

    @property
    def _has_dot(self) -> bool:
        return DOT in parse(self.design.text).walk()

    @property
    def uses(self) -> frozenset[str]:
        roles = [role for role, _ in self.extras(response=True)]
        return frozenset(roles + ["varying"] * bool(self.design.formula.varying))

    @property
    def _key_columns(self) -> list[str]:
        return [*self.by, *column_names(self.design.formula.level_keys)]

    def extras(self, response: bool) -> list[tuple[str, Node]]:
        formula = self.design.formula
        named = [(role, Node("name", name)) for role, name in self.roles.items()]
        if response and formula.trials is not None:
            named.append(("trials", formula.trials))
        return [*named, *(("offset", node) for node in formula.offsets)]

    @property
    def _time_columns(self) -> list[str]:
        return [self.timing.column] if self.timing else []

    def nodes(self, response: bool) -> list[Node]:
        formula = self.design.formula
        targets = [*formula.responses * response, *(node for _, node in self.extras(response))]
        return [*targets, *formula.factors]

    def wanted(self, response: bool) -> list[str]:
        """The columns to read, with `EVERY_COLUMN` while the formula's `.` is not yet settled."""
        names = [*column_names(self.nodes(response)), *self._key_columns, *self._time_columns]
        names = list(dict.fromkeys(names))
        return names + [EVERY_COLUMN] * (self._has_dot and not self.design.others)

    def inputs(self, response: bool) -> list[tuple[str, bool]]:
        """Each column that a row needs a value in, and whether it is read as labels."""
        formula = self.design.formula
        targets = [*formula.responses * (response and not formula.many)]
        targets += (node for _, node in self.extras(response))
        read = [each for node in targets for each in inputs(node)]
        if self.design.named_ranks and response:
            read = [(name, name == formula.responses[0].value or coded) for name, coded in read]
        read += [(name, False) for name in self._time_columns]
        read += [*self.design.inputs(), *((name, True) for name in self.by)]
        return [*read, *(each for key in formula.level_keys for each in label_inputs(key))]

    def settled(self, columns: Columns) -> "TableSpec":
        """With the columns that `.` stands for, and with the factors that are categories."""
        if not columns.rows:
            raise InputError("The table has a header but no rows.")
        source, formula, others = columns.source, self.design.formula, []
        if self._has_dot:
            left_has_dot = DOT in parse(self.design.text).parts[0].walk()
            nodes = [*(formula.factors if left_has_dot else formula.responses)]
            taken = [
                *column_names([*nodes, *(node for _, node in self.extras(True))]),
                *self._key_columns,
                *self._time_columns,
            ]
            used = set(map(source.position, taken))
            others = [name for i, name in enumerate(source.names) if name and i not in used]
        design = replace(self.design, others=others, kinds={}, levels={}, learnt={})
        for complaint in design.formula.ignored:
            raise InputError(complaint)
        if not design.formula.responses:
            raise InputError(f"The formula {quoted(design.text, 200)} has no response.")
        coded = [factor for factor in design.formula.factors if is_category(factor, columns)]
        require_margins(design.formula, coded, columns)
        if design.ranks is not None:
            design = replace(design, ranks=_ranks(design, columns))
        design.levels.update({str(factor): [] for factor in coded})
        return replace(self, design=design, levels={}).remembering(columns.options)

    def settle(self, family: Family, data: Any, terms: Sequence[str], groups: GroupKeys) -> Family:
        """With the settings that it learns from the grouped rows."""
        try:
            return settled_on_groups(family, data, terms, self.design.ranks or (), groups.describe)
        except ValueError as error:
            raise InputError(str(error)) from None

    def for_one_group(self, group: GroupKeys) -> "TableSpec":
        """For predicting from one group, and so from one response, with no key columns."""
        design = replace(self.design)
        formula = self.design.formula
        vars(design)["formula"] = replace(formula, responses=formula.responses[:1], many=False)
        levels = {name: own.alone(group, self.by) for name, own in self.levels.items()}
        return replace(self, design=design, by=[], levels=levels, timing=None)
