"""Lemma 2's exactness: the neural SDE, stepped through its own networks, against x + sqrt(2 gamma) W."""

from dataclasses import dataclass

import numpy as np
import torch

from fbno_operator.fbsde import Simulator
from fbno_problem import Problem

from .processes import diffusion


@dataclass(frozen=True)
class ForwardError:
    error: float
    """The largest difference, over the largest coordinate of a path. Rounding alone gives about 1e-15."""
    paths: int
    steps: int


def forward_error(problem: Problem, count: int = 32, steps: int = 128, seed: int = 0) -> ForwardError:
    simulator, start = Simulator(problem), problem.domain.middle
    dw = np.random.default_rng(seed).normal(0, np.sqrt(simulator.dt), (count, steps, problem.dimension))
    with torch.no_grad():
        found = simulator.sde(torch.from_numpy(start), torch.from_numpy(dw), simulator.dt).numpy()
    exact = start + dw.cumsum(axis=1) @ diffusion(problem)
    return ForwardError(float(np.abs(found[:, 1:] - exact).max() / np.abs(exact).max()), count, steps)
