"""A positive definite kernel that is a sum of Gaussians, and the potentials of its translates.

Widths that fall in a geometric series make it as good as a Matérn kernel of high order, and yet its convolution
with Phi has a closed form. A term may lie under a Gaussian envelope, and then serves one narrow feature.
Its coefficients cancel by six digits, so all of this needs double precision.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..frozen import Frozen, kept
from .boys import boys
from .combination import Basis, Derivative, Linear
from .grid import Nodes

_CACHED = 2**15  # entries in a block, whose temporaries stay in cache
_LOST = 1e-18  # a term this far below the first one is lost in its rounding
_NO_UNDERFLOW = 200  # exponents are cut here, since numbers that underflow are slow
_MAX_TABLE = 4 * 10**7  # entries that are kept for one set of points


class _Gaussians(NamedTuple):
    """As a function of x, one term of the kernel is a Gaussian for each node y."""

    rate: float
    heights: Tensor
    peaks: Tensor
    """Shape (d, nodes)."""
    nodes: Tensor | None
    """Those for which it is not lost in rounding. None for all."""


def _sum(
    x: Tensor, count: int, terms: list[_Gaussians], profile: Callable[[float, Tensor, list[Tensor]], Tensor]
) -> Tensor:
    """For `count` nodes, of a function of each Gaussian's rate, its exponent and the offsets from its peak."""
    result, size = x.new_zeros(len(x), count), max(_CACHED // max(count, 1), 16)
    for start in range(0, len(x), size):
        block, total, before = x[start : start + size], result[start : start + size], None
        for rate, heights, peaks, nodes in terms:
            if peaks is not before:
                gaps, before = [block[:, i, None] - axis for i, axis in enumerate(peaks)], peaks
                squares = gaps[0].square()
                for gap in gaps[1:]:
                    squares.addcmul_(gap, gap)
            if nodes is None:
                total.addcmul_(profile(rate, squares * rate, gaps), heights)
            else:
                total.index_add_(1, nodes, profile(rate, squares * rate, gaps) * heights)
    return result


class GaussianKernel(Frozen, tag="gaussian-kernel"):
    """K(x, y) sums weight exp(-rate |x - y|^2 - envelope (|x - centre|^2 + |y - centre|^2)) over its terms.

    Lengths are in isotropic coordinates. The methods take points in box coordinates.
    """

    widths: Tensor
    weights: list[float]
    rates: list[float]
    envelopes: list[float]
    centres: Tensor

    def diagonal(self, points: Tensor) -> Tensor:
        squares = ((points * self.widths)[:, None] - self.centres).square().sum(dim=2)
        return (squares * squares.new_tensor(self.envelopes) * -2).exp() @ squares.new_tensor(self.weights)

    def forward(self, points: Tensor, nodes: Tensor) -> Tensor:
        """Shape (points, nodes)."""
        x, y = points * self.widths, nodes * self.widths

        def profile(rate: float, t: Tensor, gaps: list[Tensor]) -> Tensor:
            return t.clamp_(max=_NO_UNDERFLOW).neg_().exp_()

        terms = list(self._gaussians(y))
        total = _sum(x, len(y), [term for term in terms if term.nodes is None], profile)
        for term, reached in zip(terms, self._gaussians(x), strict=True):
            if reached.nodes is not None:  # the kernel is symmetric, so it is as local in x
                total.index_add_(0, reached.nodes, _sum(x[reached.nodes], len(y), [term], profile))
        return total

    def potentials(self, points: Tensor, nodes: Tensor, derivative: Derivative = ()) -> Tensor:
        """The solutions of -laplace(u) = K(., node) in isotropic coordinates, or their derivatives in the box's."""
        a, stretch = len(self.widths) / 2 - 1, self.widths[list(derivative)].prod() / 2

        def profile(rate: float, t: Tensor, gaps: list[Tensor]) -> Tensor:
            if not derivative:
                return boys(a, t) / (4 * rate)
            if len(derivative) == 1:
                return boys(a + 1, t) * gaps[derivative[0]] * -stretch
            i, j = derivative
            curvature = 2 * rate * gaps[i] * gaps[j] * boys(a + 2, t)
            return (curvature - boys(a + 1, t) if i == j else curvature) * stretch

        terms = list(self._gaussians(nodes * self.widths))
        return _sum(points * self.widths, len(nodes), terms, profile)

    def _gaussians(self, y: Tensor) -> Iterator[_Gaussians]:
        peaks = y.T.contiguous()
        for weight, rate, envelope, centre in zip(
            self.weights, self.rates, self.envelopes, self.centres, strict=True
        ):
            if not envelope:
                yield _Gaussians(rate, y.new_tensor(weight), peaks, None)
                continue
            pull = rate / (rate + envelope)
            heights = weight * ((y - centre).square().sum(dim=1) * -envelope * (1 + pull)).exp()
            near = torch.nonzero(heights > _LOST * self.weights[0])[:, 0]
            yield _Gaussians(
                rate + envelope, heights[near], torch.lerp(centre, y[near], pull).T.contiguous(), near
            )


class Interpolation(Frozen, tag="kernel-interpolation"):
    """On nested nodes: every leading part of them is a good coarser set."""

    kernel: GaussianKernel
    nodes: Tensor
    factor: Tensor
    """Upper triangular R, with R'R the kernel's matrix on the nodes."""

    def __len__(self) -> int:
        return len(self.nodes)

    def leading(self, count: int) -> Interpolation:
        return self.replace(nodes=self.nodes[:count], factor=self.factor[:count, :count])

    def coefficients(self, values: Tensor) -> Tensor:
        """Of the kernel's translates, in the functions with these rows of values at the nodes."""
        newton = torch.linalg.solve_triangular(self.factor, values, upper=True, left=False)
        rows: Tensor = torch.linalg.solve_triangular(self.factor.T, newton, upper=False, left=False)
        return rows

    def matrix(self, points: Tensor) -> Tensor:
        """From values at the nodes to values at the points."""
        return self.coefficients(self.kernel(points, self.nodes)).T

    def residuals(self, values: Tensor, counts: Sequence[int]) -> Tensor:
        """What each count of leading nodes fails to interpolate of the rows, shape (counts, rows, nodes)."""
        newton = torch.linalg.solve_triangular(self.factor, values, upper=True, left=False)
        return torch.stack([newton[:, count:] @ self.factor[count:] for count in counts])

    def prolongation(self, count: int) -> Tensor:
        """From values at the first `count` nodes to those at the others."""
        head = self.factor[:count]
        rest: Tensor = torch.linalg.solve_triangular(head[:, :count], head[:, count:], upper=True)
        return rest


class Potentials(Basis, tag="kernel-potentials"):
    """For each node, the solution of div(gamma grad u) = -K(., node) that has the translate's symmetry."""

    interpolation: Interpolation
    scale: float

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """Shape (points, nodes)."""
        return self.interpolation.kernel.potentials(points, self.interpolation.nodes, derivative).mul_(
            self.scale
        )

    def forward(self, coefficients: Tensor, points: Tensor, derivative: Derivative = ()) -> Tensor:
        blocks = points.split(max(32 * _CACHED // len(self.interpolation), 1))
        return torch.cat([coefficients @ self.matrix(b, derivative).T for b in blocks], dim=1)

    @kept(4)  # the boundary fit's points and checks, and the nodes of this level and of the finer one
    def tabulated(self, points: Tensor) -> Linear:
        if len(points) * len(self.interpolation) > _MAX_TABLE:
            return super().tabulated(points)
        table = self.matrix(points).T
        return lambda coefficients: coefficients @ table

    def on_nodes(self, coefficients: Tensor, grid: Nodes) -> Tensor:
        return self.tabulated(grid.nodes)(coefficients)
