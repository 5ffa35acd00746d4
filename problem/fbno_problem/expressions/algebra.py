"""Derivatives of expression trees, and the structure that solvers exploit."""

from collections.abc import Callable, Collection
from functools import reduce
from itertools import zip_longest

from .tree import ONE, ZERO, Expression, apply

# Above this degree an expansion in monomials loses too many digits to cancellation.
MAX_DEGREE = 24

_OUTER: dict[str, Callable[[Expression], Expression]] = {
    "sin": lambda a: apply("cos", a),
    "cos": lambda a: -apply("sin", a),
    "tan": lambda a: 1 + apply("tan", a) ** 2,
    "exp": lambda a: apply("exp", a),
    "log": lambda a: ONE / a,
    "sqrt": lambda a: ONE / (2 * apply("sqrt", a)),
    "sinh": lambda a: apply("cosh", a),
    "cosh": lambda a: apply("sinh", a),
    "tanh": lambda a: 1 - apply("tanh", a) ** 2,
    "abs": lambda a: apply("sign", a),
    "sign": lambda a: ZERO,
}


def derivative(expression: Expression, name: str) -> Expression:
    """The partial derivative by a symbol. At a kink it is the mean of the two sides."""

    def visit(node: Expression, slopes: list[Expression]) -> Expression:
        if name not in node.symbols:
            return ZERO
        match node.op, node.args:
            case "symbol", _:
                return ONE
            case "add", _:
                return apply("add", *slopes)
            case "mul", args:
                return _product_rule(args, slopes)[1]
            case "div", (_, bottom):
                return (slopes[0] - node * slopes[1]) / bottom
            case "pow", (base, power):
                growth = ZERO if slopes[1] is ZERO else node * apply("log", base) * slopes[1]
                return power * base ** (power - 1) * slopes[0] + growth
            case "min" | "max", (best, *others):
                slope = slopes[0]
                for other, other_slope in zip(others, slopes[1:], strict=True):
                    side = apply("sign", best - other if node.op == "max" else other - best)
                    slope = 0.5 * (1 + side) * slope + 0.5 * (1 - side) * other_slope
                    best = apply(node.op, best, other)
                return slope
        return _OUTER[node.op](node.args[0]) * slopes[0]

    result: Expression = expression.fold(visit)
    return result


def _product_rule(factors: tuple[Expression, ...], slopes: list[Expression]) -> tuple[Expression, Expression]:
    """A product and its derivative, by halves so that n factors cost n log n."""
    if len(factors) == 1:
        return factors[0], slopes[0]
    half = len(factors) // 2
    left, left_slope = _product_rule(factors[:half], slopes[:half])
    right, right_slope = _product_rule(factors[half:], slopes[half:])
    return left * right, left_slope * right + left * right_slope


def polynomial_in(expression: Expression, name: str) -> list[Expression] | None:
    """The coefficients of 1, name, name^2, ..., or None if that is not a polynomial of modest degree."""

    def times(a: list[Expression] | None, b: list[Expression] | None) -> list[Expression] | None:
        if a is None or b is None or len(a) + len(b) - 2 > MAX_DEGREE:
            return None
        return [
            apply("add", *(a[i] * b[k - i] for i in range(len(a)) if 0 <= k - i < len(b)))
            for k in range(len(a) + len(b) - 1)
        ]

    def visit(node: Expression, parts: list[list[Expression] | None]) -> list[Expression] | None:
        if name not in node.symbols:
            return [node]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts):
            return None
        match node.op, node.args:
            case "symbol", _:
                return [ZERO, ONE]
            case "add", _:
                return [apply("add", *terms) for terms in zip_longest(*known, fillvalue=ZERO)]
            case "mul", _:
                return reduce(times, parts)
            case "div", (_, bottom) if name not in bottom.symbols:
                return [term / bottom for term in known[0]]
            case "pow", (_, power) if power.op == "number" and power.value in range(1, MAX_DEGREE + 1):
                return reduce(times, parts[:1] * int(power.value))
        return None

    coefficients: list[Expression] | None = expression.fold(visit)
    while coefficients and len(coefficients) > 1 and coefficients[-1] is ZERO:
        coefficients.pop()
    return coefficients


def separate(
    expression: Expression, parameters: Collection[str]
) -> tuple[list[tuple[Expression, Expression]], Expression]:
    """Split into the sum of (factor in the parameters) * (factor without them), and a rest.

    Over a family the pairs are then one matrix product, and only the rest is evaluated per member.
    """
    names = frozenset(parameters)

    def factors(term: Expression) -> tuple[Expression, Expression] | None:
        parts = term.args if term.op == "mul" else (term,)
        weights = [part for part in parts if part.symbols <= names]
        shapes = [part for part in parts if part.symbols and not part.symbols & names]
        if len(weights) + len(shapes) < len(parts):
            return None
        return apply("mul", *weights), apply("mul", *shapes)

    terms = expression.args if expression.op == "add" else (expression,)
    split = [factors(term) for term in terms]
    rest = apply("add", *(term for term, pair in zip(terms, split, strict=True) if pair is None))
    return [pair for pair in split if pair is not None], rest
