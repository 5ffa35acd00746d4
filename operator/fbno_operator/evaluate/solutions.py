"""A batch of the operator's outputs, as functions on the closed domain."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fbno_problem import AccuracyError, Array, InputError, SolveError

from ..bases import Combination, Derivative
from ..frozen import array
from ..green import repaid
from .constructed import ConstructedNetwork

_POINTS_AT_ONCE = 2048
UNDEFINED = "alpha takes the root of a negative number, for g or for the u that the data give"
OTHER_BRANCH = (
    "Picard's iteration ends at a solution that the heat flow is not seen to reach, from `guess` or else from "
    "the solution without alpha. The reference follows that flow"
)


@dataclass(frozen=True)
class Checked:
    """What checking found, for each member. The functions cost more, and are called when they are wanted."""

    error: Tensor
    causes: list[str]
    """What may be to blame if the error is too large, or an empty string."""
    contraction: Callable[[], Tensor]
    stable: Callable[[], Tensor]
    gradient_error: Callable[[], Tensor]

    @classmethod
    def join(cls, parts: Sequence[Checked]) -> Checked:
        def joined(name: str) -> Callable[[], Tensor]:
            return lambda: torch.cat([getattr(part, name)() for part in parts])

        error, causes = torch.cat([p.error for p in parts]), [cause for p in parts for cause in p.causes]
        return cls(error, causes, *map(joined, ("contraction", "stable", "gradient_error")))


class OperatorSolutions:
    """Call it for tensors with autograd, or use `evaluate` for arrays."""

    def __init__(
        self, operator: ConstructedNetwork, source: Tensor, w_g: Tensor, checked: Checked | None = None
    ) -> None:
        """u = w_g + G source, for values at the nodes and strengths of the poles."""
        self.operator, self.source, self.w_g = operator, source, w_g
        unknown = source.new_full((len(source),), torch.nan)
        self._checked = checked or Checked(
            unknown, [""] * len(source), unknown.clone, unknown.isfinite, unknown.clone
        )

    @classmethod
    def join(cls, batches: Sequence[OperatorSolutions]) -> OperatorSolutions:
        if not batches:
            raise InputError("no members were given")
        source, w_g = (torch.cat([getattr(batch, name) for batch in batches]) for name in ("source", "w_g"))
        return cls(batches[0].operator, source, w_g, Checked.join([batch._checked for batch in batches]))

    @cached_property
    def functions(self) -> Combination:
        # It is kept, so it must carry the gradient even if its first use needs none.
        with torch.inference_mode(False), torch.enable_grad():
            return self.operator.green.solve(self.source) + self.operator.green.harmonic(self.w_g)

    def __len__(self) -> int:
        return len(self.source)

    @property
    def error_estimate(self) -> Array:
        """Of the relative L2 error. Infinite where Picard diverges, and NaN if checking was off."""
        return array(self._checked.error)

    @cached_property
    def grad_error_estimate(self) -> Array:
        """Of the gradient's relative L2 error, likewise."""
        with torch.no_grad():
            return np.where(self.lost, np.inf, array(self._checked.gradient_error()))

    @cached_property
    def stable(self) -> NDArray[np.bool_]:
        """Whether the least eigenvalue of the linearised equation is positive. False if lost or unchecked."""
        with torch.no_grad():
            return np.asarray(self._checked.stable().cpu().numpy() & ~self.lost)

    @property
    def cause(self) -> str:
        """Why the first member that misses eps for a known reason does so, or an empty string."""
        failed = np.flatnonzero(~self.ok)
        return next(filter(None, (self._checked.causes[member] for member in failed)), "")

    @property
    def ok(self) -> NDArray[np.bool_]:
        """Whether each member meets the operator's eps."""
        return self.error_estimate <= self.operator.eps

    @property
    def lost(self) -> NDArray[np.bool_]:
        """Whether each member has no correct digit, as when Picard diverges. Its values are then NaN."""
        return self.error_estimate > 1

    @property
    def declined(self) -> NDArray[np.bool_]:
        """Whether each member fails for its branch or for unresolved data, and so may well have a solution."""
        return np.asarray(
            np.array([cause not in ("", UNDEFINED) for cause in self._checked.causes], dtype=bool) & ~self.ok
        )

    @property
    def picard_steps(self) -> NDArray[np.int64]:
        return np.full(len(self), self.operator.steps)

    @cached_property
    def contraction(self) -> Array:
        """The spectral radius of the plain Picard step. Above 1, it is damping that makes the steps converge."""
        with torch.no_grad():
            return array(self._checked.contraction())

    @property
    def details(self) -> dict[str, Any]:
        return self.operator.details

    def require_accurate(self, rows: Sequence[int] | None = None) -> None:
        """`rows` are the members' numbers in the error, if they are part of a larger call."""
        failed = np.flatnonzero(~self.ok)
        if not len(failed):
            return
        worst, eps = self.error_estimate[failed].max(), self.operator.eps
        if rows is not None:
            which = f"rows {np.take(rows, failed[:8]).tolist()}"
        elif len(self) == 1:
            which = "these inputs"
        else:
            which = f"{len(failed)} of {len(self)} inputs (rows {failed[:8].tolist()})"
        if (cause := self.cause) in (UNDEFINED, OTHER_BRANCH):
            raise SolveError(f"the operator has no answer for {which}: {cause}")
        if cause:
            raise AccuracyError(
                f"the operator misses eps = {eps:g} for {which}: {cause}, which it does not resolve. Build it "
                "from data like these, or use the reference"
            )
        if self.lost.any():
            raise SolveError(
                f"the operator has no answer for {which}: they are not finite, far from what it was built for, "
                "or Picard's iteration does not contract for them"
            )
        raise AccuracyError(
            f"the operator misses eps = {eps:g} for {which}, with an estimated error of {worst:.1e}. "
            "Build it from a problem whose family includes data like these"
        )

    def __call__(self, points: ArrayLike, order: int = 0) -> Tensor:
        """u, its gradient or its Hessian at points (count, d), or at (members, count, d) for each one's own."""
        if order not in (0, 1, 2):
            raise InputError(f"order = {order}: must be 0 for u, 1 for its gradient or 2 for its Hessian")
        t = torch.atleast_2d(self.operator.to_box(points))
        if t.ndim == 2:
            values = self._derivatives(partial(self._at, t), order)
        elif t.ndim == 3 and len(t) == len(self):
            each = (partial(self.functions[i : i + 1].at, own) for i, own in enumerate(t))
            values = torch.cat([self._derivatives(at, order) for at in each])
        else:
            raise InputError(
                f"points have the shape {tuple(t.shape)}, but need (count, d) or ({len(self)}, count, d)"
            )
        return self.masked(values)

    def masked(self, values: Tensor) -> Tensor:
        """In the caller's precision, with NaN in the rows of the lost members."""
        values = values.to(self.operator.green.dtype)
        if not (lost := self.lost).any():
            return values
        rows = torch.from_numpy(lost).to(values.device).view(-1, *[1] * (values.ndim - 1))
        return values.masked_fill(rows, torch.nan)

    def _at(self, t: Tensor, derivative: Derivative) -> Tensor:
        green = self.operator.green
        if t.requires_grad or not repaid(len(green.grid.nodes), min(len(t), _POINTS_AT_ONCE), len(self)):
            return self.functions.at(t, derivative)
        potentials = [self.source @ green.matrix(block, derivative) for block in t.split(_POINTS_AT_ONCE)]
        return torch.cat(potentials, dim=1) + green.harmonic(self.w_g).at(t, derivative)

    def _derivatives(self, at: Callable[[Derivative], Tensor], order: int) -> Tensor:
        """From derivatives in box coordinates."""
        if order == 0:
            return at(())
        matrix = self.operator.box.matrix
        d = len(matrix)
        distinct = {axes: at(axes) for axes in itertools.combinations_with_replacement(range(d), order)}
        ordered = [distinct[tuple(sorted(axes))] for axes in itertools.product(range(d), repeat=order)]
        values: Tensor = torch.stack(ordered, dim=-1).unflatten(-1, (d,) * order) @ matrix
        return values if order == 1 else matrix.T @ values

    def evaluate(self, points: ArrayLike, order: int = 0) -> Array:
        with torch.no_grad():
            return array(self(points, order))
