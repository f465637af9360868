"""Learn a formula's state from a table in chunks, so that it is what the whole table would give.

Each transform takes one pass, and all the categories together take one more. A formula with
neither takes none.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.formula import categories
from bayesjax.formula.evaluate import Evaluator, require_text, text_test
from bayesjax.formula.syntax import Node
from bayesjax.reading.columns import Columns
from bayesjax.reading.errors import naming_rows
from bayesjax.reading.keys import of_one_type
from bayesjax.reading.labels import Labels, as_text, encode, is_text
from bayesjax.reading.options import ReadOptions
from bayesjax.reading.source import Source
from bayesjax.reading.spellings import refuse_look_alikes, usual_spellings
from bayesjax.tables.rows import evaluator_for
from bayesjax.tables.spec import TableSpec
from bayesjax.tables.streaming.parts import Parts
from bayesjax.tables.streaming.reduction import Reader


@dataclass(frozen=True)
class Tally:
    """A column's distinct values, with how many rows have each, and how many complete ones."""

    values: pa.Array
    seen: np.ndarray
    used: np.ndarray
    ordered: bool = False

    def under(self, labels: Labels) -> "Tally":
        """With the counts moved to the values that `labels` gives for each of these."""
        size = len(labels.values)
        seen, used = (
            np.bincount(labels.codes, c, size).astype(int) for c in (self.seen, self.used)
        )
        return Tally(labels.values, seen, used, self.ordered)

    def __add__(self, other: "Tally") -> "Tally":
        values = pa.concat_arrays(of_one_type(self.values, other.values))
        counts = np.append(self.seen, other.seen), np.append(self.used, other.used)
        return Tally(values, *counts, self.ordered).under(encode(values))

    def sorted(self) -> "Tally":
        places = Labels(np.arange(len(self.values), dtype=np.int32), self.values)
        return self if self.ordered else self.under(places.sorted())


def _evaluator(spec: TableSpec, options: ReadOptions, source: Source) -> Evaluator:
    columns = Columns(source, spec.wanted(response=True), replace(options, similar="keep"))
    return evaluator_for(spec, columns, response=True, fitting=False)[0]


def _subject(spec: TableSpec, options: ReadOptions, node: Node, source: Source) -> np.ndarray:
    return _evaluator(spec, options, source).subject(node)


def _tallies(
    spec: TableSpec, options: ReadOptions, nodes: list[Node], source: Source
) -> dict[Node, Tally]:
    evaluator, found = _evaluator(spec, options, source), {}
    for node in nodes:
        labels = evaluator.labels(node)
        found[node] = Tally(labels.values, labels.counts(), labels.counts(evaluator.complete))
        declared = evaluator.columns.declared(node.value) if node.kind == "name" else None
        if declared is not None:
            none = np.zeros(len(declared), int)
            found[node] = Tally(declared, none, none, ordered=True) + found[node]
    return found


def _add(coded: list[Node], a: dict[Node, Tally], b: dict[Node, Tally]) -> dict[Node, Tally]:
    total = {node: a[node] + b[node] for node in a}
    for factor in coded:
        categories.check_level_count(factor, total[categories.subject(factor)].used)
    return total


def survey(spec: TableSpec, table: Parts, options: ReadOptions) -> Reader:
    head = table.head()
    with naming_rows(head.row_name):
        spec = spec.settled(Columns(head, spec.wanted(response=True), options))
        evaluator = _evaluator(spec, options, head)
        for expression in spec.nodes(response=True):
            for node in evaluator.transforms(expression):
                evaluator.learn(node, table.values(partial(_subject, spec, options, node)))
            evaluator.try_functions(expression)

    design, similar = spec.design, options.on_similar(head.typed)
    coded = [factor for factor in design.formula.factors if str(factor) in design.levels]
    tests = [t for each in spec.nodes(True) for part in each.walk() if (t := text_test(part))]
    names = [name for name, _ in tests] + spec.by * (similar == "merge")
    nodes = list(
        dict.fromkeys([*map(categories.subject, coded), *(Node("name", n) for n in names)])
    )
    tallies, spellings = {}, {}
    if nodes:
        tallies = table.fold(partial(_tallies, spec, options, nodes), partial(_add, coded))
    for node, tally in tallies.items():
        if is_text(tally.values.type) and similar != "keep":
            usual = usual_spellings(tally.values, tally.seen)
            if similar == "ask":
                refuse_look_alikes(node.value, tally.values, usual)
            tallies[node], spellings[node.value] = tally.under(encode(usual)), pc.unique(usual)
    for name, text in tests:
        require_text(name, text, as_text(tallies[Node("name", name)].values).to_pylist())
    notes = []
    for factor in coded:
        tally = tallies[categories.subject(factor)].sorted()
        notes += design.learn_levels(factor, tally.values, tally.used)
    return replace(Reader.again(spec, options, head), spellings=spellings, notes=notes)
