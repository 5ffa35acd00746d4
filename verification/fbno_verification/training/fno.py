"""The Fourier neural operator (Li et al., 2021) of `neuraloperator`, at its best on a curved domain.

It gets what the Definition 3 network gets: f0 and the harmonic extension w_g = S_gamma(g), and besides
them the distance to the boundary. They are sampled on the bounding box and normalised. It learns only
how u - w_g differs from its mean over the training set, and cubic splines carry its output from the grid
to any point.
"""

from functools import reduce
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from scipy.interpolate import RBFInterpolator, make_interp_spline
from torch import Tensor, nn

from fbno_operator import NeuralOperator
from fbno_problem import Array, InputError

from .examples import Examples
from .loop import ALL, BATCH, Predict

# The best of the settings that docs/training.md lists. On one core, a larger FNO gets too few steps.
# Other dimensions have about as many grid points as the three in which it was chosen.
_TICKS = {2: 32, 3: 10, 4: 6, 5: 4}
_MODES, _CHANNELS, _LAYERS = 6, 12, 2
LEARNING_RATE = 3e-2


def fno_installed() -> bool:
    return find_spec("neuralop") is not None


def require_fno() -> None:
    if not fno_installed():
        raise InputError(
            "the comparison needs the FNO of the package neuraloperator, which is optional; "
            "install it with: ./run pip install neuraloperator"
        )


def architecture(dimension: int) -> dict[str, int]:
    ticks = _TICKS[dimension]
    return {"ticks": ticks, "modes": min(_MODES, ticks), "channels": _CHANNELS, "layers": _LAYERS}


class FourierOperator(nn.Module):
    """`harmonic` is a constructed operator, of which only S_gamma is used."""

    def __init__(self, harmonic: NeuralOperator, examples: Examples, seed: int) -> None:
        require_fno()
        from neuralop.models import FNO

        super().__init__()
        domain = examples.problem.domain
        d, ticks = domain.dimension, _TICKS[domain.dimension]
        self._harmonic, self._shape = harmonic, [ticks] * d
        axes = np.linspace(domain.bounds[0], domain.bounds[1], ticks).T
        self._splines = [make_interp_spline(axis, np.eye(ticks)) for axis in axes]
        self._grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, d)
        self._distance = torch.tensor(domain.distance(self._grid) / domain.size)
        # Outside the domain, w_g keeps its value at the nearest boundary point.
        feet = np.where(domain.inside(self._grid)[:, None], self._grid, domain.nearest(self._grid).points)
        self._grid_extension = self._extension(feet)
        self._last: tuple[Array, Tensor, Tensor] | None = None

        channels, w_g = self._sample(*examples.inputs, examples.points)
        self._mean = channels.mean(dim=0)
        deviation = (channels - self._mean).square().mean(dim=(0, 2)).sqrt()[:, None]
        # A channel that all members share varies only by rounding, which must not be scaled up.
        self._scale = torch.where(deviation > 1e-9 * self._mean.abs().amax(1, True), 1 / deviation, 0.0)
        targets = examples.u - w_g
        self._unit = (targets - targets.mean(dim=0)).square().mean().sqrt().item()
        seen, grid = ((x - domain.origin) / domain.size for x in (examples.points, self._grid))
        self._offset = torch.tensor(RBFInterpolator(seen, targets.mean(dim=0).numpy(), kernel="cubic")(grid))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.fno = FNO((architecture(d)["modes"],) * d, 3, 1, _CHANNELS, _LAYERS)

    def _extension(self, points: Array) -> Tensor:
        green = self._harmonic.green
        identity = torch.eye(len(green.harmonics.points), dtype=torch.float64)
        values: Tensor = green.harmonics.poles(green.extend(identity), self._harmonic.to_box(points))
        return values

    def _tables(self, points: Array) -> tuple[Tensor, Tensor]:
        """S_gamma and the interpolation, with a row for each point. The last pair is kept."""
        if self._last is None or not np.array_equal(self._last[0], points):
            factors = (torch.tensor(spline(x)) for spline, x in zip(self._splines, points.T, strict=True))
            interpolation = reduce(lambda a, b: (a[:, :, None] * b[:, None]).flatten(1), factors)
            self._last = points.copy(), self._extension(points).T, interpolation
        return self._last[1:]

    def _sample(self, f0: Any, g: Any, points: Array) -> tuple[Tensor, Tensor]:
        boundary = g(self._harmonic.own_points[1].clone())
        channels = torch.stack([f0(torch.tensor(self._grid)), boundary @ self._grid_extension], dim=1)
        return channels, boundary @ self._tables(points)[0].T

    def prepare(self, f0: Any, g: Any, points: Array) -> Predict:
        (channels, w_g), interpolation = self._sample(f0, g, points), self._tables(points)[1]
        distance = self._distance.expand(len(channels), 1, -1)
        normalised = (channels - self._mean) * self._scale
        inputs = torch.cat([normalised, distance], 1).float().unflatten(2, self._shape)

        def predict(members: Tensor | slice, outputs: Tensor | slice = ALL) -> Tensor:
            on_grid = torch.cat([self.fno(block).flatten(1) for block in inputs[members].split(BATCH)])
            learned = self._unit * on_grid.double() + self._offset
            return w_g[members][:, outputs] + learned @ interpolation[outputs].T

        return predict

    def solve(self, f0: Any, g: Any, points: Array) -> Tensor:
        """The protocol's operator. As a method it gets its points in double precision."""
        return self.prepare(f0, g, points)(ALL)
