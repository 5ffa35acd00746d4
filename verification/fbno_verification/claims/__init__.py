"""The paper's claims, each with the trial that judges it. A new claim is one entry of TRIALS."""

from .contraction import contraction
from .depth import depth
from .derivatives import derivatives
from .fbsde import neural_sde, theorem_1
from .green import convolution_needed, smooth_psi
from .lifting import lifting
from .polynomials import polynomials
from .rank import rank
from .rule import Evidence as Evidence, Trial
from .width import width

TRIALS = [
    Trial(contraction, "Picard's contraction", ["Contraction"]),
    Trial(depth, "the depth", ["Error against depth", "Depth against eps, in L2"]),
    Trial(width, "the width"),
    Trial(
        rank,
        "the rank",
        [
            "Error against rank, in L2",
            "Rank against eps, in L2",
            "Boundary layers",
            "The wavelets' order",
            "The source's vanishing and smoothness",
        ],
    ),
    Trial(derivatives, "the error in derivatives", ["Stronger norms", "The domain's smoothness"]),
    Trial(theorem_1, "the FBSDE", ["Error along paths", "The backward equation"]),
    Trial(neural_sde, "the neural SDE"),
    Trial(polynomials, "exact polynomials"),
    Trial(smooth_psi, "Psi's smoothness", ["Psi on the diagonal"], thorough_only=True),
    Trial(
        convolution_needed, "the need for the convolution", ["The convolution taken away"], thorough_only=True
    ),
    Trial(lifting, "lifting", ["Lifting"], thorough_only=True),
]
