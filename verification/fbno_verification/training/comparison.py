"""Constructed, trained and FNO: the same examples, the same CPU time, and the same bench."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from typing import Any, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import fbno_operator
from fbno_problem import Array, Problem, Progress

from ..protocol import Operator
from ..scoring import Bench, details
from . import fno
from .examples import Examples, make_examples
from .loop import Budget, Reading, Training
from .rough import rougher
from .run import require_budget, start
from .settings import Settings
from .starts import low_rank

T = TypeVar("T")

SECONDS = 40.0
LONGER = 4
"""One more FNO has this many times the budget, and others this factor fewer members, twice over."""
CONSTRUCTED_EPS = 1e-4
_REFERENCE_EPS = CONSTRUCTED_EPS / 10
_SAMPLES = 24  # training members whose inputs the construction sees, as many as `build` would choose
_TIMINGS = 3  # after one call that fills the caches; the least is the one that was disturbed least


@dataclass(frozen=True)
class Row:
    name: str
    error: float
    """Relative L2, of the worst held-out member."""
    rough_error: float
    parameters: int
    training_seconds: float
    """Of construction, for a model that is not trained."""
    inference_seconds: float
    """For each member."""
    members: int
    """Those it was trained on."""
    history: list[Reading]


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    ratios: dict[str, dict[str, float]]
    """For each of our rows, the FNO's figures divided by its own."""
    fno_by_members: list[Row]
    setup: dict[str, Any]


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
    (training, held_out), data_seconds = _timed(
        lambda: make_examples(problem, random.members, random.held_out, data, say)
    )
    rough, roughness = rougher(problem, len(held_out.members))
    bench = Bench(held_out.problem, _REFERENCE_EPS, held_out.members, progress=say)
    rough_bench = Bench(rough, _REFERENCE_EPS, range(rough.size), progress=say)

    def measure(
        name: str, operator: Operator, model: object, cost: float, run: Training | None = None
    ) -> Row:
        errors = [b.errors(operator)["L2"].worst for b in (bench, rough_bench)]
        say(f"{name}: error {errors[0]:.1e}, and {errors[1]:.1e} on rougher inputs")
        members, history = (run.members, run.history) if run else (0, [])
        speed = _inference_seconds(operator, bench)
        return Row(name, errors[0], errors[1], details(model)["parameters"], cost, speed, members, history)

    def fit(run: Training, budget: float, rate: float) -> tuple[float, Training]:
        *_, last = run.run(Budget(seconds=budget), rate)
        run.keep_best()
        return last.seconds, run

    def trained(name: str, settings: Settings) -> Row:
        model = start(coarse, training, settings)
        run = Training(model, training, held_out, settings.seed)
        rate = settings.rate(run.first_error, len(model.layers))
        return measure(name, model, model, *fit(run, seconds, rate))

    def fourier(name: str, examples: Examples, budget: float) -> Row:
        model = fno.FourierOperator(coarse, examples, random.seed)
        run = Training(model, examples, held_out, random.seed)
        return measure(name, model.solve, model, *fit(run, budget, fno.LEARNING_RATE))

    fine, fine_seconds = _timed(
        lambda: fbno_operator.build(training.problem, CONSTRUCTED_EPS, members=training.members[:_SAMPLES])
    )
    coarse, coarse_seconds = _timed(lambda: low_rank(training, random.rank))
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
            "constructed_eps": CONSTRUCTED_EPS,
            "training_members": len(training.members),
            "held_out_members": len(held_out.members),
            "points": len(bench.yardstick.points),
            "data_seconds": data_seconds,
            "reference_error": max(bench.reference_error, rough_bench.reference_error),
            "rougher": roughness,
            "fno": fno.architecture(problem.dimension),
            "versions": {name: version(name) for name in ("torch", "neuraloperator")},
        },
    )


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def _inference_seconds(operator: Operator, bench: Bench) -> float:
    """Without the time that f0 and g take, which depends on the problem's formulas and not on the model."""
    f0, g = map(_remembered, bench.inputs)
    times = [_timed(lambda: operator(f0, g, bench.yardstick.points))[1] for _ in range(1 + _TIMINGS)]
    return min(times[1:]) / len(bench.members)


def _tabulated(operator: fbno_operator.NeuralOperator) -> Operator:
    at = _remembered(operator.at)
    return lambda f0, g, points: at(points)(f0, g, check=False)


def _remembered(function: Callable[[Array], T]) -> Callable[[Array], T]:
    known: dict[bytes, T] = {}

    def values(points: Array) -> T:
        if (key := np.asarray(points).tobytes()) not in known:
            known[key] = function(points)
        return known[key]

    return values
