"""Find where data are undefined, before a solver turns that into NaN or steps over it.

Samples alone miss the plane on which 1/x fails, so each denominator, logarithm and root is
minimised over the domain and the parameters.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..arrays import Array
from ..domains import Domain, show_point
from ..errors import InputError
from ..expressions import Expression, apply, evaluate

_SAMPLES, _STARTS, _TRIALS = 4096, 8, 24
_RADII = np.geomspace(0.3, 1e-12, 70)  # of the shrinking random search, in domain sizes
# A minimum is a zero if it is this much smaller than the values _NEARBY it. A merely small value is not.
_NEARBY, _DROP = 1e-4, 1e-3
_ROUNDING = 1e-7  # how far below zero, relative to its largest value, a root's argument may round


def _guards(expression: Expression) -> Iterator[tuple[Expression, str, str]]:
    """Each (argument, what it must be, what fails otherwise) that does not depend on u."""
    for node in expression.nodes:
        if node.op == "div":
            yield node.args[1], "nonzero", "a denominator is zero"
        elif node.op == "tan":
            yield apply("cos", node.args[0]), "nonzero", "tan is infinite"
        elif node.op == "log":
            yield node.args[0], "nonnegative", "log has a negative argument"
            yield node.args[0], "nonzero", "log has the argument zero"
        elif is_root(node):
            yield node.args[0], "nonnegative", "a negative number has a root or a fractional power"
        if node.op == "pow" and node.args[1].value < 0:
            yield node.args[0], "nonzero", "zero has a negative power"


def is_root(node: Expression) -> bool:
    fractional = node.op == "pow" and (node.args[1].op != "number" or not node.args[1].value.is_integer())
    return node.op == "sqrt" or fractional


def has_kinks(expression: Expression, name: str = "") -> bool:
    """Whether some derivative may jump or be infinite: one by the named symbol, or by any."""
    nodes = (node for node in expression.nodes if not name or name in node.symbols)
    return any(node.op in ("abs", "min", "max", "sign") or is_root(node) for node in nodes)


def require_defined(
    expression: Expression, domain: Domain, ranges: Mapping[str, tuple[float, float]], on_boundary: bool
) -> Expression:
    """Raise InputError unless the expression is finite on the closed domain, or on its boundary.

    Returns the expression with its roots' arguments clamped at zero, so that sqrt(1 - x^2) survives
    a boundary point that rounding put outside. What depends on u is left to the solvers.
    """
    if not expression.symbols:
        return expression
    search = _RandomSearch(domain, {k: v for k, v in ranges.items() if k in expression.symbols}, on_boundary)
    for argument, need, failure in dict.fromkeys(_guards(expression)):
        if "u" not in argument.symbols and (state := search.violation(argument, need)) is not None:
            raise InputError(f"is not defined {search.describe(state)}, where {failure}")
    clamped: Expression = expression.fold(_clamp)
    in_u = [node for node in clamped.nodes if "u" in node.symbols]
    coefficients = [arg for node in in_u for arg in node.args if "u" not in arg.symbols]
    for part in coefficients if in_u else [clamped]:
        finite = np.isfinite(search.values(part, search.states))
        if not finite.all():
            raise InputError(f"is not a finite number {search.describe(search.states[finite.argmin()])}")
    return clamped


def _clamp(node: Expression, args: list[Expression]) -> Expression:
    if is_root(node) and "u" not in args[0].symbols:
        args[0] = apply("max", args[0], 0)
    return apply(node.op, *args) if args else node


class _RandomSearch:
    """States are rows of a point's coordinates followed by the parameters."""

    def __init__(self, domain: Domain, ranges: Mapping[str, tuple[float, float]], on_boundary: bool) -> None:
        self.domain, self.names, self.on_boundary = domain, list(ranges), on_boundary
        self.random = np.random.default_rng(0)
        self.low, self.high = np.array(list(ranges.values()), dtype=float).reshape(-1, 2).T
        self.scales = np.concatenate([np.full(domain.dimension, domain.size), self.high - self.low])
        points = domain.boundary(_SAMPLES).points
        if not on_boundary:
            points = np.vstack([points, domain.interior(_SAMPLES)])
        parameters = self.random.uniform(self.low, self.high, (len(points), len(ranges)))
        self.states = np.hstack([points, parameters])

    def values(self, expression: Expression, states: Array) -> Array:
        d = self.domain.dimension
        parameters = {name: states[..., d + i] for i, name in enumerate(self.names)}
        return evaluate(expression, states[..., :d], parameters)

    def around(self, states: Array, radius: float) -> Array:
        """Allowed states near each of `states`, the first being that state itself."""
        d = self.domain.dimension
        steps = self.random.normal(size=(len(states), _TRIALS, len(self.scales)))
        steps[:, 0] = 0
        trials = (states[:, None] + radius * self.scales * steps).reshape(-1, len(self.scales))
        trials[:, d:] = trials[:, d:].clip(self.low, self.high)
        stray = np.flatnonzero(self.on_boundary | ~self.domain.inside(trials[:, :d]))
        if len(stray):
            trials[stray, :d] = self.domain.nearest(trials[stray, :d]).points
        return np.asarray(trials.reshape(steps.shape))

    def minimise(self, objective: Callable[[Array], Array]) -> Array:
        best = self.states[np.argsort(objective(self.states))[:_STARTS]]
        for radius in _RADII:
            trials = self.around(best, radius)
            best = trials[np.arange(len(best)), np.nan_to_num(objective(trials), nan=np.inf).argmin(axis=1)]
        return best[np.argsort(objective(best))[:1]]

    def violation(self, argument: Expression, need: str) -> Array | None:
        def objective(states: Array) -> Array:
            values = self.values(argument, states)
            return np.abs(values) if need == "nonzero" else values

        best = self.minimise(objective)
        if need == "nonzero":
            failed = objective(best)[0] <= _DROP * objective(self.around(best, _NEARBY)).max()
        else:
            failed = objective(best)[0] < -_ROUNDING * np.abs(objective(self.states)).max()
        return best[0] if failed else None

    def describe(self, state: Array) -> str:
        d = self.domain.dimension
        point = np.round(state[:d] / self.domain.size, 5) * self.domain.size + 0.0
        values = "".join(f", {name} = {value:.5g}" for name, value in zip(self.names, state[d:], strict=True))
        return f"at the {'boundary point' if self.on_boundary else 'point'} {show_point(point, 5)}{values}"
