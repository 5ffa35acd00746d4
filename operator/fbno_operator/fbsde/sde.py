"""Definition 2, the non-singular neural SDE: dX = mu(t, X) dt + exp(sym(Sigma(t, X))) dW."""

import itertools
import math

import torch
from torch import Tensor, nn

from fbno_problem import InputError


def sym(entries: Tensor) -> Tensor:
    """Symmetric matrices (..., d, d) from their upper triangles, row by row: (..., d (d + 1) / 2)."""
    d = math.isqrt(2 * entries.shape[-1])
    rows, columns = torch.triu_indices(d, d)
    position = torch.empty(d, d, dtype=torch.long)
    position[rows, columns] = position[columns, rows] = torch.arange(len(rows))
    return entries[..., position]


class HSigNetwork(nn.Sequential):
    """Definition 1 with the activation HSig(t) = min(1, max(0, t)) and `depth` hidden layers."""

    def __init__(self, inputs: int, outputs: int, depth: int, width: int) -> None:
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise([inputs, *[width] * depth]):
            layers += [nn.Linear(before, after, dtype=torch.float64), nn.Hardtanh(0, 1)]
        super().__init__(*layers, nn.Linear(width, outputs, dtype=torch.float64))

    @property
    def head(self) -> nn.Linear:
        """The last, affine layer."""
        *_, last = (layer for layer in self if isinstance(layer, nn.Linear))
        return last


class NeuralSDE(nn.Module):
    """A trainable diffusion in R^dimension. Its coefficients are bounded, and its diffusion is invertible."""

    def __init__(self, dimension: int, depth: int = 1, width: int = 16) -> None:
        if min(dimension, depth, width) < 1:
            raise InputError(f"dimension, depth and width = {dimension, depth, width}: each must be positive")
        super().__init__()
        self.dimension = dimension
        self.mu = HSigNetwork(1 + dimension, dimension, depth, width)
        self.Sigma = HSigNetwork(1 + dimension, dimension * (dimension + 1) // 2, depth, width)

    @property
    def constant(self) -> bool:
        """Whether the coefficients ignore t and x, as Lemma 2's do."""
        return not (self.mu.head.weight.any() or self.Sigma.head.weight.any())

    def coefficients(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The drift (..., d) and the diffusion (..., d, d) at times (...) and points (..., d)."""
        state = torch.cat([t.expand(x.shape[:-1])[..., None], x], dim=-1).to(self.mu.head.bias)
        return self.mu(state).to(x), torch.linalg.matrix_exp(sym(self.Sigma(state))).to(x)

    def forward(self, start: Tensor, increments: Tensor, dt: float | Tensor, time: float = 0.0) -> Tensor:
        """Euler-Maruyama paths (count, steps + 1, d) that ignore the domain, with autograd.

        `increments` (count, steps, d) are those of W. `dt` is one number, or one for each increment.
        """
        if increments.ndim != 3 or increments.shape[2] != self.dimension:
            raise InputError(
                f"increments have the shape {tuple(increments.shape)}, but need (count, steps, {self.dimension})"
            )
        durations = torch.as_tensor(dt, dtype=increments.dtype, device=increments.device)
        durations = durations.expand(increments.shape[:2])
        times = time + durations.cumsum(dim=1) - durations
        points = [start.to(increments).expand(len(increments), self.dimension)]
        for t, h, dw in zip(times.T, durations.T, increments.unbind(1), strict=True):
            drift, diffusion = self.coefficients(t, points[-1])
            points.append(points[-1] + drift * h[:, None] + (diffusion @ dw[..., None])[..., 0])
        return torch.stack(points, dim=1)
