"""The theorems bound a supremum, which drawn members only bound from below. Search for a worse one."""

import numpy as np
import torch

from fbno_operator import NeuralOperator
from fbno_operator.inputs import Inputs
from fbno_problem import Array, SolveError

from ..norms import Yardstick
from ..records import WorstMember
from .search import SEPARATION, Choice
from .truth import solve_alone
from .workbench import CONVERGED, Workbench

_STARTS, _STEPS = 3, 8
_STRIDES = np.geomspace(1.5, 0.3, _STEPS)  # in standard deviations of the parameters, as a root mean square
_EVERY = 3  # the search reads every third quadrature point


def _converged(choice: Choice) -> NeuralOperator:
    """With steps to spare, since the search favours members that contract slowly."""
    return choice.tier.operator(CONVERGED).replace(steps=2 * choice.tier.steps)


def _ascend(bench: Workbench, choice: Choice, starts: Array) -> Array:
    """Projected gradient ascent of the network's relative L2 distance from the converged operator."""
    problem, yardstick = bench.problem, bench.yardstick
    small, converged = choice.operator(), choice.tier.operator(CONVERGED)
    weights = torch.from_numpy(yardstick.weights[::_EVERY] / yardstick.weights[::_EVERY].sum())
    spread = problem.parameters(bench.members).std(axis=0)
    rows, best, largest = starts, starts[0], 0.0
    for stride in (*_STRIDES, 0):
        with torch.enable_grad():
            values = torch.tensor(rows, requires_grad=True)
            named = dict(zip(problem.parameter_names, values.T, strict=True))
            inputs, points = Inputs(problem, problem.f0, problem.g, None, named), yardstick.points[::_EVERY]
            u, truth = (op.solve_inputs(inputs, check=False)(points) for op in (small, converged))
            errors, norms = ((v.square() @ weights).abs() for v in (u - truth, truth))
            errors = errors / torch.where(norms > 0, norms, torch.inf)  # a zero member is no candidate
            slopes = torch.autograd.grad(errors.sum(), values)[0].nan_to_num(0).numpy() * spread
        errors = errors.detach().nan_to_num(0, 0).sqrt()
        if errors.max() > largest:
            best, largest = rows[int(errors.argmax())], errors.max().item()
        steps = slopes / (np.sqrt((slopes**2).mean(axis=1, keepdims=True)) + 1e-300)
        rows = problem.admissible(rows + stride * spread * steps)
    return np.asarray(best)


def worst_members(bench: Workbench, choices: dict[str, Choice], eps: float) -> list[WorstMember]:
    """For each build's network for `eps`."""
    problem, yardstick = bench.problem, bench.yardstick
    if len(bench.members) < 2 or not (problem.f0.symbols | problem.g.symbols) & {*problem.parameter_names}:
        return []
    bench.progress("searching for the worst member")
    drawn, searched = {}, {}
    for build, choice in choices.items():
        errors = np.array(choice.tier.error(choice.network, choice.steps, "held out", "L2").members)
        starts = problem.parameters(np.array(bench.part("held out"))[np.argsort(-errors)[:_STARTS]].tolist())
        drawn[build], searched[build] = errors.max(), _ascend(bench, choice, starts)

    found = problem.with_members(np.array([*searched.values()]))
    try:
        truth = solve_alone(found, range(found.size), eps / SEPARATION)
    except SolveError as failure:
        bench.progress(f"the worst member is left out, since the reference cannot confirm it: {failure}")
        return []
    judge = Yardstick(problem.domain, truth.quadrature(len(yardstick.points)), truth)
    records = []
    for i, (build, row) in enumerate(searched.items()):
        operators = choices[build].operator(), _converged(choices[build])
        values, converged = (judge.sample(op.solve_members(found, [i], check=False)) for op in operators)
        error, confirmed = (
            judge.error(values, "L2", slice(i, i + 1), other).worst for other in (converged, None)
        )
        parameters = dict(zip(problem.parameter_names, row.tolist(), strict=True))
        records.append(WorstMember(build, eps, float(drawn[build]), error, confirmed, parameters))
    return records
