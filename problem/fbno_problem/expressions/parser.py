"""Text to expression trees. Only this grammar is accepted, and nothing is ever executed.

sum     = product {("+" | "-") product}
product = signed {("*" | "/") signed}
signed  = {"+" | "-"} power
power   = atom [("^" | "**") signed]
atom    = number | name | name "(" sum {"," sum} ")" | "(" sum ")"
"""

import math
import re
from collections.abc import Iterable, Mapping

from ..errors import InputError, quote
from .tree import Expression, apply, axis_names, coordinates, number, symbol

# Both limits are far above real use: a machine-derived source term has a few thousand characters.
MAX_LENGTH = 20_000
MAX_NESTING = 50

FUNCTIONS = ("sin", "cos", "tan", "exp", "log", "sqrt", "sinh", "cosh", "tanh", "abs", "min", "max")
NAME = r"[A-Za-z][A-Za-z0-9_]*"
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"(?P<number>{_NUMBER})|(?P<name>{NAME})|(?P<mark>\*\*|[-+*/^(),])|(?P<other>\S)")
# What a word processor or a paper puts in place of the plain character.
_TYPOGRAPHIC = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
        "\N{MULTIPLICATION SIGN}": "*",
        "\N{MIDDLE DOT}": "*",
        "\N{GREEK SMALL LETTER PI}": " pi ",
    }
)


def parse(text: str, dimension: int = 3, names: Iterable[str] = ()) -> Expression:
    """Parse an expression in the coordinates and in `names`."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"an expression may have {MAX_LENGTH} characters, and this one has {len(text)}")
    axes = coordinates(dimension)
    aliases = dict(zip(axis_names(dimension), axes, strict=True))
    known = {name: symbol(aliases.get(name, name)) for name in (*aliases, *axes, *names)}
    return _Parser(text.translate(_TYPOGRAPHIC), {**known, "pi": number(math.pi)}).expression()


class _Parser:
    def __init__(self, text: str, known: Mapping[str, Expression]) -> None:
        self.tokens = list(_TOKEN.finditer(text))[::-1]
        self.known = known
        self.nesting = 0

    def expression(self) -> Expression:
        if not self.tokens:
            raise InputError('the expression is empty; write "0" for zero')
        result = self.sum()
        if self.tokens:
            raise self.unexpected()
        return result

    def accept(self, *marks: str) -> str:
        return self.tokens.pop().group() if self.tokens and self.tokens[-1].group() in marks else ""

    def unexpected(self) -> InputError:
        if not self.tokens:
            return InputError("the expression ends too early: an operand or a closing bracket is missing")
        token = self.tokens[-1]
        text = token.group()
        if text == ",":
            fix = "decimals take a point, as in 0.5"
        elif token.lastgroup in ("number", "name") or text == "(":
            fix = "write products with *, as in 2*x"
        elif text.isdigit():
            fix = "write powers with ^, as in u^2"
        else:
            fix = "an expression holds numbers, names, + - * / ^ and matching round brackets"
        return InputError(f"unexpected {quote(text)} at character {token.start() + 1}; {fix}")

    def sum(self) -> Expression:
        terms = [self.product()]
        while mark := self.accept("+", "-"):
            terms.append(self.product() if mark == "+" else -self.product())
        return apply("add", *terms)

    def product(self) -> Expression:
        factors = {"*": [self.signed()], "/": []}
        while mark := self.accept("*", "/"):
            factors[mark].append(self.signed())
        return apply("mul", *factors["*"]) / apply("mul", *factors["/"])

    def signed(self) -> Expression:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise InputError(f"brackets and powers may nest {MAX_NESTING} deep, and these nest deeper")
        negative = False
        while mark := self.accept("+", "-"):
            negative ^= mark == "-"
        result = self.atom()
        if self.accept("^", "**"):
            result **= self.signed()
        self.nesting -= 1
        return -result if negative else result

    def atom(self) -> Expression:
        if self.accept("("):
            return self.closed(self.sum())
        if not self.tokens or self.tokens[-1].lastgroup not in ("number", "name"):
            raise self.unexpected()
        token = self.tokens.pop()
        text = token.group()
        if token.lastgroup == "number":
            if math.isinf(float(text)):
                raise InputError(f"{quote(text)} is too large for a floating-point number")
            return number(float(text))
        if text in FUNCTIONS:
            return self.call(text)
        if text not in self.known:
            raise InputError(
                f"unknown name {quote(text)}; the names here are {', '.join(self.known)}, "
                f"and the functions are {', '.join(FUNCTIONS)}"
            )
        return self.known[text]

    def call(self, function: str) -> Expression:
        if not self.accept("("):
            raise InputError(f"{function} needs brackets around its argument, as in {function}(x)")
        args = [self.sum()]
        while self.accept(","):
            args.append(self.sum())
        several = function in ("min", "max")
        if several != (len(args) > 1):
            wanted = "two or more arguments" if several else "one argument"
            raise InputError(f"{function} takes {wanted}, not {len(args)}")
        return self.closed(apply(function, *args))

    def closed(self, inside: Expression) -> Expression:
        if not self.accept(")"):
            raise self.unexpected()
        return inside
