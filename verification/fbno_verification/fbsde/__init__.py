"""Checks of the FBNO: against the finite element solution (Theorem 1), and without any PDE solver."""

from .branching import branching_estimate
from .lemma2 import forward_error
from .processes import diffusion, one_member, sample_paths
from .residual import backward_sums, residual_study
from .theorem1 import PathError, PathErrors
from .variance import InfiniteVarianceError

__all__ = [
    "InfiniteVarianceError",
    "PathError",
    "PathErrors",
    "backward_sums",
    "branching_estimate",
    "diffusion",
    "forward_error",
    "one_member",
    "residual_study",
    "sample_paths",
]
