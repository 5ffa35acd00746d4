"""The Green operator G = Phi + Psi and the harmonic extension S_gamma. interface.py has the interfaces."""

from .convolution import fundamental_solution as fundamental_solution, padded_shape as padded_shape
from .expansion import Expansion as Expansion
from .fourier_potential import (
    FourierPotential as FourierPotential,
    SubtractedPotential as SubtractedPotential,
    make_volume as make_volume,
)
from .fundamental_solutions import (
    HarmonicFit as HarmonicFit,
    Placement as Placement,
    Poles as Poles,
    Spacing as Spacing,
    least_spacing as least_spacing,
)
from .interface import Green as Green, VolumePotential as VolumePotential
from .kernel_potential import KernelGreen as KernelGreen, KernelPotential as KernelPotential
from .linear_map import (
    LinearMap as LinearMap,
    largest as largest,
    repaid as repaid,
    single_is_exact as single_is_exact,
    single_product as single_product,
)
from .psi import AdaptedGreen as AdaptedGreen, PaperGreen as PaperGreen
from .subtraction import term_count as term_count
