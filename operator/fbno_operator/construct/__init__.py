"""From a problem and eps to an operator: refine, fix alpha's polynomial and the depth, and choose a rank."""

from .builder import BUILDS as BUILDS, build as build, sample_members as sample_members, solve as solve
from .factory import (
    DICTIONARIES as DICTIONARIES,
    OperatorFactory as OperatorFactory,
    RankSequence as RankSequence,
    ranks_up_to as ranks_up_to,
)
