"""A reduced basis for one family, from its parameters to u at fixed points: POD with Q-DEIM.

A family's sources lie near a space of small dimension. The proper orthogonal decomposition (POD) of the network's
sources for some hundred drawn members gives a basis of it. Values at as many nodes, chosen by a pivoted QR
factorisation, fix a source (Q-DEIM: Drmac and Gugercin, 2016), so every step runs on those nodes alone.

Each member's misfit at some further nodes, its last increment, its size and how far it cancels are compared with
those of held-out members. A member that stands out, or lies outside the family's ranges, or has a narrow feature,
goes through the whole operator instead.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from itertools import islice, product

import numpy as np
import scipy.linalg
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import normalize

from fbno_problem import Array, InputError, Problem, Progress
from fbno_problem.families import Rows

from ..budget import REDUCED_BASIS_SHARE
from ..frozen import Frozen
from .flow import leads_to
from .inputs import Inputs
from .neural_operator import NeuralOperator
from .picard import Picard
from .solve import exact_equation

_DRAWS = (256, 768, 2048)  # members drawn for the basis, until it is well short of their number
_HELD_OUT, _FULLY_CHECKED = 128, 32
# A feature that few members have could escape the chosen nodes. So this many members' data are scanned at
# every node, and the most unusual join both the basis's members and the held-out ones.
_SCANNED, _UNUSUAL = 8192, 24
_NOISE = 1e-12  # a direction with this share of the largest singular value is rounding
_OVERSAMPLING = 1.2  # nodes for each basis function; the surplus steadies the fit and shows its misfit
_OUTLIER = 3.0  # times the largest misfit or increment of a held-out member
# The network's own error grows with u, and where u cancels. It is known only for the fully checked members.
_BEYOND_CHECKED = 1.5
_BATCH = 256  # members whose arrays stay in cache


class EmpiricalInterpolation(Frozen):
    """Functions of a family, from their values at a few points."""

    points: Tensor
    to_nodes: Tensor
    """From those values to their part of u at the chosen nodes."""
    to_outputs: Tensor
    misfit: Tensor
    """From those values to what the basis cannot fit of them."""


class ReducedBasis(Frozen):
    """`specialise` makes one. Call it with the parameters by name, or with `problem.parameters(members)`."""

    operator: NeuralOperator
    outputs: Tensor
    source: EmpiricalInterpolation | None
    """None if the family has no small basis. Every member then goes through the whole operator."""
    boundary: EmpiricalInterpolation | None
    coefficients: Tensor | None
    limits: Tensor | None

    @torch.no_grad()
    def forward(self, parameters: object = None, /, **named: object) -> Tensor:
        """u with the shape (members, points). Raises as the operator does for a member that it cannot solve."""
        problem = self.operator.problem
        if parameters is None and "parameters" not in problem.parameter_names:
            parameters = named.pop("parameters", None)
        if named and parameters is not None:
            raise InputError("give the parameters either as keywords or as one table, and not both")
        given = {name: _plain(column) for name, column in named.items()} if named else _plain(parameters)
        rows = np.asarray(problem.rows(given))
        values = torch.from_numpy(rows)
        u = self.outputs.new_empty(len(values), len(self.outputs), dtype=self.operator.green.dtype)
        usual = torch.zeros(len(values), dtype=torch.bool, device=u.device)
        if self.limits is not None:
            for start in range(0, len(values), _BATCH):
                batch = slice(start, start + _BATCH)
                u[batch], indicators = self.reduced(values[batch])
                usual[batch] = (indicators <= self.limits).all(dim=1)
        if problem.family and problem.family.parameters:
            usual &= torch.from_numpy((problem.admissible(rows) == rows).all(axis=1)).to(usual)
        if usual.any():
            usual[_with_narrow_data(problem, rows)] = False
        if len(others := torch.nonzero(~usual)[:, 0]):
            whole = self.operator.at(self.outputs, len(others))
            for some in others.split(_BATCH):
                u[some], solutions = whole.solve_inputs(Inputs.of_rows(problem, values[some.cpu()]))
                solutions.require_accurate(some.tolist())
        return u

    def reduced(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """u, and five indicators of how unusual each member is."""
        operator, source, boundary = self.operator, self.source, self.boundary
        assert source and boundary and self.coefficients is not None
        data = Inputs.of_rows(operator.problem, parameters).at(source.points, boundary.points)
        g, alpha = data.g, operator.reaction.pointwise(self.coefficients)
        forcing, w_g = self.coefficients[0] - data.f0, g @ boundary.to_nodes
        picard = Picard(lambda s: s @ source.to_nodes, alpha, forcing, w_g, operator.damping)
        last = before = picard.start
        for _, following in islice(picard.iterates(last), operator.steps - 1):
            before, last = last, following
        u = torch.addmm(g @ boundary.to_outputs, last, source.to_outputs)
        signs = last @ source.misfit, g @ boundary.misfit, last - before, last, u
        *sizes, scale = (torch.linalg.vector_norm(sign, dim=1) for sign in signs)
        return u, torch.stack([*(size / scale for size in sizes), scale], dim=1)


def _plain(values: object) -> object:
    return values.numpy(force=True) if isinstance(values, Tensor) else values


def _with_narrow_data(problem: Problem, rows: Array) -> list[int]:
    """The rows whose f0 or g has a narrow feature, which a few chosen nodes could miss."""
    inputs = Inputs.of_rows(problem, rows)
    found = [inputs.data_features(len(rows), on_boundary).members for on_boundary in (False, True)]
    return list(np.union1d(*found))


def specialise(operator: NeuralOperator, points: ArrayLike, progress: Progress | None = None) -> ReducedBasis:
    problem = operator.problem
    if problem.family is None:
        raise InputError("only an operator that was built from a family can be specialised to it")
    outputs = operator.box.physical(operator.at(points).points)
    plain = ReducedBasis(
        operator=operator, outputs=outputs, source=None, boundary=None, coefficients=None, limits=None
    )
    if problem.guess is not None and not problem.guess.symbols.isdisjoint(problem.parameter_names):
        return plain  # no indicator reads the guess, and a rare member's may choose another branch
    # Other draws than the family's own members, which so remain a fair test.
    family = problem.family.model_copy(
        update={"seed": problem.family.seed + 1, "size": _HELD_OUT + _DRAWS[-1]}
    )
    rows = np.asarray(problem.replace(family=family).parameters(range(family.size)))
    with torch.no_grad():
        if problem.family.parameters:  # random fields are linear in their parameters, and hold no surprise
            unusual = _unusual(operator, rows[:_BATCH])
            rows[: len(unusual[::2])] = unusual[::2]
            rows[_HELD_OUT : _HELD_OUT + len(unusual[1::2])] = unusual[1::2]
        drawn = problem.with_members(Rows.of(rows, problem.parameter_names))
        if not operator.solve_members(drawn, range(_FULLY_CHECKED)).ok.all():
            return plain
        if not _one_branch(operator, Inputs.of_members(drawn, range(_HELD_OUT))):
            return plain
        for draws in _DRAWS:
            if progress:
                progress(f"operator: seeking a reduced basis for the family, from {draws} drawn members")
            if (found := _search(plain, drawn, draws)) is not None:
                return found
    return plain


def _one_branch(operator: NeuralOperator, inputs: Inputs) -> bool:
    """Whether these members need no time steps to show that the heat flow ends at the network's answers.

    Where the flow could turn either way, each member must be checked.
    """
    data, points = operator.sample(inputs), operator.own_points[0]
    picard, _ = operator.picard(data)
    u, equation = picard.u(picard.source(operator.steps)), exact_equation(operator, data, picard)
    return bool(leads_to(equation, data, points, u, u.isfinite().all(dim=1), follow=False).all())


def _unusual(operator: NeuralOperator, typical: Array) -> Array:
    """The parameters of the members whose data lie furthest from the span of typical members' data."""
    problem = operator.problem

    def data(rows: Array) -> Tensor:
        sampled = operator.sample(Inputs.of_rows(problem, rows))
        return torch.cat([normalize(sampled.f0), normalize(sampled.g)], dim=1)

    _, sizes, directions = torch.linalg.svd(data(typical), full_matrices=False)
    span = directions[sizes > _NOISE * sizes[0]]

    def distances(rows: Array) -> Tensor:
        blocks = (data(rows[start : start + _BATCH]) for start in range(0, len(rows), _BATCH))
        return torch.cat([(block - block @ span.T @ span).norm(dim=1) for block in blocks])

    members, corners = np.asarray(problem.parameters(range(min(problem.size, _SCANNED)))), _corners(problem)
    of_members, of_corners = distances(members), distances(corners)
    # An ordinary corner is only a little harder than the members, and need not be held to eps.
    ordinary = of_corners <= max(_OUTLIER * of_members.max().item(), operator.eps)
    furthest = torch.cat([of_members, of_corners.masked_fill(ordinary, -1)]).argsort(descending=True)
    return np.take(
        np.vstack([members, corners]), furthest[: min(_UNUSUAL, len(members))].cpu().numpy(), axis=0
    )


def _corners(problem: Problem) -> Array:
    """Of the parameters' ranges, where a drawn member hardly ever falls: all of them, or a batch at random."""
    assert problem.family is not None
    ranges = problem.family.parameters
    if 2 ** len(ranges) <= _BATCH:
        ends = np.array(list(product((0, 1), repeat=len(ranges))))
    else:
        ends = np.random.default_rng(0).integers(2, size=(_BATCH, len(ranges)))
    rows = np.repeat(np.asarray(problem.parameters([0])), len(ends), axis=0)
    for name, end in zip(ranges, ends.T, strict=True):
        rows[:, problem.parameter_names.index(name)] = np.take(ranges[name], end)
    return rows


def _search(plain: ReducedBasis, drawn: Problem, draws: int) -> ReducedBasis | None:
    """The least basis that keeps to the network on the held-out members."""
    operator = plain.operator
    held_out = torch.from_numpy(drawn.parameters(range(_HELD_OUT)))
    # At the outputs and all over the domain, so that a few outputs cannot flatter a basis.
    probe = torch.cat([operator.box(plain.outputs), operator.estimator.samples])
    truth = operator.solve_members(drawn, range(_HELD_OUT), check=False).functions.at(probe)
    source, boundary = _bases(operator, Inputs.of_members(drawn, range(_HELD_OUT, _HELD_OUT + draws)), probe)

    @cache
    def trial(tolerance: float) -> ReducedBasis | None:
        nodes = source.points(tolerance)
        parts = {
            "source": source.interpolation(tolerance, nodes),
            "boundary": boundary.interpolation(tolerance, nodes),
        }
        candidate = plain.replace(**parts, coefficients=operator.coefficients[:, nodes])
        u = candidate.reduced(held_out)[0]
        if not ((u - truth).norm(dim=1) <= REDUCED_BASIS_SHARE * operator.eps * truth.norm(dim=1)).all():
            return None
        trimmed = {k: p.replace(to_outputs=p.to_outputs[:, : len(plain.outputs)]) for k, p in parts.items()}
        candidate = candidate.replace(**trimmed)
        misfits, sizes = candidate.reduced(held_out)[1].split([3, 2], dim=1)
        limits = _OUTLIER * misfits.amax(dim=0), _BEYOND_CHECKED * sizes[:_FULLY_CHECKED].amax(dim=0)
        return candidate.replace(limits=torch.cat(limits))

    tolerances = [t for t in operator.eps * np.geomspace(1e3, 1e-3, 25) if source.rank(t) <= 0.7 * draws]
    if not tolerances or trial(tolerances[-1]) is None:
        return None
    return trial(tolerances[bisect_left(tolerances[:-1], True, key=lambda t: trial(t) is not None)])


class _POD:
    """The principal directions of some snapshots, and the part of u that each of them makes."""

    def __init__(
        self, snapshots: Tensor, points: Tensor, response: Callable[[Tensor], tuple[Tensor, Tensor]]
    ) -> None:
        _, sizes, directions = torch.linalg.svd(snapshots, full_matrices=False)
        self._sizes, self._points = sizes / sizes[0].clamp(min=1e-300), points
        self._directions = directions[: self.rank(1e-13)]
        self._on_nodes, self._on_outputs = response(self._directions)

    def rank(self, tolerance: float) -> int:
        return max(int((self._sizes > max(tolerance, 1e-13)).sum()), 1)

    def points(self, tolerance: float) -> Tensor:
        """Where the leading directions, and a few more, are told apart best: the pivots of a QR factorisation."""
        count = min(round(_OVERSAMPLING * self.rank(tolerance)) + 2, len(self._points))
        pivots = scipy.linalg.qr(self._directions[:count].cpu(), mode="r", pivoting=True)[1]
        return torch.from_numpy(pivots[:count]).long()

    def interpolation(self, tolerance: float, nodes: Tensor) -> EmpiricalInterpolation:
        rank, chosen = self.rank(tolerance), self.points(tolerance)
        q, r = torch.linalg.qr(self._directions[:rank, chosen].T, mode="complete")
        fit = torch.linalg.solve_triangular(r[:rank], q[:, :rank].T, upper=True).T
        return EmpiricalInterpolation(
            points=self._points[chosen],
            to_nodes=fit @ self._on_nodes[:rank, nodes],
            to_outputs=fit @ self._on_outputs[:rank],
            misfit=q[:, rank:],
        )


def _bases(operator: NeuralOperator, inputs: Inputs, outputs: Tensor) -> tuple[_POD, _POD]:
    """Of the sources, and of the boundary values."""
    green, data, (nodes, boundary) = operator.green, operator.sample(inputs), operator.own_points
    picard, _ = operator.picard(data)
    # The last sources suffice: an earlier step's misfit is damped by the later steps.
    sources = picard.source(operator.steps)
    scales = picard.u(sources).norm(dim=1, keepdim=True).clamp(min=1e-300)

    def from_source(source: Tensor) -> tuple[Tensor, Tensor]:
        return picard.green(source), green.solve(source).at(outputs)

    def from_boundary(g: Tensor) -> tuple[Tensor, Tensor]:
        w_g = green.harmonic(green.extend(g))
        return green.at_nodes(w_g), w_g.at(outputs)

    return _POD(sources / scales, nodes, from_source), _POD(data.g / scales, boundary, from_boundary)
