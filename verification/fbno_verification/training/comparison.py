"""Constructed, trained and FNO: the same examples, the same CPU time, and the same reference solutions."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from os import PathLike
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import fbno_operator
from fbno_problem import Array, Problem, Progress

from ..measure import Comparison, ModelScore, least_seconds, timed
from ..protocol import Operator
from ..score import ReferenceSet, details
from . import fno
from .examples import Examples, make_examples
from .loop import BATCH, POINTS, Training, TrainingBudget
from .rough import rougher
from .run import require_budget, start
from .settings import Settings
from .starts import low_rank

SECONDS = 40.0
LONGER = 4
"""One more FNO has this many times the budget, and others this factor fewer members, twice over."""
CONSTRUCTED_EPS = 1e-4
_REFERENCE_EPS = CONSTRUCTED_EPS / 10
_SAMPLES = 24  # training members whose inputs the construction sees, as many as `build` would choose


def compare(
    problem: Problem,
    seconds: float | None = None,
    *,
    data: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Comparison:
    """On one thread. It trains for 9 times `seconds` of CPU time in all, by default 6 minutes.

    `settings` are as for `train`.
    """
    random = Settings(start="random", **settings)
    require_budget(seconds=seconds)
    fno.require_fno()
    with threadpool_limits(1), torch.no_grad():
        return _compare(problem, seconds or SECONDS, data, progress or (lambda _: None), random)


def _compare(
    problem: Problem, seconds: float, data: str | PathLike[str] | None, say: Progress, random: Settings
) -> Comparison:
    (training, held_out), data_seconds = timed(
        lambda: make_examples(problem, random.members, random.held_out, data, say)
    )
    rough, roughness = rougher(problem, len(held_out.members))
    references = ReferenceSet(held_out.problem, _REFERENCE_EPS, held_out.members, progress=say)
    rough_references = ReferenceSet(rough, _REFERENCE_EPS, range(rough.size), progress=say)

    def measure(
        name: str, operator: Operator, model: object, cost: float, run: Training | None = None
    ) -> ModelScore:
        error, rough_error = (truth.errors(operator)["L2"].worst for truth in (references, rough_references))
        say(f"{name}: error {error:.1e}, and {rough_error:.1e} on rougher inputs")
        members, history = (run.members, run.history) if run else (0, [])
        size, speed = details(model)["parameters"], _inference_seconds(operator, references)
        return ModelScore(name, error, rough_error, size, cost, speed, members, history)

    def fit(run: Training, budget: float, rate: float) -> tuple[float, Training]:
        *_, last = run.run(TrainingBudget(seconds=budget), rate)
        run.keep_best()
        return last.seconds, run

    def trained(name: str, settings: Settings) -> ModelScore:
        model = start(coarse, training, settings)
        run = Training(model, training, held_out, settings.seed)
        rate = settings.rate(run.first_error, len(model.layers))
        return measure(name, model, model, *fit(run, seconds, rate))

    def fourier(name: str, examples: Examples, budget: float) -> ModelScore:
        model = fno.FourierOperator(coarse, examples, random.seed)
        run = Training(model, examples, held_out, random.seed)
        return measure(name, model.solve, model, *fit(run, budget, fno.LEARNING_RATE))

    fine, fine_seconds = timed(
        lambda: fbno_operator.build(training.problem, CONSTRUCTED_EPS, members=training.members[:_SAMPLES])
    )
    coarse, coarse_seconds = timed(lambda: low_rank(training, random.rank))
    ours = [
        measure("constructed", _tabulated(fine), fine, fine_seconds),
        measure("constructed, low rank", _tabulated(coarse), coarse, coarse_seconds),
        trained("fine-tuned", Settings(rank=random.rank, seed=random.seed)),
        trained("trained from random", random),
    ]
    peer = fourier("FNO", training, seconds)
    longer = fourier(f"FNO, {LONGER} times the budget", training, LONGER * seconds)
    counts = [count for power in (2, 1) if (count := peer.members // LONGER**power) > 1]
    fewer = [fourier(f"FNO, {count} members", training.first(count), seconds) for count in counts]
    figures = ("error", "rough_error", "parameters", "training_seconds", "inference_seconds")
    return Comparison(
        rows=[*ours, peer, longer],
        ratios={row.name: {key: getattr(peer, key) / getattr(row, key) for key in figures} for row in ours},
        fno_by_members=[*fewer, peer],
        setup={
            "problem": problem.for_report(),
            "budget_seconds": seconds,
            "seed": random.seed,
            "rank": random.rank,
            "batch": {"members": BATCH, "points": POINTS},
            "constructed_eps": CONSTRUCTED_EPS,
            "training_members": len(training.members),
            "held_out_members": len(held_out.members),
            "points": len(references.quadrature.points),
            "data_seconds": data_seconds,
            "reference_error": max(references.reference_error, rough_references.reference_error),
            "rougher": roughness,
            "fno": fno.architecture(problem.dimension),
            "versions": {name: version(name) for name in ("torch", "neuraloperator")},
        },
    )


def _inference_seconds(operator: Operator, references: ReferenceSet) -> float:
    """Without the time that f0 and g take, which depends on the problem's formulas and not on the model."""
    f0, g = map(_remembered, references.inputs)
    solve = partial(operator, f0, g, references.quadrature.points)
    solve()  # fills the caches
    return least_seconds(solve) / len(references.members)


def _tabulated(operator: fbno_operator.NeuralOperator) -> Operator:
    at = _remembered(operator.at)
    return lambda f0, g, points: at(points)(f0, g, check=False)


def _remembered[T](function: Callable[[Array], T]) -> Callable[[Array], T]:
    known: dict[bytes, T] = {}

    def values(points: Array) -> T:
        if (key := np.asarray(points).tobytes()) not in known:
            known[key] = function(points)
        return known[key]

    return values
