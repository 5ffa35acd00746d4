"""Expression trees: what the parser produces and each solver translates."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, reduce
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from ..errors import InputError

_SCALAR: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in ("sin", "cos", "tan", "exp", "log", "sqrt", "pow")},
    **{name: getattr(math, name) for name in ("sinh", "cosh", "tanh")},
    "abs": abs,
    "min": min,
    "max": max,
    "sign": lambda a: float((a > 0) - (a < 0)),
    "add": lambda *terms: sum(terms),
    "mul": lambda *factors: math.prod(factors),
    "div": operator.truediv,
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda *terms: reduce(operator.add, terms),
    "mul": lambda *factors: reduce(operator.mul, factors),
    "div": operator.truediv,
    "pow": operator.pow,
}


class Expression:
    """A number, a symbol, or an operation on other expressions.

    Equal trees are one object, so a repeated subexpression is evaluated once. Constants are folded:
    every operation has at least one argument that holds a symbol.
    """

    _interned: ClassVar[WeakValueDictionary[tuple[object, ...], Expression]] = WeakValueDictionary()

    op: str
    args: tuple[Expression, ...]
    value: float
    name: str
    symbols: frozenset[str]

    def __new__(
        cls, op: str, args: tuple[Expression, ...] = (), value: float = 0.0, name: str = ""
    ) -> Expression:
        key = (op, args, value, name)
        node = cls._interned.get(key)
        if node is None:
            node = cls._interned[key] = super().__new__(cls)
            node.op, node.args, node.value, node.name = key
            node.symbols = frozenset([name] if name else []).union(*(arg.symbols for arg in args))
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.op, self.args, self.value, self.name)

    @cached_property
    def _descendants(self) -> list[Expression]:
        done: dict[Expression, None] = {}
        stack = list(self.args)
        while stack:
            waiting = [arg for arg in stack[-1].args if arg not in done]
            if waiting:
                stack.extend(waiting)
            else:
                done[stack.pop()] = None
        return list(done)

    @property
    def nodes(self) -> list[Expression]:
        """Every distinct subexpression, each after its arguments."""
        return [*self._descendants, self]

    def fold(self, visit: Callable[[Expression, list[Any]], Any]) -> Any:
        """Compute `visit(node, results for its arguments)` from the leaves up, without recursion."""
        nodes = self.nodes
        last_user = {arg: node for node in nodes for arg in node.args}
        results: dict[Expression, Any] = {}
        for node in nodes:
            results[node] = visit(node, [results[arg] for arg in node.args])
            for arg in node.args:
                if last_user[arg] is node:
                    results.pop(arg, None)  # the results may be large arrays
        return results[self]

    def translate(self, symbols: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]) -> Any:
        """Evaluate with a solver's own values and functions.

        `functions` has the grammar's functions and `sign`; `min` and `max` take two arguments, of which
        one may be a float. Arithmetic uses Python's operators unless `functions` has `add`, `mul`,
        `div` or `pow`. A constant expression gives a float.
        """
        table = {**_ARITHMETIC, **functions}

        def visit(node: Expression, args: list[Any]) -> Any:
            if node.op == "number":
                return node.value
            if node.op == "symbol":
                return symbols[node.name]
            return reduce(table[node.op], args) if node.op in ("min", "max") else table[node.op](*args)

        return self.fold(visit)

    def __add__(self, other: Expression | float) -> Expression:
        return apply("add", self, other)

    def __mul__(self, other: Expression | float) -> Expression:
        return apply("mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Expression:
        return self * -1.0

    def __sub__(self, other: Expression | float) -> Expression:
        return self + -other

    def __rsub__(self, other: float) -> Expression:
        return -self + other

    def __truediv__(self, other: Expression | float) -> Expression:
        return apply("div", self, other)

    def __pow__(self, other: Expression | float) -> Expression:
        return apply("pow", self, other)

    def __repr__(self) -> str:
        return str(self.fold(_show))


def _show(node: Expression, args: list[str]) -> str:
    if not args:
        return node.name or (f"{node.value:.16g}" if node.value >= 0 else f"({node.value:.16g})")
    infix = {"add": " + ", "mul": "*", "div": "/", "pow": "^"}.get(node.op)
    return f"({infix.join(args)})" if infix else f"{node.op}({', '.join(args)})"


def number(value: float) -> Expression:
    return Expression("number", value=float(value) + 0.0)


def symbol(name: str) -> Expression:
    return Expression("symbol", name=name)


def coordinates(dimension: int) -> list[str]:
    """The symbols x1 .. xd, to which the parser also maps x, y and z."""
    return [f"x{axis + 1}" for axis in range(dimension)]


def axis_names(dimension: int) -> list[str]:
    """What a user calls the coordinates. Above three dimensions z could be the third axis or the last."""
    return list("xyz"[:dimension]) if dimension <= 3 else coordinates(dimension)


def offsets_from(point: Iterable[float]) -> list[Expression]:
    """Each coordinate of x - point."""
    return [symbol(f"x{axis}") - float(at) for axis, at in enumerate(point, 1)]


def squared_length(vector: Iterable[Expression]) -> Expression:
    return apply("add", *(entry**2 for entry in vector))


ZERO, ONE, U = number(0), number(1), symbol("u")


def apply(op: str, *operands: Expression | float) -> Expression:
    """An operation, with constants folded and additions of 0 and multiplications by 1 left out."""
    args = [arg if isinstance(arg, Expression) else number(arg) for arg in operands]
    if all(arg.op == "number" for arg in args):
        return _constant(op, args)
    if op in ("add", "mul"):
        args = [part for arg in args for part in (arg.args if arg.op == op else (arg,))]
        constant = _constant(op, [arg for arg in args if arg.op == "number"])
        if op == "mul" and constant is ZERO:
            return ZERO
        others = [arg for arg in args if arg.op != "number"]
        args = others if constant is (ZERO if op == "add" else ONE) else [constant, *others]
    elif op == "pow" and args[1] is ZERO:
        return ONE
    elif (op in ("pow", "div") and args[1] is ONE) or (op == "div" and args[0] is ZERO):
        return args[0]
    if len(args) == 1 and op in ("add", "mul"):
        return args[0]
    return Expression(op, tuple(args))


def _constant(op: str, args: list[Expression]) -> Expression:
    try:
        value = _SCALAR[op](*(arg.value for arg in args))
    except OverflowError:
        value = math.inf
    except ValueError, ZeroDivisionError:
        raise InputError(f"{Expression(op, tuple(args))} is not defined") from None
    if not math.isfinite(value):
        raise InputError(f"{Expression(op, tuple(args))} is too large for a floating-point number")
    return number(value)
