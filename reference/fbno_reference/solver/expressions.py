"""The problem's expressions on fixed points, with everything that members share computed once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.introspect import opt_func_info

from fbno_problem import Expression, coordinates, polynomial_in, separate
from fbno_problem.expressions import apply, number

from ..arrays import Floats

# Up to here repeated products are faster than NumPy's power, which is slow for negative bases.
HIGHEST_PRODUCT = 32
# Where NumPy's tangent has vector instructions (AVX-512), it is ten times as fast as its sine. Elsewhere it is slower.
FAST_TANGENT = any(
    not target["current"].startswith("baseline")
    for target in opt_func_info("^tan$", "float64").get("tan", {}).values()
)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, float) and exponent in range(2, HIGHEST_PRODUCT + 1):
        half = _power(base, exponent // 2) if exponent >= 4 else base
        return half * half * base if exponent % 2 else half * half
    return np.power(base, exponent)


def _sin(x: Any) -> Any:
    """By the half angle."""
    t = np.tan(0.5 * x)
    return np.clip(2 * t / (1 + t * t), -1, 1)


def _cos(x: Any) -> Any:
    return 2 / (1 + np.square(np.tan(0.5 * x))) - 1


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f: getattr(np, f) for f in ("tan", "exp", "log", "sqrt", "sinh", "cosh", "tanh")},
    "sin": _sin if FAST_TANGENT else np.sin,
    "cos": _cos if FAST_TANGENT else np.cos,
    "abs": np.abs,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
    "pow": _power,
}


def _evaluate(expression: Expression, symbols: dict[str, Any]) -> Any:
    with np.errstate(all="ignore"):
        return expression.translate(symbols, FUNCTIONS)


class Field:
    """An expression at points (n, d), as a function of the symbols that are not coordinates."""

    def __init__(self, expression: Expression, points: Floats) -> None:
        self.count = len(points)
        axes = dict(zip(coordinates(points.shape[1]), np.ascontiguousarray(points.T), strict=True))
        self._known: dict[str, Any] = {}

        def keep(part: Expression) -> Expression:
            if not part.symbols or not part.symbols <= axes.keys():
                return part
            name = f"_{len(self._known)}"
            self._known[name] = _evaluate(part, axes)
            return Expression("symbol", name=name)

        def hoist(node: Expression, args: list[Expression]) -> Expression:
            if not args or node.symbols <= axes.keys():
                return node
            if node.op in ("add", "mul"):
                fixed = [arg for arg in args if arg.symbols <= axes.keys()]
                args = [apply(node.op, *fixed), *(arg for arg in args if arg not in fixed)]
            return apply(node.op, *map(keep, args))

        self._rest = keep(expression.fold(hoist))

    def __call__(self, **symbols: Floats) -> Floats:
        """Values that broadcast against (members, n)."""
        return np.asarray(_evaluate(self._rest, self._known | symbols))


class FamilyField:
    """f0 or g at points, as weights(parameters) @ shapes + rest(parameters)."""

    def __init__(self, expression: Expression, names: Sequence[str], points: Floats) -> None:
        self.names = names
        pairs, rest = separate(expression, names)
        self._weights = [weight for weight, _ in pairs]
        # One tree for all the shapes, so that what they have in common is computed once.
        together = Expression("stack", (number(0), *(shape for _, shape in pairs)))
        axes = dict(zip(coordinates(points.shape[1]), np.ascontiguousarray(points.T), strict=True))
        with np.errstate(all="ignore"):
            stacked = together.translate(axes, FUNCTIONS | {"stack": partial(_stack, len(points))})
        self.shapes: Floats = stacked[1:]
        self.rest = Field(rest, points) if rest.symbols else None

    def symbols(self, parameters: Floats) -> dict[str, Floats]:
        return dict(zip(self.names, parameters.T[:, :, None], strict=True))

    def weights(self, parameters: Floats) -> Floats:
        symbols = dict(zip(self.names, parameters.T, strict=True))
        return _stack(len(parameters), *(_evaluate(weight, symbols) for weight in self._weights)).T

    def __call__(self, parameters: Floats) -> Floats:
        """(members, points)."""
        values = self.weights(parameters) @ self.shapes
        return values + self.rest(**self.symbols(parameters)) if self.rest else values


def _stack(length: int, *rows: Any) -> Floats:
    stacked = np.empty((len(rows), length))
    for target, row in zip(stacked, rows, strict=True):
        target[:] = row
    return stacked


def _multiplies_sums(node: Expression) -> bool:
    factors = [arg for arg in node.args if "u" in arg.symbols]
    if node.op == "pow" or (node.op == "mul" and len(factors) > 1):
        return any(part.op == "add" and "u" in part.symbols for factor in factors for part in factor.nodes)
    return False


def horner_form(alpha: Expression) -> Expression:
    """The same function of u with fewer operations, if it is written as a sum of monomials."""
    u = Expression("symbol", name="u")
    coefficients = polynomial_in(alpha, "u")
    # Expanding (u - 300)^4, or (u - 300) (u - 301), would cancel digits.
    if coefficients is None or any(map(_multiplies_sums, alpha.nodes)):
        return alpha
    result = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = result * u + coefficient
    return result
