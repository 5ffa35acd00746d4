"""The operator's inputs, in any of their forms, as values at points."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from fbno_problem import Array, Expression, InputError, Problem, coordinates, separate

Function: TypeAlias = (
    "float | str | Expression | Tensor | Array | Callable[[Tensor], Any] | Sequence[Function]"
)
"""A number, an expression, values at the operator's own points, a callable on points, or a list of these."""
Parameters = Mapping[str, Tensor | Array | Sequence[float] | float]
"""For each symbol in an expression, its value for each member."""

_MISFIT = 0.02  # the most that the coarsest boundary fit leaves, relatively
_CACHED = 2**18  # values in a block of members


def _extremum(pairwise: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Any, Any], Tensor]:
    def apply(a: Any, b: Any) -> Tensor:
        like = a if isinstance(a, Tensor) else b
        a, b = (
            torch.as_tensor(v, dtype=like.dtype if isinstance(like, Tensor) else torch.float64)
            for v in (a, b)
        )
        return pairwise(a, b)

    return apply


def _power(base: Any, exponent: Any) -> Any:
    """A u that should be zero on the boundary is slightly negative there, and must still have a root."""
    if isinstance(exponent, float) and not exponent.is_integer():
        base = torch.where(base > -_MISFIT * base.detach().nan_to_num(0).abs().max(), base.relu(), base)
    return base**exponent


_TORCH: dict[str, Callable[..., Any]] = {
    name: getattr(torch, name)
    for name in ("sin", "cos", "tan", "exp", "log", "sinh", "cosh", "tanh", "abs", "sign")
} | {"min": _extremum(torch.minimum), "max": _extremum(torch.maximum)}
_TORCH |= {"pow": _power, "sqrt": lambda base: _power(base, 0.5)}


def translate(expression: Expression, points: Tensor, symbols: Mapping[str, Tensor]) -> Tensor:
    """An expression at points (count, d), broadcast against the other symbols' values."""
    axes = dict(zip(coordinates(points.shape[1]), points.T.contiguous(), strict=True))
    value = expression.translate({**axes, **symbols}, _TORCH)
    return value if isinstance(value, Tensor) else points.new_tensor(value)


def _in_blocks(expression: Expression, points: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    """A few members at a time, so that the temporaries stay in cache."""
    used = [name for name in parameters if name in expression.symbols]
    if not used:
        return translate(expression, points, {})
    points = points.T.contiguous().T  # once, and not for each block
    columns = torch.broadcast_tensors(*(parameters[name] for name in used))
    blocks = zip(*(column.split(max(_CACHED // len(points), 1)) for column in columns), strict=True)
    return torch.cat([translate(expression, points, dict(zip(used, block, strict=True))) for block in blocks])


def _sample_expression(expression: Expression, points: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    pairs, rest = separate(expression, parameters)
    if len(pairs) < 2 or not parameters:
        return _in_blocks(expression, points, parameters)
    weights = torch.broadcast_tensors(
        points.new_ones(1, 1), *(translate(w, points, parameters) for w, _ in pairs)
    )
    shapes = [translate(shape, points, {}).expand(len(points)) for _, shape in pairs]
    return torch.cat(weights[1:], dim=1) @ torch.stack(shapes) + _in_blocks(rest, points, parameters)


class Inputs:
    """One batch of (f0, g), and perhaps other coefficients for alpha."""

    def __init__(
        self,
        problem: Problem,
        f0: Function,
        g: Function,
        alpha: Sequence[Function] | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        self.problem = problem
        self.parameters = {
            name: torch.as_tensor(values, dtype=torch.float64).reshape(-1, 1)
            for name, values in (parameters or {}).items()
        }
        if len({len(values) for values in self.parameters.values()} - {1}) > 1:
            counts = {name: len(values) for name, values in self.parameters.items()}
            raise InputError(f"each parameter needs one value for each member, but the counts are {counts}")
        if not all(map(len, self.parameters.values())):
            raise InputError("a parameter has no values; give one for each member")
        if not isinstance(alpha, list | tuple | Tensor | np.ndarray | None):
            raise InputError(
                f"alpha = {alpha!r}: must be a list of the coefficients of 1, u, u^2, ..., as in [0, 0, 1]"
            )
        self.f0, self.g = self._parsed("f0", f0), self._parsed("g", g)
        self.alpha = None if alpha is None else [self._parsed("f0", a) for a in alpha]

    @classmethod
    def of_members(cls, problem: Problem, members: Sequence[int]) -> "Inputs":
        return cls.of_rows(problem, problem.parameters(members))

    @classmethod
    def of_rows(cls, problem: Problem, rows: Tensor | Array) -> "Inputs":
        """The problem's data for rows of parameter values."""
        # The unnamed entry keeps their number, should there be no names.
        named = dict(zip(problem.parameter_names, rows.T, strict=True)) | {"": np.zeros(len(rows))}
        return cls(problem, problem.f0, problem.g, parameters=named)

    def _parsed(self, key: str, function: Function) -> Function:
        if isinstance(function, list | tuple):
            if not function:
                raise InputError(f"{key} is an empty list; give one entry for each member")
            return [self._parsed(key, item) for item in function]
        if not isinstance(function, str):
            return function
        ranges = {
            name: (values.min().item(), values.max().item()) for name, values in self.parameters.items()
        }
        return self.problem.parse(key, function, ranges)

    def sample(self, name: str, function: Function, points: Tensor, offered: int) -> Tensor:
        """Values (batch, points), where `points` are the first of the `offered` ones that tensors follow."""
        if isinstance(function, list | tuple):
            return torch.cat([self.sample(name, item, points, offered) for item in function])
        if isinstance(function, Expression):
            parameters = {key: values.to(points) for key, values in self.parameters.items()}
            values = _sample_expression(function, points, parameters)
        else:
            given = function(points.clone()) if callable(function) else function
            try:
                values = torch.as_tensor(given, dtype=points.dtype, device=points.device)
            except (TypeError, ValueError, RuntimeError):
                raise InputError(f"{name} gives a {type(given).__name__}, where numbers are needed") from None
            if values.ndim > 2 or (values.ndim and values.shape[-1] not in (1, len(points), offered)):
                count = len(points) if callable(function) else offered
                raise InputError(
                    f"{name} has the shape {tuple(values.shape)}, but needs ({count},) or (members, {count}): "
                    f"a value for each of the operator's {'boundary' if name == 'g' else 'source'}_points"
                )
        values = torch.atleast_2d(values)[:, : len(points)]
        rows: Tensor = values.expand(len(values), len(points))
        return rows

    def batched(self, *samples: Tensor) -> list[Tensor]:
        """The samples with one row for each member; a single row is shared."""
        counts = {len(values) for values in (*samples, *self.parameters.values())}
        if len(counts - {1}) > 1:
            raise InputError(f"the inputs must have one number of members, but have {sorted(counts - {1})}")
        return [values.expand(min(counts) and max(counts), -1) for values in samples]
