"""The algebra of terms: what `a*b - 1` expands to, and how its categories are coded."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from bayesjax.tables.errors import InputError, quoted, suggestion
from bayesjax.tables.formula.syntax import Node, parse
from bayesjax.tables.limits import check_terms
from bayesjax.tables.reading.source import loose

Term = tuple[Node, ...]  # a product of factors; the intercept has none
DOT = Node("name", ".")
_ONE, _ZERO = Node("number", "1"), Node("number", "0")


@dataclass(frozen=True)
class Formula:
    responses: tuple[Node, ...]
    many: bool  # whether the left side is a list of responses, even of one
    terms: tuple[Term, ...]
    offsets: tuple[Node, ...]

    @property
    def factors(self) -> list[Node]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))


def parse_formula(text: str, others: Sequence[str] = ()) -> Formula:
    """The formula's terms, lowest order first. `others` are the columns that `.` stands for."""
    tree = parse(text)
    if tree.operators != ("~",):
        raise InputError(
            f"The formula {quoted(text, 200)} needs one ~ between the response and the "
            "predictors, as in 'y ~ x + z'."
        )
    left, right = tree.parts
    several = _responses(left, others)
    if DOT in left.walk() and DOT in right.walk():
        raise InputError("Only one side of a formula can have `.` for the other columns.")
    terms = _add([()], right, others)
    offsets = [term for term in terms if any(map(_is_offset, term))]
    if any(len(term) != 1 or len(term[0].parts) != 1 for term in offsets):
        raise InputError("offset(...) takes one argument and cannot be part of an interaction.")
    terms = sorted((term for term in terms if term not in offsets), key=len)
    responses = (left,) if several is None else several
    return Formula(
        responses, several is not None, tuple(terms), tuple(t[0].parts[0] for t in offsets)
    )


def _responses(left: Node, others: Sequence[str]) -> tuple[Node, ...] | None:
    """Those of `cbind(a, b)`, `.` or `. - a`; None for a single response."""
    if left.kind == "call" and left.value == "cbind":
        return tuple(dict.fromkeys(left.parts))
    if left == DOT or (left.parts[:1] == (DOT,) and set(left.operators) == {"-"}):
        dropped = {loose(str(part)) for part in left.parts[1:]}
        for name in dropped - set(map(loose, others)) if others else ():
            raise InputError(
                f"There is no column {quoted(name)} to remove.{suggestion(name, others)}"
            )
        return tuple(Node("name", name) for name in others if loose(name) not in dropped)
    if "+" in left.operators:
        raise InputError(f"For the sum write I({left}), and for several responses cbind(a, b).")
    return None


def column_names(nodes: Iterable[Node]) -> list[str]:
    found = (part.value for node in nodes for part in node.walk() if part.kind == "name")
    return list(dict.fromkeys(found))


def _is_offset(factor: Node) -> bool:
    return factor.kind == "call" and factor.value == "offset"


def _distinct(terms: Iterable[Term]) -> list[Term]:
    found: dict[frozenset[Node], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        check_terms(len(found))
    return list(found.values())


def _add(terms: list[Term], node: Node, others: Sequence[str], sign: str = "+") -> list[Term]:
    """`terms` with those of `node` added or taken away."""
    if node.kind == "sign":
        return _add(terms, node.parts[0], others, "+" if node.value == sign else "-")
    if node.operators[:1] in (("+",), ("-",)):
        for operator, part in [("+", node.parts[0]), *node.steps()]:
            terms = _add(terms, part, others, operator)
        return terms
    if node == _ZERO:
        return _add(terms, _ONE, others, "-" if sign == "+" else "+")
    new = _expand(node, others)
    if sign == "+":
        return _distinct([*terms, *new])
    if others and node.kind == "name" and new[0] not in terms:  # else `.` would keep it silently
        raise InputError(
            f"There is no term {quoted(node)} to remove.{suggestion(node.value, others)}"
        )
    dropped = set(map(frozenset, new))
    return [term for term in terms if frozenset(term) not in dropped]


def _cross(left: list[Term], right: list[Term]) -> list[Term]:
    return _distinct(a + b for a in left for b in right)


def _expand(node: Node, others: Sequence[str]) -> list[Term]:
    if node == _ONE:
        return [()]
    if node == DOT:
        return [(Node("name", name),) for name in others]
    if node.kind in ("name", "call"):
        return [(node,)]
    if node.kind == "group":
        return _add([], node.parts[0], others)
    if node.kind != "chain" or node.operators[0] not in ("*", "/", ":", "^"):
        raise InputError(
            f"{quoted(node)} is not a term. For arithmetic write I({node}), and put a column's "
            "name in backticks if it is a number or has signs in it."
        )
    terms = _expand(node.parts[0], others)
    if node.operators == ("^",):
        return _power(terms, node)
    for operator, part in node.steps():
        if part.kind == "number":
            raise InputError(f"{quoted(node)} is not a term. For arithmetic, write I({node}).")
        right = _expand(part, others)
        if operator == ":":
            terms = _cross(terms, right)
        elif operator == "*":
            terms = _distinct([*terms, *right, *_cross(terms, right)])
        else:
            terms = _distinct([*terms, *_cross([sum(terms, ())], right)])
    return terms


def _power(base: list[Term], node: Node) -> list[Term]:
    order = node.parts[1]
    if len(base) == 1 or order.kind != "number" or not order.value.isdigit() or order == _ZERO:
        raise InputError(
            f"Among terms, ^ gives interactions, as in (a + b + c)^2. For a power, write I({node})."
        )
    terms = base
    for _ in range(min(int(order.value), len(base)) - 1):
        terms = _distinct([*terms, *_cross(terms, base)])
    return terms


def code_categories(terms: Sequence[Term], categories: Collection[Node]) -> list[dict[Node, bool]]:
    """Blocks of columns that span the terms with none redundant.

    Each block maps its factors to whether the factor keeps its first level. A term spans one
    piece for each subset of its categories, all without first levels. Pieces that earlier terms
    gave are skipped, and two that differ by one category join into one that keeps its first level.
    """
    blocks = []
    spanned: set[frozenset[Node]] = set()
    for term in terms:
        own = [factor for factor in term if factor in categories]
        check_terms(2 ** len(own))
        numeric = {factor: True for factor in term if factor not in categories}
        pieces: list[dict[Node, bool]] = []
        for subset in (s for size in range(len(own) + 1) for s in combinations(own, size)):
            if (key := frozenset((*numeric, *subset))) not in spanned:
                spanned.add(key)
                pieces.append(numeric | dict.fromkeys(subset, False))
        while _join_two(pieces):
            pass
        blocks += [{f: piece[f] for f in term if f in piece} for piece in pieces]
    return blocks


def _join_two(pieces: list[dict[Node, bool]]) -> bool:
    for short, long in combinations(pieces, 2):
        if len(long) == len(short) + 1 and short.items() <= long.items():
            (extra,) = long.keys() - short.keys()
            if not long[extra]:
                long[extra] = True
                pieces.remove(short)
                return True
    return False
