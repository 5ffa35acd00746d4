"""Checks of the FBNO: against the finite element solution (Theorem 1), and without any PDE solver."""

from .branching import Branching, branching_estimate
from .drawing import draw_paths
from .lemma2 import ForwardError, forward_error
from .processes import SamplePaths, sample_paths
from .residual import Decay, Residuals, backward_sums, residual_study
from .theorem1 import Interval, PathError, PathErrors
from .variance import InfiniteVarianceError

__all__ = [
    "Branching",
    "Decay",
    "ForwardError",
    "InfiniteVarianceError",
    "Interval",
    "PathError",
    "PathErrors",
    "Residuals",
    "SamplePaths",
    "backward_sums",
    "branching_estimate",
    "draw_paths",
    "forward_error",
    "residual_study",
    "sample_paths",
]
