"""Forward paths up to their exit time, and the backward processes (Y, Z) along them."""

from .accuracy import solve_with_gradient as solve_with_gradient
from .along_paths import PathEvaluator as PathEvaluator
from .fbno import FBNO as FBNO, Backward as Backward
from .lemma2 import forward_process as forward_process
from .records import Exits as Exits, Paths as Paths, standard_error as standard_error
from .sde import NeuralSDE as NeuralSDE
from .simulator import Simulator as Simulator
