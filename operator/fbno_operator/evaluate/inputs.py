"""The operator's inputs, in any of their forms, as values at points."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fbno_problem import Array, Expression, InputError, Problem, coordinates, polynomial_in
from fbno_problem.screening import Features, is_smooth, narrow_features

from ..frozen import array, tensor
from ..network import Pointwise, exact_alpha, horner, sample_expression, translate_in_blocks
from .features import confirmed_features, features_in_u, narrow_wells

type Function = float | str | Expression | Tensor | Array | Callable[[Tensor], Any] | Sequence[Function]
"""A number, an expression, values at the operator's own points, a callable on points, or a list of these."""
Parameters = Mapping[str, Tensor | Array | Sequence[float] | float]
"""For each symbol in an expression, its value for each member."""

_GUESS_POINTS = 4096  # enough to show a peak that is too wide to be found as a narrow feature


def _real(name: str, given: Any, like: Tensor) -> Tensor:
    """Torch would drop imaginary parts."""
    try:
        if not _has_complex(given):
            return torch.as_tensor(given, dtype=like.dtype, device=like.device)
    except TypeError, ValueError, RuntimeError:
        raise InputError(f"{name} gives a {type(given).__name__}, where numbers are needed") from None
    raise InputError(f"{name} is complex, but the equation is real; give real numbers")


def _has_complex(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(map(_has_complex, given))
    return given.is_complex() if isinstance(given, Tensor) else bool(np.iscomplexobj(given))


def _wrapped(function: Any) -> tuple[Expression, Mapping[str, Array]] | None:
    """The expression and the parameters behind a callable that is some members' f0 or g, as scoring makes them."""
    problem, name = getattr(function, "problem", None), getattr(function, "name", None)
    if isinstance(problem, Problem) and name in ("f0", "g") and hasattr(function, "parameters"):
        return getattr(problem, name), problem.named(function.parameters)
    return None


def _shared(features: Features, rows: int, count: int) -> Features:
    """The features of an input with so many rows, for `count` members. If rows are not members, each has all."""
    if rows == count:
        return features
    copies = features[np.tile(np.arange(len(features)), count)]
    return replace(copies, members=np.repeat(np.arange(count), len(features)))


class Inputs:
    """One batch of (f0, g), and perhaps other coefficients for alpha."""

    def __init__(
        self,
        problem: Problem,
        f0: Function,
        g: Function,
        alpha: Sequence[Function] | None = None,
        parameters: Parameters | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        """Callables are given points of this `dtype`."""
        self.problem, self._dtype = problem, dtype
        self.parameters = {
            name: _real(f"the parameter {name}", values, tensor(0)).reshape(-1, 1)
            for name, values in (parameters or {}).items()
        }
        if len({len(values) for values in self.parameters.values()} - {1}) > 1:
            counts = {name: len(values) for name, values in self.parameters.items()}
            raise InputError(f"each parameter needs one value for each member, but the counts are {counts}")
        if not all(map(len, self.parameters.values())):
            raise InputError("a parameter has no values; give one for each member")
        listed = isinstance(alpha, list | tuple) or getattr(alpha, "ndim", 0) > 0
        if alpha is not None and not (listed and len(alpha)):
            raise InputError(
                f"alpha = {alpha!r}: must be a list of the coefficients of 1, u, u^2, ..., as in [0, 0, 1]"
            )
        self.f0, self.g = self._parsed("f0", f0), self._parsed("g", g)
        self.alpha = None if alpha is None else [self._parsed("f0", a) for a in alpha]
        self._features: dict[bool, Features] = {}
        self._smooth: dict[bool, bool] = {}

    @classmethod
    def of_members(cls, problem: Problem, members: Sequence[int]) -> Inputs:
        return cls.of_rows(problem, problem.parameters(members))

    @classmethod
    def of_rows(cls, problem: Problem, rows: Tensor | Array) -> Inputs:
        """The problem's data for rows of parameter values."""
        named = dict(zip(problem.parameter_names, np.asarray(rows).T, strict=True))
        named[""] = np.zeros(len(rows))  # keeps their number, should there be no names
        return cls(problem, problem.f0, problem.g, parameters=named)

    def _parsed(self, key: str, function: Function) -> Function:
        if isinstance(function, list | tuple):
            if not function:
                raise InputError(f"{key} is an empty list; give one entry for each member")
            return [self._parsed(key, item) for item in function]
        if not isinstance(function, str):
            return function
        for name, values in self.parameters.items():
            if not values.isfinite().all():
                raise InputError(f"the parameter {name} has a value that is not finite; give finite numbers")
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
            values = sample_expression(function, points, parameters)
        else:
            given = (
                function(points.to(self._dtype or points.dtype, copy=True))
                if callable(function)
                else function
            )
            values = _real(name, given, points)
            if values.ndim > 2 or (values.ndim and values.shape[-1] not in (1, len(points), offered)):
                count = len(points) if callable(function) else offered
                raise InputError(
                    f"{name} has the shape {tuple(values.shape)}, but needs ({count},) or (members, {count}): "
                    f"a value for each of the operator's {'boundary' if name == 'g' else 'source'}_points"
                )
        values = torch.atleast_2d(values)[:, : len(points)]
        rows: Tensor = values.expand(len(values), len(points))
        return rows

    def guess(self, points: Tensor) -> Tensor | None:
        """Where the heat flow starts, if the problem says so: a row for each member, or one for all."""
        if (guess := self.problem.guess) is None:
            return None
        given = self._guess_parameters()
        if missing := sorted(guess.symbols - {*coordinates(points.shape[1]), *given}):
            raise InputError(
                f"guess = {self.problem.equation.guess!r} chooses the solution, and needs {', '.join(missing)}; "
                "give a value for each member in `parameters`"
            )
        values = translate_in_blocks(
            guess, points, {name: torch.as_tensor(v).to(points) for name, v in given.items()}
        )
        return values.expand(len(values) if values.ndim == 2 else 1, len(points))

    def guess_range(self, like: Tensor) -> Tensor:
        """The guess's least and greatest value, at its narrow features and many other points. A row as for `guess`."""
        guess, domain = self.problem.guess, self.problem.domain
        assert guess is not None
        given = {name: array(torch.as_tensor(v)) for name, v in self._guess_parameters().items()}
        peaks = narrow_features(guess, domain, given).centres
        points = np.vstack([domain.interior(_GUESS_POINTS), np.unique(peaks[domain.inside(peaks)], axis=0)])
        values = self.guess(like.new_tensor(points))
        assert values is not None
        return torch.stack(values.aminmax(dim=1), dim=1)

    def _guess_parameters(self) -> dict[str, Array | Tensor]:
        wrapped = _wrapped(self.f0) or _wrapped(self.g)
        return {**(wrapped[1] if wrapped else {}), **self.parameters}

    @property
    def polynomial_alpha(self) -> bool:
        return self.alpha is not None or polynomial_in(self.problem.alpha, "u") is not None

    def smooth(self, on_boundary: bool) -> bool:
        """Whether g, or else f0 and alpha, are expressions that are shown to hide nothing between nodes."""
        if on_boundary not in self._smooth:
            functions = [self.g] if on_boundary else [self.f0, *(self.alpha or [self.problem.alpha])]
            self._smooth[on_boundary] = self._is_smooth(functions)
        return self._smooth[on_boundary]

    def _is_smooth(self, function: Function) -> bool:
        if isinstance(function, list | tuple):
            return all(map(self._is_smooth, function))
        if (written := self._written(function)) is None:
            return isinstance(function, int | float)
        expression, values = written
        ranges = ((name, float(column.min()), float(column.max())) for name, column in values.items())
        # What holds for any parameters is remembered from one batch to the next.
        domain = self.problem.domain
        return is_smooth(expression, domain, ()) or is_smooth(expression, domain, tuple(ranges))

    def _written(self, function: Function) -> tuple[Expression, dict[str, Array]] | None:
        """Its expression, if it has one, and each member's values of the parameters in that."""
        if isinstance(function, Expression):
            expression, given = function, {name: v.detach().numpy() for name, v in self.parameters.items()}
        elif wrapped := _wrapped(function):
            expression, given = wrapped[0], dict(wrapped[1])
        else:
            return None
        return expression, {
            name: column[:, 0] for name, column in given.items() if name in expression.symbols
        }

    def data_features(self, count: int, on_boundary: bool) -> Features:
        """The narrow features of f0, or of g, for a batch of `count` members."""
        if on_boundary not in self._features:
            self._features[on_boundary] = self._narrow(self.g if on_boundary else self.f0, count, on_boundary)
        return self._features[on_boundary]

    def alpha_features(self, nodes: Array, u: Array) -> Features:
        """Those of alpha, for members whose values at the nodes are u."""
        problem, low, high = self.problem, u.min(axis=1), u.max(axis=1)
        if self.alpha is None:
            in_x = confirmed_features(problem.alpha, problem.domain, {}, u=(low, high))
            parts = [in_x, features_in_u(problem.alpha, problem.domain, nodes, u)]
            if "u" in problem.alpha.symbols and len(problem.alpha.symbols) > 1:
                if problem.guess is not None:
                    least, greatest = array(self.guess_range(tensor(0))).T
                    low, high = np.minimum(low, least), np.maximum(high, greatest)
                parts.append(narrow_wells(problem, low, high))
            return Features.join(parts, problem.dimension)
        terms, largest = [self._narrow(a, len(low), False) for a in self.alpha], np.maximum(-low, high)
        scaled = [replace(f, masses=f.masses * largest[f.members] ** h) for h, f in enumerate(terms)]
        return Features.join(scaled, problem.dimension)

    def _narrow(self, function: Function, count: int, on_boundary: bool) -> Features:
        """Tensors and plain callables have none that can be found: only samples show them."""
        domain = self.problem.domain
        if isinstance(function, list | tuple):
            each = len(function) == count
            parts = [self._narrow(item, 1 if each else count, on_boundary) for item in function]
            moved = [replace(part, members=part.members + i * each) for i, part in enumerate(parts)]
            return Features.join(moved, domain.dimension)
        if (written := self._written(function)) is None:
            return Features.join([], domain.dimension)
        expression, values = written
        found = confirmed_features(expression, domain, values, on_boundary)
        return _shared(found, max(map(len, values.values()), default=1), count)

    def at(self, points: Tensor, boundary: Tensor, offered: tuple[int, int] = (0, 0)) -> SampledInputs:
        """At points in the user's coordinates, which are the first of the `offered` ones that tensors follow."""
        samples = [
            self.sample("f0", self.f0, points, offered[0]),
            self.sample("g", self.g, boundary, offered[1]),
            *(self.sample("a coefficient of alpha", a, points, offered[0]) for a in self.alpha or ()),
        ]
        counts = {len(values) for values in (*samples, *self.parameters.values())} - {1}
        if 0 in counts:
            raise InputError("the inputs have no rows; give at least one member")
        if len(counts) > 1:
            raise InputError(f"the inputs must have one number of members, but have {sorted(counts)}")
        f0, g, *monomials = (values.expand(max(counts, default=1), -1) for values in samples)
        return SampledInputs(self, f0, g, monomials)


@dataclass(frozen=True)
class SampledInputs:
    """Each tensor has a row for each member."""

    inputs: Inputs
    f0: Tensor
    g: Tensor
    monomials: list[Tensor]
    """The coefficients of 1, u, u^2, ..., if they replace the problem's alpha."""

    def __len__(self) -> int:
        return len(self.f0)

    @property
    def depends_on_u(self) -> bool:
        return len(self.monomials) > 1 if self.monomials else "u" in self.inputs.problem.alpha.symbols

    def alpha(self, points: Tensor, part: slice = slice(None)) -> Pointwise:
        """The exact alpha on a part of the points at which f0 was sampled."""
        if self.monomials:
            return horner([a[:, part].detach() for a in self.monomials])
        return exact_alpha(self.inputs.problem.alpha, points[part])
