"""The paper's claims, each with the study that judges it. A new claim is one entry here."""

from collections.abc import Callable

from ..records import Claim
from .contraction import contraction
from .depth import depth
from .derivatives import derivatives
from .fbsde import neural_sde, theorem_1
from .green import convolution_needed, smooth_psi
from .lifting import lifting
from .polynomials import polynomials
from .rank import rank
from .rule import Evidence
from .width import width

CLAIMS: list[Callable[[Evidence], Claim]] = [
    contraction,
    depth,
    width,
    rank,
    derivatives,
    theorem_1,
    neural_sde,
    polynomials,
]
SLOW_CLAIMS: list[Callable[[Evidence], Claim]] = [smooth_psi, convolution_needed, lifting]
"""These run only in a thorough study."""

__all__ = ["CLAIMS", "SLOW_CLAIMS", "Evidence"]
