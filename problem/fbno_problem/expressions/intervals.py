"""Interval arithmetic on expressions: bounds that hold on a whole box, as samples cannot.

See Moore, Kearfott and Cloud, Introduction to Interval Analysis (2009). Rounding is not directed. Where a
function is undefined on part of an interval, the bounds are for the rest.
"""

from collections.abc import Callable, Mapping
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .algebra import derivative
from .tree import Expression, apply, coordinates, symbol


class Interval(NamedTuple):
    """The ends are numbers or arrays, and may be infinite."""

    low: Any
    high: Any

    @property
    def magnitude(self) -> Any:
        return np.maximum(-self.low, self.high)

    @property
    def least_magnitude(self) -> Any:
        return np.maximum(np.maximum(self.low, -self.high), 0.0)


def _add(a: Interval, b: Interval) -> Interval:
    return Interval(np.fmax(a.low + b.low, -np.inf), np.fmin(a.high + b.high, np.inf))


def _multiply(a: Interval, b: Interval) -> Interval:
    products = [x * y for x in a for y in b]
    # NaN is zero times infinity. It is skipped, and if every product is NaN then one factor is zero.
    low, high = reduce(np.fmin, products), reduce(np.fmax, products)
    return Interval(np.where(np.isnan(low), 0.0, low), np.where(np.isnan(high), 0.0, high))


def _reciprocal(a: Interval) -> Interval:
    low, high = np.divide(1.0, a.high), np.divide(1.0, a.low + 0.0)
    return Interval(
        np.where((a.low < 0) & (a.high >= 0), -np.inf, low),
        np.where((a.low <= 0) & (a.high > 0), np.inf, high),
    )


def _rising(function: Callable[[Any], Any], least: float = -np.inf) -> Callable[[Interval], Interval]:
    return lambda a: Interval(*(function(np.maximum(end, least)) for end in a))


def _absolute(a: Interval) -> Interval:
    return Interval(a.least_magnitude, a.magnitude)


def _power(base: Interval, exponent: Interval) -> Interval:
    if np.ndim(exponent.low) or exponent.low != exponent.high:
        return _rising(np.exp)(_multiply(exponent, _rising(np.log, 0.0)(base)))
    power = float(exponent.low)
    if power < 0:
        return _reciprocal(_power(base, Interval(-power, -power)))
    raised = _rising(lambda end: end**power, -np.inf if power.is_integer() else 0.0)
    return raised(_absolute(base) if power % 2 == 0 else base)


def _holds(a: Interval, point: float, period: float) -> Any:
    return point + period * np.ceil((a.low - point) / period) <= a.high


def _cosine(a: Interval) -> Interval:
    ends = np.cos(a.low), np.cos(a.high)
    return Interval(
        np.where(_holds(a, np.pi, 2 * np.pi), -1.0, np.fmax(np.minimum(*ends), -1.0)),
        np.where(_holds(a, 0.0, 2 * np.pi), 1.0, np.fmin(np.maximum(*ends), 1.0)),
    )


def _tangent(a: Interval) -> Interval:
    pole = _holds(a, np.pi / 2, np.pi)
    return Interval(np.where(pole, -np.inf, np.tan(a.low)), np.where(pole, np.inf, np.tan(a.high)))


_UNARY: dict[str, Callable[[Interval], Interval]] = {
    **{name: _rising(getattr(np, name)) for name in ("exp", "sinh", "tanh", "sign")},
    **{name: _rising(getattr(np, name), 0.0) for name in ("log", "sqrt")},
    "abs": _absolute,
    "cosh": lambda a: _rising(np.cosh)(_absolute(a)),
    "cos": _cosine,
    "sin": lambda a: _cosine(Interval(a.low - np.pi / 2, a.high - np.pi / 2)),
    "tan": _tangent,
}
_BINARY: dict[str, Callable[[Interval, Interval], Interval]] = {
    "add": _add,
    "mul": _multiply,
    "div": lambda a, b: _multiply(a, _reciprocal(b)),
    "pow": _power,
    "min": lambda a, b: Interval(*map(np.minimum, a, b, strict=True)),
    "max": lambda a, b: Interval(*map(np.maximum, a, b, strict=True)),
}


def _operate(op: str, args: list[Interval]) -> Interval:
    return _UNARY[op](*args) if op in _UNARY else reduce(_BINARY[op], args)


@np.errstate(all="ignore")
def enclose(expression: Expression, symbols: Mapping[str, Interval]) -> Interval:
    """The natural interval extension. It is too wide where a symbol appears more than once."""

    def visit(node: Expression, args: list[Interval]) -> Interval:
        if args:
            return _operate(node.op, args)
        return symbols[node.name] if node.name else Interval(np.float64(node.value), np.float64(node.value))

    result: Interval = expression.fold(visit)
    return result


class _OnBox(NamedTuple):
    centre: Interval
    whole: Interval
    change: Interval | None
    """(d, boxes): each partial derivative times the box's half side. None for a constant."""


@np.errstate(all="ignore")
def enclose_on_boxes(
    expression: Expression, centres: Array, sides: Array | float, others: Mapping[str, Interval]
) -> Interval:
    """Bounds on cubes, with the other symbols in their intervals.

    Every node is also bounded by its mean value form, whose excess falls as the square of the side.
    """
    count, d = centres.shape
    half = np.broadcast_to(np.divide(sides, 2), count)
    leaves = {name: _OnBox(value, value, None) for name, value in others.items()}
    for name, x, axis in zip(coordinates(d), centres.T, np.eye(d)[:, :, None] * half, strict=True):
        leaves[name] = _OnBox(Interval(x, x), Interval(x - half, x + half), Interval(axis, axis))

    def visit(node: Expression, args: list[_OnBox]) -> _OnBox:
        if not args:
            value = Interval(np.float64(node.value), np.float64(node.value))
            return leaves[node.name] if node.name else _OnBox(value, value, None)
        return _chain(node.op, *args) if len(args) == 1 else reduce(lambda a, b: _chain(node.op, a, b), args)

    whole: Interval = expression.fold(visit).whole
    return Interval(*(np.broadcast_to(end, count) for end in whole))


@cache
def _partial(op: str, arguments: int, by: int) -> Expression:
    return derivative(apply(op, *map(symbol, "ab"[:arguments])), "ab"[by])


def _chain(op: str, *args: _OnBox) -> _OnBox:
    """One operation, with the chain rule."""
    wholes = [arg.whole for arg in args]
    centre, whole = _operate(op, [arg.centre for arg in args]), _operate(op, wholes)
    changes = []
    for k, arg in enumerate(args):
        if arg.change is None:
            continue
        slope = enclose(_partial(op, len(args), k), dict(zip("ab", wholes, strict=False)))
        if op == "sign":
            slope = Interval(0.0, np.where(whole.low < whole.high, np.inf, 0.0))
        changes.append(arg.change if op == "add" else _multiply(slope, arg.change))
    if not changes:
        return _OnBox(centre, whole, None)
    change = reduce(_add, changes)
    reach = change.magnitude.sum(axis=0)
    return _OnBox(
        centre,
        Interval(np.fmax(whole.low, centre.low - reach), np.fmin(whole.high, centre.high + reach)),
        change,
    )
