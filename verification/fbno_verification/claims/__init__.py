"""The paper's claims, each with the trial that judges it. A new claim is one entry of TRIALS."""

from .contraction import contraction
from .depth import depth
from .derivatives import derivatives
from .fbsde import neural_sde, theorem_1
from .green import convolution_needed, smooth_psi
from .lifting import lifting
from .polynomials import polynomials
from .rank import rank
from .rule import Evidence, Trial
from .width import width

TRIALS = [
    Trial(contraction, ["Contraction"]),
    Trial(depth, ["Error against depth", "Depth against eps, in L2"]),
    Trial(width),
    Trial(
        rank,
        [
            "Error against rank, in L2",
            "Rank against eps, in L2",
            "Boundary layers",
            "The wavelets' order",
            "The source's vanishing and smoothness",
        ],
    ),
    Trial(derivatives, ["Stronger norms", "The domain's smoothness"]),
    Trial(theorem_1, ["Error along paths", "The backward equation"]),
    Trial(neural_sde),
    Trial(polynomials),
    Trial(smooth_psi, ["Psi on the diagonal"], thorough_only=True),
    Trial(convolution_needed, ["The convolution taken away"], thorough_only=True),
    Trial(lifting, ["Lifting"], thorough_only=True),
]

__all__ = ["TRIALS", "Evidence"]
