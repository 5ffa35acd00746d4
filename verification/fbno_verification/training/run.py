"""`fbno train`: examples, a start, the loop, and a checkpoint at each reading."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from fbno_operator import Device, NeuralOperator, as_device
from fbno_problem import InputError, Problem, Progress

from ..measure import Reading
from .checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from .examples import Examples, make_examples
from .loop import POINTS, Training, TrainingBudget, best
from .network import TrainedOperator
from .settings import Settings
from .starts import constructed_start, low_rank, random_start

# The default budget is a number of steps, so that a seed repeats exactly. It is this many passes of one
# channel at one point through a layer, which take some 30 seconds of one core.
_DEFAULT_WORK = 2.7e8
_CONVOLVED_NODES = 100  # convolving a channel costs as much as one pass for each so many nodes
_STEP_OVERHEAD, _LAYER_OVERHEAD = 80_000, 3000  # passes, whatever the network's size


@dataclass(frozen=True)
class Trained:
    operator: TrainedOperator
    history: list[Reading]
    members: dict[str, list[int]]
    """The `training` and the `held_out` ones."""
    resumed_at: int
    """The steps that earlier runs had taken."""

    @property
    def summary(self) -> dict[str, Any]:
        kept, last = best(self.history), self.history[-1]
        return {
            "held_out_error": kept.held_out_error,
            "initial_held_out_error": self.history[0].held_out_error,
            "training_error": kept.training_error,
            "training_members": len(self.members["training"]),
            "held_out_members": len(self.members["held_out"]),
            "steps": last.step,
            "kept_step": kept.step,
            "resumed_at": self.resumed_at,
            "cpu_seconds": last.seconds,
            **{key: self.operator.details[key] for key in ("depth", "width", "rank", "parameters")},
        }


def train(
    problem: Problem,
    out: str | PathLike[str] | None = None,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    data: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    device: Device = "cpu",
    **settings: Any,
) -> Trained:
    """Fit the Definition 3 network to reference solutions, solved now or stored in `data`.

    `settings` are the fields of `Settings`. A checkpoint `out` is written as training goes. If it exists,
    the run goes on from it, up to `steps` or CPU `seconds` in all, on any `device`.
    """
    chosen, say, device = Settings(**settings), progress or (lambda _: None), as_device(device)
    require_budget(steps=steps, seconds=seconds)
    identity = {
        "problem": problem.model_dump(mode="json", by_alias=True, exclude={"domain": {"path"}}),
        **chosen.model_dump(),
    }
    file = None if out is None else Path(out)
    earlier = read_checkpoint(file) if file and file.exists() else None
    if file and earlier:  # what can be refused is, before the reference's work
        earlier.require(identity, file)

    training, held_out = make_examples(problem, chosen.members, chosen.held_out, data, say)
    members = {"training": training.members, "held_out": held_out.members}
    identity["set of examples"] = {"members": members, "points": len(training.points)}
    if file and earlier:
        earlier.require(identity, file)
    model = earlier.operator() if earlier else start(low_rank(training, chosen.rank, say), training, chosen)
    loop = Training(model.to(device), training, held_out, chosen.seed)
    if earlier:
        loop.restore(earlier.state, earlier.history, earlier.own_errors)

    names = [name for name, _ in model.named_parameters()]
    budget = TrainingBudget(steps, seconds) if steps or seconds else default_budget(model)
    for reading in loop.run(budget, chosen.rate(loop.first_error, len(model.layers))):
        if file:
            write_checkpoint(Checkpoint(identity, model.fixed, names, loop.state(), loop.history), file)
        say(
            f"step {reading.step}: error {reading.training_error:.1e} on training members, "
            f"{reading.held_out_error:.1e} on held-out ones"
        )
    loop.keep_best()
    resumed_at = earlier.history[-1].step if earlier else 0
    return Trained(model.requires_grad_(False), loop.history, members, resumed_at)


def start(operator: NeuralOperator, examples: Examples, settings: Settings) -> TrainedOperator:
    if settings.start == "constructed":
        return constructed_start(operator, examples, settings.seed)
    return random_start(operator, examples, settings.seed, *settings.random_shape)


def require_budget(**limits: float | None) -> None:
    for name, value in limits.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} = {value}: must be a positive number")


def default_budget(model: TrainedOperator) -> TrainingBudget:
    nodes = model.fixed.nodes
    passes = sum(
        len(layer.get_parameter("weight")) + len(layer.get_parameter("read")) * nodes / _CONVOLVED_NODES
        for layer in model.layers
    )
    work = passes * (nodes + POINTS) + _STEP_OVERHEAD + _LAYER_OVERHEAD * len(model.layers)
    return TrainingBudget(steps=math.ceil(_DEFAULT_WORK / work))
