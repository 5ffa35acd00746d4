"""The volume potentials on a uniform grid: the convolution alone, and with polynomial subtraction."""

from torch import Tensor

from ..bases import BLOCK, Combination, Derivative, Geometry, Grid, make_grid
from .convolution import Convolution, make_convolution
from .interface import VolumePotential
from .subtraction import PolynomialSubtraction, make_subtraction


class FourierPotential(VolumePotential, tag="fourier-potential"):
    """Spectrally accurate for sources that vanish at the boundary, and of second order for others."""

    grid: Grid
    convolution: Convolution

    def forward(self, source: Tensor) -> Combination:
        return Combination({self.convolution.basis: self.convolution(source, self.grid)})

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        return self.grid.padded(self.convolution.matrix(self.grid, points, derivative))

    def convolution_only(self) -> FourierPotential:
        return FourierPotential(grid=self.grid, convolution=self.convolution)

    def subtracting(self, geometry: Geometry, degree: int, ridge: float) -> SubtractedPotential:
        subtraction = make_subtraction(geometry, self.grid, degree, ridge)
        return SubtractedPotential(grid=self.grid, convolution=self.convolution, subtraction=subtraction)

    @property
    def batch_size(self) -> int:
        return max(4 * BLOCK // self.convolution.basis.size, 1)


class SubtractedPotential(FourierPotential, tag="subtracted-potential", keys={"subtraction": "split"}):
    """It convolves only what a polynomial leaves of the source."""

    subtraction: PolynomialSubtraction

    def forward(self, source: Tensor) -> Combination:
        polynomial, rest = self.subtraction(source, self.grid)
        return super().forward(rest) + Combination({self.subtraction.potentials: polynomial})

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        return self._matrix(points, derivative, with_polynomial=True)

    def convolved_matrix(self, points: Tensor) -> Tensor:
        return self._matrix(points, (), with_polynomial=False)

    def _matrix(self, points: Tensor, derivative: Derivative, with_polynomial: bool) -> Tensor:
        subtraction, whole = self.subtraction, self.convolution.matrix(self.grid, points, derivative)
        change = -(subtraction.orthogonal_on(self.grid) @ whole)
        if with_polynomial:
            change.addmm_(subtraction.lift, subtraction.potentials.matrix(points, derivative).T)
        return self.grid.padded(whole).index_add_(0, subtraction.rows, subtraction.fit @ change)

    @property
    def ranks(self) -> dict[str, int]:
        return {"polynomial": self.subtraction.sources.size}


def make_volume(
    geometry: Geometry, resolution: int, degree: int | None, tolerance: float
) -> FourierPotential:
    """Compression and regularisation add a relative error of a few times `tolerance`."""
    grid = make_grid(geometry, resolution, degree or 0)
    # A resolved source has so little in the high modes that the compression errs by 1/200 of its tolerance.
    plain = FourierPotential(grid=grid, convolution=make_convolution(geometry, grid.shape, 1000 * tolerance))
    return plain if degree is None else plain.subtracting(geometry, degree, tolerance)
