"""The algebra of terms: what `a*b - 1` expands to, and how its categories are coded."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from bayesjax.formula.limits import check_terms
from bayesjax.formula.syntax import Node, parse
from bayesjax.reading.errors import InputError, quoted, suggestion
from bayesjax.reading.source import loose

Term = tuple[Node, ...]  # a product of factors; the intercept has none
DOT = Node("name", ".")
_AS_CATEGORY = ("C", "factor", "as.factor")
_ONE, _ZERO = Node("number", "1"), Node("number", "0")


@dataclass(frozen=True)
class Bars:
    """All that varies by one factor.

    Attributes:
        keys: the columns or expressions whose values together name a level.
        parts: each bar's terms, and whether they are correlated.
        declared: whether the formula says that it is a category, as `C(g)` does.
    """

    keys: tuple[Node, ...]
    parts: tuple[tuple[tuple[Term, ...], bool], ...]
    declared: bool = False

    @property
    def name(self) -> str:
        return ":".join(map(str, self.keys))


@dataclass(frozen=True)
class Formula:
    """
    Attributes:
        many: whether the left side is a list of responses, even of one.
        ignored: what to say of each part that has no effect. Only a new fit is refused for these,
            so that a saved one keeps its meaning.
        sigma_terms: those that predict log sigma.
        trials: a binomial response's, where they are part of the response.
    """

    responses: tuple[Node, ...]
    many: bool
    terms: tuple[Term, ...]
    offsets: tuple[Node, ...]
    ignored: tuple[str, ...] = ()
    trials: Node | None = None
    sigma_terms: tuple[Term, ...] = ()
    varying: tuple[Bars, ...] = ()

    @property
    def term_lists(self) -> list[tuple[Term, ...]]:
        return [
            self.terms,
            self.sigma_terms,
            *(own for bars in self.varying for own, _ in bars.parts),
        ]

    @property
    def factors(self) -> list[Node]:
        return list(dict.fromkeys(f for terms in self.term_lists for term in terms for f in term))

    @property
    def level_keys(self) -> list[Node]:
        return list(dict.fromkeys(key for bars in self.varying for key in bars.keys))


@dataclass(frozen=True)
class _Scope:
    others: Sequence[str]
    ignored: list[str] = field(default_factory=list)
    in_brackets: bool = False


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
    scope = _Scope(others)
    terms = _add([()], right, scope)
    offsets = [term for term in terms if any(map(_is_offset, term))]
    if any(len(term) != 1 or len(term[0].parts) != 1 for term in offsets):
        raise InputError("offset(...) takes one argument and cannot be part of an interaction.")
    bars = [term for term in terms if len(term) == 1 and term[0].kind == "bar"]
    terms = sorted((term for term in terms if term not in offsets and term not in bars), key=len)
    inner = [
        left,
        *(factor for term in terms + offsets for factor in term),
        *(p for (bar,) in bars for p in bar.parts),
    ]
    for misplaced in (part for node in inner for part in node.walk() if part.kind == "bar"):
        raise InputError(f"Add {misplaced} as a term by itself, as in y ~ x + {misplaced}.")
    varying = _varying([bar for (bar,) in bars], scope)
    responses = (left,) if several is None else several
    added = tuple(term[0].parts[0] for term in offsets)
    return Formula(
        responses, several is not None, tuple(terms), added, tuple(scope.ignored), varying=varying
    )


def _varying(bars: Sequence[Node], scope: _Scope) -> tuple[Bars, ...]:
    """Bars that name the same factor are joined, and `a/b` is the two factors `a` and `a:b`."""
    found: dict[frozenset[Node], Bars] = {}
    for bar in bars:
        if DOT in bar.walk():
            raise InputError(f"In {bar}, name the columns in place of `.`.")
        terms = tuple(sorted(_add([()], bar.parts[0], scope), key=len))
        if not terms or any(map(_is_offset, sum(terms, ()))):
            raise InputError(
                f"{bar} needs terms to vary, and takes no offset; (1 | g) is an intercept."
            )
        for factor in _add([], bar.parts[1], scope) or [()]:
            keys = level_keys(factor)
            if not keys or any(not column_names([key]) for key in keys):
                raise InputError(f"In {bar}, write columns after the bar, such as g, a:b or a/b.")
            old = found.get(frozenset(keys), Bars(keys, ()))
            parts = (*old.parts, (terms, bar.value == "|"))
            found[frozenset(keys)] = Bars(old.keys, parts, old.declared or keys != factor)
    return tuple(found.values())


def level_keys(nodes: Iterable[Node]) -> tuple[Node, ...]:
    """What names a level: `g` for `factor(g)`, and `a` and `b` for `interaction(a, b)` or `a:b`."""
    keys: list[Node] = []
    for node in nodes:
        call = node.value if node.kind == "call" else None
        if call in (*_AS_CATEGORY, "interaction") or set(node.operators) == {":"}:
            # Settings such as `ref` and `drop` change no level.
            inner = [part for part in node.parts if part.kind != "keyword"]
            if call in _AS_CATEGORY and len(inner) != 1:
                raise InputError(f"{quoted(node)} takes one column. For pairs, write a:b.")
            keys += level_keys(inner)
        else:
            keys.append(node)
    return tuple(dict.fromkeys(keys))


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


def _add(terms: list[Term], node: Node, scope: _Scope, sign: str = "+") -> list[Term]:
    """`terms` with those of `node` added or taken away."""
    if node.kind == "sign":
        return _add(terms, node.parts[0], scope, "+" if node.value == sign else "-")
    if node.operators[:1] in (("+",), ("-",)):
        for operator, part in [("+", node.parts[0]), *node.steps()]:
            terms = _add(terms, part, scope, operator)
        return terms
    if node == _ZERO:
        return _add(terms, _ONE, scope, "-" if sign == "+" else "+")
    new = _expand(node, scope)
    if sign == "+":
        return _distinct([*terms, *new])
    dropped = set(map(frozenset, new))
    kept = [term for term in terms if frozenset(term) not in dropped]
    factors = {factor for term in terms for factor in term}
    strangers = [factor for term in new for factor in term if factor not in factors]
    if node == _ONE:
        if scope.in_brackets and kept == terms:
            scope.ignored.append("To leave out the intercept, put `0 +` or `- 1` outside brackets.")
    elif strangers or kept == terms:
        scope.ignored.append(_not_there(strangers[0] if strangers else node, factors))
    return kept


def _not_there(node: Node, factors: Collection[Node]) -> str:
    if _is_offset(node) and len(node.parts) == 1:
        return f"An offset cannot be subtracted. Write + offset(-({node.parts[0]}))."
    return (
        f"There is no term {quoted(node)} to remove.{suggestion(str(node), map(str, factors))} "
        "Among terms, - removes one that came before it; for a difference, write I(a - b)."
    )


def _cross(left: list[Term], right: list[Term]) -> list[Term]:
    return _distinct(a + b for a in left for b in right)


def _expand(node: Node, scope: _Scope) -> list[Term]:
    if node == _ONE:
        return [()]
    if node == DOT:
        return [(Node("name", name),) for name in scope.others]
    if node.kind in ("name", "call", "bar"):
        return [(node,)]
    if node.kind == "group":
        return _add([], node.parts[0], replace(scope, in_brackets=True))
    if node.kind != "chain" or node.operators[0] not in ("*", "/", ":", "^"):
        raise InputError(
            f"{quoted(node)} is not a term. For arithmetic write I({node}), and put a column's "
            "name in backticks if it is a number or has signs in it."
        )
    terms = _expand(node.parts[0], scope)
    if node.operators == ("^",):
        return _power(terms, node)
    for operator, part in node.steps():
        if part.kind == "number":
            raise InputError(f"{quoted(node)} is not a term. For arithmetic, write I({node}).")
        right = _expand(part, scope)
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


def _subsets(factors: Sequence[Node]) -> Iterator[tuple[Node, ...]]:
    check_terms(2 ** len(factors))
    return (each for size in range(len(factors) + 1) for each in combinations(factors, size))


def spanned(terms: Sequence[Term], categories: Collection[Node]) -> set[frozenset[Node]]:
    """The pieces that `code_categories` describes. The same pieces make the same model."""
    return {
        frozenset(term).difference(subset)
        for term in terms
        for subset in _subsets([factor for factor in term if factor in categories])
    }


def code_categories(terms: Sequence[Term], categories: Collection[Node]) -> list[dict[Node, bool]]:
    """Blocks of columns that span the terms with none redundant.

    Each block maps its factors to whether the factor keeps its first level. A term spans one
    piece for each subset of its categories, all without first levels. Pieces that earlier terms
    gave are skipped, and two that differ by one category join into one that keeps its first level.
    """
    blocks = []
    given: set[frozenset[Node]] = set()
    for term in terms:
        own = [factor for factor in term if factor in categories]
        numeric = {factor: True for factor in term if factor not in categories}
        pieces: list[dict[Node, bool]] = []
        for subset in _subsets(own):
            if (key := frozenset((*numeric, *subset))) not in given:
                given.add(key)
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
