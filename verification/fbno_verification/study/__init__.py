"""The rate study: the smallest network for each eps, measured against the reference."""

from .adversary import worst_members
from .assumptions import check_assumptions
from .checks import check_study
from .paths import path_rows
from .pictures import sample_pictures
from .search import SEPARATION, ChosenNetwork, choose, half_decades, rate_row
from .setup import CONVERGED, QUADRATURE_POINTS, StudyLevel, StudySetup
from .truth import best_truth, reference_errors, solve_alone

__all__ = [
    "CONVERGED",
    "QUADRATURE_POINTS",
    "SEPARATION",
    "ChosenNetwork",
    "StudyLevel",
    "StudySetup",
    "best_truth",
    "check_assumptions",
    "check_study",
    "choose",
    "half_decades",
    "path_rows",
    "rate_row",
    "reference_errors",
    "sample_pictures",
    "solve_alone",
    "worst_members",
]
