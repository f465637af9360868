"""Formula text to a tree. One grammar serves terms, the arithmetic inside them, and contrasts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from bayesjax.reading.errors import InputError, quoted

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
BARS = ("|", "||")
_BINDING = {"~": 1, **dict.fromkeys(COMPARISONS, 2), "+": 3, "-": 3, "*": 4, "/": 4, ":": 5, "^": 7}
_SIGN_BINDING = 6
_MAX_DEPTH = 40
_LETTER = r"[^\s`'\"()\[\]{},~=!<>+\-*/:^|&%$@#;\\]"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!{_LETTER}))
    |(?P<name>{_LETTER}+) |`(?P<quoted>[^`]*)` |(?P<text>'[^']*'|"[^"]*")
    |(?P<sign>\*\*|\|\||[=!<>]=|\S))""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Node:
    """A piece of a formula.

    Attributes:
        kind: "name", "number", "text", "list", "call", "keyword", "group" (brackets), "sign" (a
            leading + or -), "chain" (operands with operators of one strength between them), or
            "bar" (terms and a factor in brackets, with | or || between).
        value: the name, the literal, or the sign.
    """

    kind: str
    value: str = ""
    parts: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()

    def __str__(self) -> str:
        """The same text however it was spaced, which names the term in results."""
        inner = ", ".join(map(str, self.parts))
        match self.kind:
            case "call" | "group":
                return f"{self.value}({inner})"
            case "bar":
                return f"({self.parts[0]} {self.value} {self.parts[1]})"
            case "list":
                return f"[{inner}]"
            case "keyword":
                return f"{self.value}={inner}"
            case "sign":
                return self.value + inner
            case "chain":
                rest = (f"^{p}" if op == "^" else f" {op} {p}" for op, p in self.steps())
                return f"{self.parts[0]}{''.join(rest)}"
        return repr(self.value) if self.kind == "text" else self.value

    def steps(self) -> Iterator[tuple[str, "Node"]]:
        """Each operator of a chain with the operand after it."""
        return zip(self.operators, self.parts[1:], strict=True)

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def parse(text: str) -> Node:
    parser = _Parser(text)
    tree = parser.expression()
    parser.expect("end")
    return tree


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.at, self.depth = text, 0, 0
        self.tokens = []
        for match in _TOKEN.finditer(text):
            kind = str(match.lastgroup)
            value = match[kind]
            kind = value.replace("**", "^") if kind == "sign" else kind
            self.tokens.append((kind, value, match.start(str(match.lastgroup))))
        self.tokens.append(("end", "", len(text)))

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[min(self.at + ahead, len(self.tokens) - 1)][0]

    def take(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1][1]

    def expect(self, kind: str) -> None:
        if self.peek() != kind:
            raise self.unexpected()
        self.take()

    def unexpected(self) -> InputError:
        kind, value, position = self.tokens[self.at]
        cause = f"{quoted(value)} is out of place at character {position + 1}"
        if kind == "end":
            cause = "it ends too soon"
        elif kind in BARS:
            cause += (
                ". Put effects that vary in brackets, as in y ~ x + (1 + x | g). To fit each group "
                "apart, name the column as `by`"
            )
        else:
            cause += ". Put a name that has spaces or signs in backticks, as in `unit price`"
        return InputError(f"Cannot read {quoted(self.text, 200)}: {cause}.")

    def expression(self, weakest: int = 1) -> Node:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise InputError(f"The formula is nested more than {_MAX_DEPTH} deep.")
        left = self.operand()
        while (strength := _BINDING.get(self.peek(), 0)) >= weakest:
            parts, operators = [left], []
            while _BINDING.get(self.peek()) == strength:
                operators.append(self.peek())
                self.take()
                # Powers group to the right, the rest to the left.
                parts.append(self.expression(strength + (operators[-1] != "^")))
            left = Node("chain", parts=tuple(parts), operators=tuple(operators))
        self.depth -= 1
        return left

    def operand(self) -> Node:
        kind = self.peek()
        if kind not in ("+", "-", "(", "[", "name", "quoted", "number", "text"):
            raise self.unexpected()
        value = self.take()
        if kind in ("+", "-"):
            return Node("sign", value, (self.expression(_SIGN_BINDING),))
        if kind == "(":
            node = Node("group", parts=(self.expression(),))
            if self.peek() in BARS:
                node = Node("bar", self.take(), (*node.parts, self.expression()))
            self.expect(")")
            return node
        if kind == "[":
            return Node("list", parts=self.arguments("]"))
        if kind == "name" and self.peek() == "(":
            self.take()
            return Node("call", value, self.arguments(")"))
        if kind == "text":
            return Node("text", value[1:-1])
        return Node("number" if kind == "number" else "name", value)

    def arguments(self, closing: str) -> tuple[Node, ...]:
        found: list[Node] = []
        while self.peek() != closing:
            if found:
                self.expect(",")
            if self.peek() == "name" and self.peek(1) == "=":
                name = self.take()
                self.take()
                found.append(Node("keyword", name, (self.expression(),)))
            else:
                found.append(self.expression())
        self.take()
        return tuple(found)
