"""Lemma 2: a neural SDE whose solution is exactly X = x + sqrt(2 gamma) W."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from fbno_problem import Equation, InputError

from .sde import NeuralSDE


def forward_process(gamma: ArrayLike) -> NeuralSDE:
    """Depth 1 and width 1. Every weight is zero but Sigma's last bias, which is log(2 gamma) / 2."""
    matrix = np.array(Equation(gamma=np.asarray(gamma).tolist()).gamma)
    if matrix.ndim != 2:
        raise InputError(f"gamma = {matrix}: must be a matrix, such as `problem.gamma`, to fix the dimension")
    values, vectors = np.linalg.eigh(2 * matrix)
    logarithm = (vectors * np.log(values) / 2) @ vectors.T
    with torch.random.fork_rng(devices=[]):  # the weights drawn here are overwritten, so leave no trace
        sde = NeuralSDE(len(matrix), depth=1, width=1)
    with torch.no_grad():
        for weights in sde.parameters():
            weights.zero_()
        sde.Sigma.head.bias.copy_(torch.from_numpy(logarithm[np.triu_indices(len(matrix))]))
    return sde
