"""Anyone's operator against the reference, in the norms of the rate study."""

from collections.abc import Mapping, Sequence
from functools import cache
from os import PathLike
from typing import Any

import numpy as np
from torch import nn

from fbno_problem import DEFAULT_EPS, Problem, Progress, require_eps
from fbno_problem.ranks import on_every_rank

from ..batch import ground_truth
from ..measure import NORMS, Error, ErrorQuadrature, Score, norm_name
from ..mpi import world
from ..protocol import Operator, apply, inputs

SCORED_MEMBERS = 32
"""A family's first members, which `fbno train` holds out."""
REFERENCE_MARGIN = 10
"""The reference is this much more accurate than eps, and as much again for each derivative in a norm."""
_LOOSEST_EPS = 1e-3  # a coarser reference saves little, and would blur the error of a model that beats eps
_QUADRATURE_POINTS = 3000
_TRIAL_POINTS = 7
_SIZES = ("depth", "width", "rank", "lifting", "parameters")

Location = str | PathLike[str]


def _scored(problem: Problem, members: Sequence[int] | None) -> list[int]:
    return list(range(min(problem.size, SCORED_MEMBERS)) if members is None else members)


class ReferenceSet:
    """Some members' inputs and reference solutions. One set measures any number of operators."""

    def __init__(
        self,
        problem: Problem,
        accuracy: float,
        members: Sequence[int] | None = None,
        stored: Location | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.members = _scored(problem, members)
        truth = ground_truth(problem, self.members, accuracy, stored, progress)
        self.reference_error = float(truth.error_estimate.max())
        self.quadrature = ErrorQuadrature(problem.domain, truth.quadrature(_QUADRATURE_POINTS), truth)
        self.inputs = inputs(problem, self.members)

    def errors(self, operator: Operator, norms: Sequence[str] = ("L2",)) -> dict[str, Error]:
        values = cache(lambda order: apply(operator, *self.inputs, self.quadrature.points, order))
        return {name: self.quadrature.error(values, name) for name in map(norm_name, norms)}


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
    chosen = _scored(problem, members)
    if chosen:  # a faulty operator should fail before the reference's work, and not after it
        trial = problem.domain.interior(_TRIAL_POINTS)
        on_every_rank(world(), lambda: apply(operator, *inputs(problem, chosen), trial, order))
    accuracy = min(eps, _LOOSEST_EPS) / REFERENCE_MARGIN ** (1 + order)
    references = ReferenceSet(problem, accuracy, chosen, stored, progress)
    errors = on_every_rank(world(), lambda: references.errors(operator, measured))
    return Score(eps, errors, judged, references.members, references.reference_error, details(operator))


def details(operator: object) -> dict[str, Any]:
    """What the operator's own `details` say. A module's weights are counted, a complex one as two."""
    told = getattr(operator, "details", None)
    told = told if isinstance(told, Mapping) else {}
    sizes = {key: int(told[key]) if isinstance(told.get(key), int | np.integer) else None for key in _SIZES}
    if sizes["parameters"] is None and isinstance(operator, nn.Module):
        sizes["parameters"] = sum(w.numel() * (2 if w.is_complex() else 1) for w in operator.parameters())
    return {"build": str(told.get("build", "external")), **sizes}
