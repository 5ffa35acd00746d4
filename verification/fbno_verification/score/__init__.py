"""Anyone's operator against the reference: its score, and assertions for its own test suite."""

from .assertions import assert_converges, assert_meets
from .scoring import SCORED_MEMBERS, ReferenceSet, details, score

__all__ = ["SCORED_MEMBERS", "ReferenceSet", "assert_converges", "assert_meets", "details", "score"]
