"""One training loop for every model, so that a comparison gives each the same treatment."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fbno_problem import SolveError

from ..measure import Reading, timed
from .examples import Examples

ALL = slice(None)
BATCH, POINTS = 8, 256
"""The members and the points in a step."""
_READINGS = 20  # of the errors in a run
_MONITORED = 32  # training members whose error is read
_WARM_UP = 0.05  # the share of the run in which the learning rate rises
_GRADIENT_LIMIT = 1.0
_BETAS = (0.9, 0.99)  # Adam's usual 0.999 remembers for as long as a whole run lasts


class Predict(Protocol):
    def __call__(self, members: Tensor | slice, outputs: Tensor | slice = ALL) -> Tensor:
        """u for some of the prepared members, at some of the prepared points."""


class Learner(Protocol):
    def prepare(self, f0: Any, g: Any, points: Any) -> Predict:
        """Do once all the work that does not depend on the weights."""

    def parameters(self) -> Iterator[nn.Parameter]: ...


@dataclass(frozen=True)
class TrainingBudget:
    """Training ends at whichever limit comes first. Only a limit in steps repeats exactly."""

    steps: int | None = None
    seconds: float | None = None
    """Of CPU time, summed over threads."""

    def share(self, steps: int, seconds: float) -> float:
        return max(steps / (self.steps or math.inf), seconds / (self.seconds or math.inf))


def best(history: list[Reading]) -> Reading:
    """The reading whose weights are kept. The held-out members have no say in it."""
    return min(history, key=lambda reading: reading.training_error)


class Training:
    """Adam (Kingma and Ba, 2015) on the members' own relative L2 errors.

    The learning rate warms up, and then follows cosine annealing (Loshchilov and Hutter, 2017).
    """

    def __init__(self, model: Learner, training: Examples, held_out: Examples, seed: int) -> None:
        self._training, self._held_out, self._seed = training, held_out, seed
        self._predict = model.prepare(*training.inputs, training.points)
        self._predict_held_out = model.prepare(*held_out.inputs, held_out.points)
        self._weights = list(model.parameters())
        self._u, self._scales = (
            values.to(self._weights[0].device) for values in (training.u, training.scales)
        )
        self._adam = torch.optim.Adam(self._weights, betas=_BETAS, foreach=True)
        self._best: list[Tensor] = []
        self.history: list[Reading] = []
        self.members = len(training.members)
        self._read(0, 0.0)

    @property
    def first_error(self) -> float:
        return self.history[0].training_error

    def run(self, budget: TrainingBudget, learning_rate: float) -> Iterator[Reading]:
        """Train, and pause at each reading. Readings and pauses are not charged to the budget."""
        step, seconds = self.history[-1].step, self.history[-1].seconds
        while (share := budget.share(step, seconds)) < 1:
            rising = min(budget.share(step + 1, seconds) / _WARM_UP, 1)
            rate = learning_rate * rising * (1 + math.cos(math.pi * share)) / 2
            _, spent = timed(partial(self._step, step, rate))
            step, seconds = step + 1, seconds + spent
            if int(_READINGS * budget.share(step, seconds)) > int(_READINGS * share):
                yield self._read(step, seconds)

    @torch.enable_grad()
    def _step(self, step: int, rate: float) -> None:
        # A batch depends on the seed and the step alone, so a resumed run goes on as if never stopped.
        random, u = np.random.default_rng([self._seed, step]), self._u
        members, points = (
            torch.tensor(random.choice(count, min(wanted, count), replace=False), device=u.device)
            for count, wanted in zip(u.shape, (BATCH, POINTS), strict=True)
        )
        misfit = (self._predict(members, points) - u[members][:, points]) / self._scales[members]
        self._adam.zero_grad()
        (misfit.norm() / misfit.numel() ** 0.5).backward()
        if not nn.utils.clip_grad_norm_(self._weights, _GRADIENT_LIMIT, foreach=True).isfinite():
            raise SolveError(
                f"training diverged at step {step + 1}; use a smaller learning rate, or fewer layers"
            )
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()

    @torch.no_grad()
    def _read(self, step: int, seconds: float) -> Reading:
        training_error = self._training.first(_MONITORED).error(self._predict(slice(_MONITORED)))
        reading = Reading(step, seconds, training_error, self._held_out.error(self._predict_held_out(ALL)))
        self.history.append(reading)
        if best(self.history) is reading:
            self._best = [weights.clone() for weights in self._weights]
        return reading

    @torch.no_grad()
    def keep_best(self) -> None:
        """Leave the model with the weights of the best reading."""
        for weights, kept in zip(self._weights, self._best, strict=True):
            weights.copy_(kept)

    def state(self) -> dict[str, Tensor]:
        """With `history`, all that a run needs to go on from a reading."""
        tensors: dict[str, Tensor] = {}
        for i, (weights, kept) in enumerate(zip(self._weights, self._best, strict=True)):
            own = {"now": weights, "best": kept, **self._adam.state.get(weights, {})}
            tensors |= {f"{i}.{name}": values.detach().to("cpu", copy=True) for name, values in own.items()}
        return tensors

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor], history: list[Reading], own_errors: bool) -> None:
        """Go on from a state, whose best weights the model has now.

        Without `own_errors`, the readings cannot be compared with new ones, so the best and the last are
        taken again and the others dropped.
        """
        best_now, self.history, self._best = self.history[0], list(history), []
        for i, weights in enumerate(self._weights):
            own = {key.split(".")[1]: values for key, values in state.items() if key.startswith(f"{i}.")}
            # Adam counts its steps on the CPU.
            own = {name: values if name == "step" else values.to(weights) for name, values in own.items()}
            weights.copy_(own.pop("now"))
            self._best.append(own.pop("best"))
            self._adam.state[weights] = own
        if not own_errors:
            self.history = [replace(best_now, step=best(history).step, seconds=best(history).seconds)]
            self._read(history[-1].step, history[-1].seconds)
