"""The theorems bound a supremum, which drawn members only bound from below. Search for a worse one."""

import numpy as np
import torch

from fbno_operator import NeuralOperator
from fbno_problem import Array, SolveError
from fbno_problem.families import Rows

from ..measure import ErrorQuadrature, WorstMember
from .search import SEPARATION, ChosenNetwork
from .setup import CONVERGED, StudySetup
from .truth import solve_alone

_STARTS, _STEPS = 3, 8
_STRIDES = np.geomspace(1.5, 0.3, _STEPS)  # in standard deviations of the parameters, as a root mean square
_EVERY = 3  # the search reads every third quadrature point


def _converged(choice: ChosenNetwork) -> NeuralOperator:
    """With steps to spare, since the search favours members that contract slowly."""
    return choice.level.operator(CONVERGED).replace(steps=2 * choice.level.steps)


def _ascend(setup: StudySetup, choice: ChosenNetwork, starts: Array) -> Array:
    """Projected gradient ascent of the network's relative L2 distance from the converged operator."""
    problem, quadrature = setup.problem, setup.quadrature
    small, converged = choice.operator(), choice.level.operator(CONVERGED)
    weights = torch.from_numpy(quadrature.weights[::_EVERY] / quadrature.weights[::_EVERY].sum())
    spread = problem.parameters(setup.members).std(axis=0)
    rows, best, largest = starts, starts[0], 0.0
    for stride in (*_STRIDES, 0):
        with torch.enable_grad():
            values = torch.tensor(rows, requires_grad=True)
            named = dict(zip(problem.parameter_names, values.T, strict=True))
            points = quadrature.points[::_EVERY]
            u, truth = (
                op(problem.f0, problem.g, points, parameters=named, check=False) for op in (small, converged)
            )
            errors, norms = ((v.square() @ weights).abs() for v in (u - truth, truth))
            errors = errors / torch.where(norms > 0, norms, torch.inf)  # a zero member is no candidate
            slopes = torch.autograd.grad(errors.sum(), values)[0].nan_to_num(0).numpy() * spread
        errors = errors.detach().nan_to_num(0, 0).sqrt()
        if errors.max() > largest:
            best, largest = rows[int(errors.argmax())], errors.max().item()
        steps = slopes / (np.sqrt((slopes**2).mean(axis=1, keepdims=True)) + 1e-300)
        rows = problem.admissible(rows + stride * spread * steps)
    return np.asarray(best)


def worst_members(setup: StudySetup, choices: dict[str, ChosenNetwork], eps: float) -> list[WorstMember]:
    """For each build's network for `eps`."""
    problem, quadrature = setup.problem, setup.quadrature
    if len(setup.members) < 2 or not (problem.f0.symbols | problem.g.symbols) & {*problem.parameter_names}:
        return []
    setup.progress("searching the family for the member with the largest error")
    drawn, searched = {}, {}
    for build, choice in choices.items():
        errors = np.array(choice.level.error(choice.network, choice.steps, "held out", "L2").members)
        starts = problem.parameters(np.array(setup.part("held out"))[np.argsort(-errors)[:_STARTS]].tolist())
        drawn[build], searched[build] = errors.max(), _ascend(setup, choice, starts)

    found = problem.with_members(Rows.of(np.array([*searched.values()]), problem.parameter_names))
    try:
        truth = solve_alone(found, range(found.size), eps / SEPARATION)
    except SolveError as failure:
        setup.progress(f"the worst member is left out, since the reference cannot confirm it: {failure}")
        return []
    confirming = ErrorQuadrature(problem.domain, truth.quadrature(len(quadrature.points)), truth)
    records = []
    for i, (build, row) in enumerate(searched.items()):
        operators = choices[build].operator(), _converged(choices[build])
        values, converged = (confirming.sample(op.solve_members(found, [i], check=False)) for op in operators)
        error, confirmed = (
            confirming.error(values, "L2", slice(i, i + 1), other).worst for other in (converged, None)
        )
        parameters = dict(zip(problem.parameter_names, row.tolist(), strict=True))
        records.append(WorstMember(build, eps, float(drawn[build]), error, confirmed, parameters))
    return records
