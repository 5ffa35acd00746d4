"""The problem's expressions, evaluated in torch."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from fbno_problem import Expression, coordinates, separate

_CACHED = 2**16  # values in a block of members


def _extremum(pairwise: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Any, Any], Tensor]:
    def apply(a: Any, b: Any) -> Tensor:
        like = a if isinstance(a, Tensor) else b
        dtype = like.dtype if isinstance(like, Tensor) else torch.float64
        return pairwise(torch.as_tensor(a, dtype=dtype), torch.as_tensor(b, dtype=dtype))

    return apply


def _clamped_power(base: Any, exponent: Any) -> Any:
    """A u that should be zero on the boundary is slightly negative there, and must still have a root."""
    fractional = isinstance(exponent, float) and not exponent.is_integer()
    return (base.relu() if fractional else base) ** exponent


_TORCH: dict[str, Callable[..., Any]] = {
    name: getattr(torch, name)
    for name in ("sin", "cos", "tan", "exp", "log", "sinh", "cosh", "tanh", "abs", "sign", "sqrt")
} | {"min": _extremum(torch.minimum), "max": _extremum(torch.maximum)}
_CLAMPED: dict[str, Callable[..., Any]] = _TORCH | {
    "pow": _clamped_power,
    "sqrt": lambda base: _clamped_power(base, 0.5),
}


def translate(expression: Expression, points: Tensor, symbols: Mapping[str, Tensor]) -> Tensor:
    """An expression at points (count, d), broadcast against the other symbols' values.

    In alpha a negative number's root is zero. A checked call refuses a u that relies on that beyond its error.
    """
    axes = dict(zip(coordinates(points.shape[1]), points.T.contiguous(), strict=True))
    value = expression.translate({**axes, **symbols}, _TORCH if "u" not in symbols else _CLAMPED)
    return value if isinstance(value, Tensor) else points.new_tensor(value)


def translate_in_blocks(expression: Expression, points: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    """A few members at a time, so that the temporaries stay in cache."""
    used = [name for name in parameters if name in expression.symbols]
    if not used or not points.is_cpu:
        return translate(expression, points, parameters)
    points = points.T.contiguous().T  # once, and not for each block
    columns = torch.broadcast_tensors(*(parameters[name] for name in used))
    blocks = zip(*(column.split(max(_CACHED // len(points), 1)) for column in columns), strict=True)
    return torch.cat([translate(expression, points, dict(zip(used, block, strict=True))) for block in blocks])


def sample_expression(expression: Expression, points: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    """Terms that are a parameter's function times a function of x are summed by one matrix product."""
    pairs, rest = separate(expression, parameters)
    if len(pairs) < 2 or not parameters:
        return translate_in_blocks(expression, points, parameters)
    weights = torch.broadcast_tensors(
        points.new_ones(1, 1), *(translate(w, points, parameters) for w, _ in pairs)
    )
    shapes = [translate(shape, points, {}).expand(len(points)) for _, shape in pairs]
    return torch.cat(weights[1:], dim=1) @ torch.stack(shapes) + translate_in_blocks(rest, points, parameters)
