"""Checks of the FBNO: against the finite element solution (Theorem 1), and without any PDE solver."""

from .branching import branching_estimate as branching_estimate
from .lemma2 import forward_error as forward_error
from .processes import diffusion as diffusion, one_member as one_member, sample_paths as sample_paths
from .residual import backward_sums as backward_sums, residual_study as residual_study
from .theorem1 import PathError as PathError, PathErrors as PathErrors
from .variance import InfiniteVarianceError as InfiniteVarianceError
