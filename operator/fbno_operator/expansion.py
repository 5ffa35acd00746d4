"""Section 4.5.1: Psi and alpha's coefficients, expanded in the best N wavelets."""

import torch
from torch import Tensor

from fbno_problem import Expression

from .box import Geometry
from .green import Field, Green, WaveletKernel
from .ladder import Rung
from .reaction import Reaction
from .stored import tensor
from .tensor_basis import BLOCK, TensorBasis
from .wavelets import best_terms

_SAMPLES_PER_FUNCTION = 3
_KEPT_SHARE = 0.75  # of the candidates; the last ones barely reach into the domain
_RIDGE = 1e-11  # on the domain, which is only part of their box, the functions are nearly dependent


class Expansion:
    """The L2 projections onto each prefix of one best-N-term sequence."""

    def __init__(
        self, geometry: Geometry, rung: Rung, alpha: Expression, reaction: Reaction, frame: TensorBasis
    ) -> None:
        self._green, self._reaction = rung.green, reaction
        count = _SAMPLES_PER_FUNCTION * frame.size
        boundary = geometry.boundary(count // 5).points / geometry.widths
        points = torch.cat([tensor(geometry.interior(count)), tensor(boundary)])
        values = frame.matrix(points) / len(points) ** 0.5
        coefficients = reaction.coefficients(alpha, geometry.box, points)
        gram = values.T @ values + _RIDGE * torch.eye(frame.size, dtype=torch.float64)
        targets = _targets(rung, reaction, coefficients, points)
        chosen = best_terms(gram, (targets @ values).T, int(_KEPT_SHARE * frame.size))
        assert frame.index is not None
        self._frame, values = frame.replace(index=frame.index[chosen]), values[:, chosen] / len(points) ** 0.5

        # Psi's first argument is projected at the samples, and its second in the grid's own quadrature.
        self._left = torch.linalg.cholesky(gram[chosen][:, chosen])
        self._right = torch.linalg.cholesky(self._grid_gram())
        psi = values.T @ self._green.harmonics.poles.matrix(points) @ self._psi_of_frame().T
        self._psi = _solve(self._left, _solve(self._right, psi.T).T)
        self._alpha = _solve(self._left, (coefficients @ values).T)

    @property
    def size(self) -> int:
        return self._frame.size

    def _grid_gram(self) -> Tensor:
        grid = self._green.grid
        gram = _RIDGE * torch.eye(self.size, dtype=torch.float64)
        for block in grid.nodes[: grid.inner].split(4096):
            values = self._frame.matrix(block)
            gram.addmm_(values.T, values, alpha=1 / torch.tensor(grid.shape).prod().item())
        return gram

    def _psi_of_frame(self) -> Tensor:
        """The poles' strengths in Psi applied to each frame function."""
        green, identity = self._green, torch.eye(self.size, dtype=torch.float64)
        blocks = identity.split(max(4 * BLOCK // green.volume.convolution.basis.size, 1))
        return torch.cat([_psi(green, self._frame.on_grid(block, green.grid)) for block in blocks])

    def truncated(self, rank: int) -> tuple[Green, Reaction]:
        assert self._frame.index is not None
        frame = self._frame.replace(index=self._frame.index[:rank])
        left, right = self._left[:rank, :rank].T, self._right[:rank, :rank].T
        kernel = WaveletKernel(
            frame=frame, coefficients=_solve(left, _solve(right, self._psi[:rank, :rank].T, True).T, True)
        )
        reaction = self._reaction.replace(frame=frame, expansion=_solve(left, self._alpha[:rank], True).T)
        return self._green.replace(wavelets=kernel), reaction


def _solve(triangle: Tensor, columns: Tensor, upper: bool = False) -> Tensor:
    solution: Tensor = torch.linalg.solve_triangular(triangle, columns, upper=upper)
    return solution


def _psi(green: Green, sources: Tensor) -> Tensor:
    strengths = green.field(sources).harmonic
    assert strengths is not None
    return strengths


def _targets(rung: Rung, reaction: Reaction, coefficients: Tensor, points: Tensor) -> Tensor:
    """The functions that the frame must hold, each scaled by its share of a solution."""
    green, good = rung.green, rung.limit.converged
    u, sources = rung.limit.u[good], rung.limit.source[good]
    norms = u.square().mean(dim=1, keepdim=True).sqrt().clamp(min=1e-300)
    # Psi of the samples' sources, and of tilted copies, which stand for the family's other members.
    tilts = torch.cat([torch.ones_like(green.grid.nodes[:, :1]), 0.3 * green.grid.nodes], dim=1).T
    tilted = (sources[:, None] / norms[:, None] * tilts).flatten(0, 1)
    responses = green.at(Field(harmonic=_psi(green, tilted)), points) / len(u) ** 0.5
    # G damps a coefficient's misfit, which oscillates, some ten times more than the coefficient itself.
    powers = ((u - reaction.centre) / reaction.radius)[:, None] ** torch.arange(reaction.degree + 1)[:, None]
    shares = (powers.square().mean(dim=2).sqrt() / norms).amax(dim=0) * green(torch.ones_like(u[:1])).max()
    return torch.cat([responses, 0.1 * shares[:, None] * coefficients])
