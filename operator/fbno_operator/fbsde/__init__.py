"""Forward paths up to their exit time, and the backward processes (Y, Z) along them."""

from .accuracy import solve_with_gradient
from .along_paths import PathEvaluator
from .fbno import FBNO, Backward
from .lemma2 import forward_process
from .records import Exits, Paths, standard_error
from .sde import NeuralSDE
from .simulator import Simulator

__all__ = [
    "FBNO",
    "Backward",
    "Exits",
    "NeuralSDE",
    "PathEvaluator",
    "Paths",
    "Simulator",
    "forward_process",
    "solve_with_gradient",
    "standard_error",
]
