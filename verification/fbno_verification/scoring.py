"""Anyone's operator against the reference, in the norms of the rate study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from os import PathLike
from typing import Any

import numpy as np
from torch import nn

from fbno_problem import DEFAULT_EPS, Problem, Progress, require_eps
from fbno_problem.ranks import on_every_rank

from .batch import ground_truth, world
from .norms import NORMS, Error, Yardstick, norm_name
from .protocol import Operator, apply, inputs

SCORED_MEMBERS = 32
"""A family's first members, which `fbno train` holds out."""
REFERENCE_MARGIN = 10
"""The reference is this much more accurate than eps, and as much again for each derivative in a norm."""
_LOOSEST_EPS = 1e-3  # a coarser reference saves little, and would blur the error of a model that beats eps
_QUADRATURE_POINTS = 3000
_TRIAL_POINTS = 7
_SIZES = ("depth", "width", "rank", "lifting", "parameters")

Location = str | PathLike[str]


class Bench:
    """Some members' inputs and reference solutions. One bench measures any number of operators."""

    def __init__(
        self,
        problem: Problem,
        accuracy: float,
        members: Sequence[int] | None = None,
        stored: Location | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.members = list(range(min(problem.size, SCORED_MEMBERS)) if members is None else members)
        truth = ground_truth(problem, self.members, accuracy, stored, progress)
        self.reference_error = float(truth.error_estimate.max())
        self.yardstick = Yardstick(problem.domain, truth.quadrature(_QUADRATURE_POINTS), truth)
        self.inputs = inputs(problem, self.members)

    def errors(self, operator: Operator, norms: Sequence[str] = ("L2",)) -> dict[str, Error]:
        values = cache(lambda order: apply(operator, *self.inputs, self.yardstick.points, order))
        return {name: self.yardstick.error(values, name) for name in map(norm_name, norms)}


@dataclass(frozen=True)
class Score:
    eps: float
    errors: dict[str, Error]
    judged: list[str]
    """The norms in which eps was asked for."""
    members: list[int]
    reference_error: float
    """The reference's estimate of its own relative L2 error."""
    details: dict[str, Any]
    """The operator's build and sizes, each None unless it tells them."""

    def reached(self, norm: str) -> bool:
        """With the reference's own error counted against the operator."""
        return self.errors[norm].worst + self.reference_error <= self.eps

    @property
    def met(self) -> bool:
        return all(map(self.reached, self.judged))

    def worst_member(self, norm: str) -> int:
        return self.members[int(np.argmax(self.errors[norm].members))]

    @property
    def summary(self) -> str:
        found = ", ".join(
            f"{self.errors[norm].worst:.2e} in {norm} (member {self.worst_member(norm)})"
            for norm in self.judged
        )
        return (
            f"the operator {'meets' if self.met else 'misses'} eps = {self.eps:g}: its worst relative error "
            f"over {len(self.members)} member{'s' * (len(self.members) > 1)} is {found}, against a reference "
            f"with an estimated error of {self.reference_error:.1e}"
        )


def score(
    operator: Operator,
    problem: Problem,
    eps: float = DEFAULT_EPS,
    norms: Sequence[str] | None = None,
    stored: Location | None = None,
    progress: Progress | None = None,
    *,
    members: Sequence[int] | None = None,
) -> Score:
    """Whether an operator meets eps in all of `norms`.

    By default eps is for L2, and the other norms without derivatives are measured too.
    """
    require_eps(eps)
    judged = [norm_name(typed) for typed in ([norms] if isinstance(norms, str) else norms or ["L2"])]
    measured = judged if norms else [name for name, norm in NORMS.items() if not norm.order]
    order = max(NORMS[name].order for name in measured)
    chosen = range(min(problem.size, SCORED_MEMBERS)) if members is None else members
    if len(chosen):  # a faulty operator should fail before the reference's work, and not after it
        trial = problem.domain.interior(_TRIAL_POINTS)
        on_every_rank(world(), lambda: apply(operator, *inputs(problem, chosen), trial, order))
    accuracy = min(eps, _LOOSEST_EPS) / REFERENCE_MARGIN ** (1 + order)
    bench = Bench(problem, accuracy, chosen, stored, progress)
    errors = on_every_rank(world(), lambda: bench.errors(operator, measured))
    return Score(eps, errors, judged, bench.members, bench.reference_error, details(operator))


def details(operator: object) -> dict[str, Any]:
    """What the operator's own `details` say. A module's weights are counted, a complex one as two."""
    told = getattr(operator, "details", None)
    told = told if isinstance(told, Mapping) else {}
    sizes = {key: int(told[key]) if isinstance(told.get(key), int | np.integer) else None for key in _SIZES}
    if sizes["parameters"] is None and isinstance(operator, nn.Module):
        sizes["parameters"] = sum(w.numel() * (1 + w.is_complex()) for w in operator.parameters())
    return {"build": str(told.get("build", "external")), **sizes}
