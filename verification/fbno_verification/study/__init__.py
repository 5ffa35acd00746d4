"""The rate study: the smallest network for each eps, measured against the reference."""

from .adversary import worst_members as worst_members
from .assumptions import check_assumptions as check_assumptions
from .checks import check_study as check_study
from .paths import path_rows as path_rows
from .pictures import sample_pictures as sample_pictures
from .search import (
    SEPARATION as SEPARATION,
    ChosenNetwork as ChosenNetwork,
    choose as choose,
    half_decades as half_decades,
    rate_row as rate_row,
)
from .setup import (
    CONVERGED as CONVERGED,
    QUADRATURE_POINTS as QUADRATURE_POINTS,
    StudyLevel as StudyLevel,
    StudySetup as StudySetup,
)
from .truth import best_truth as best_truth, reference_errors as reference_errors, solve_alone as solve_alone
