"""Psi v is minus the harmonic function with the boundary values of Phi * v. Each build has its own form of it."""

import math

from torch import Tensor

from ..bases import Combination, Derivative, TensorBasis, add_up, uniform
from ..frozen import Frozen, kept
from .interface import Green


class AdaptedGreen(Green, tag="adapted-green"):
    """Psi is the boundary fit itself."""

    @property
    def build(self) -> str:
        return "adapted"

    @property
    def psi_rank(self) -> int:
        return self.harmonics.poles.size

    def psi(self, source: Tensor) -> Combination:
        """Psi source: G source, less Phi * source."""
        return self._psi(source, self.volume.convolution_only()(source))

    def truncated(self, rank: int) -> TruncatedGreen:
        modes = self.harmonics.smoothest_first()[:rank]
        return TruncatedGreen(volume=self.volume, harmonics=self.harmonics, modes=modes)

    def _traces(self, potential: Combination) -> list[Tensor]:
        """Each term's boundary values, as coefficients in the harmonic frame."""
        fit = self.harmonics
        return [basis.tabulated(fit.points)(part) @ fit.analysis for basis, part in potential.terms.items()]

    def _psi(self, source: Tensor, potential: Combination) -> Combination:
        return Combination({self.harmonics.poles: -self.harmonics.strengths(add_up(self._traces(potential)))})

    @kept()
    def _psi_matrix(self) -> Tensor:
        return -(self.volume.matrix(self.harmonics.points) @ self.harmonics.analysis)

    def _psi_frame(self, points: Tensor, derivative: Derivative) -> Tensor:
        return self.harmonics.matrix(points, derivative)


class TruncatedGreen(AdaptedGreen, tag="truncated-green"):
    """Of lower rank: the convolved part's boundary values are cancelled only along the rows of `modes`."""

    modes: Tensor

    @property
    def psi_rank(self) -> int:
        return len(self.modes)

    def _traces(self, potential: Combination) -> list[Tensor]:
        convolved, *others = super()._traces(potential)
        return [convolved @ self.modes.T @ self.modes, *others]

    @kept()
    def _psi_matrix(self) -> Tensor:
        fit, volume = self.harmonics, self.volume
        convolved = volume.convolved_matrix(fit.points) @ fit.analysis
        return convolved - convolved @ self.modes.T @ self.modes - volume.matrix(fit.points) @ fit.analysis


class WaveletKernel(Frozen, tag="wavelet-kernel"):
    """The sum of c_nm <phi_m, v> phi_n."""

    frame: TensorBasis
    coefficients: Tensor


class PaperGreen(Green, tag="paper-green"):
    """Psi as Definition 3 has it: a kernel of finite rank in wavelets. The boundary fit gives only S_gamma."""

    wavelets: WaveletKernel

    @property
    def build(self) -> str:
        return "paper"

    @property
    def psi_rank(self) -> int:
        return self.wavelets.frame.size

    def _psi(self, source: Tensor, potential: Combination) -> Combination:
        frame, c = self.wavelets.frame, self.wavelets.coefficients
        return Combination({frame: frame.moments(source, uniform(self.grid)) @ c.T})

    @kept()
    def _psi_matrix(self) -> Tensor:
        grid = uniform(self.grid)
        moments = self.wavelets.frame.matrix(grid.nodes[: grid.inner]) / math.prod(grid.shape)
        return grid.padded(moments @ self.wavelets.coefficients.T)

    def _psi_frame(self, points: Tensor, derivative: Derivative) -> Tensor:
        return self.wavelets.frame.matrix(points, derivative)
