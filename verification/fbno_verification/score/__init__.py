"""Anyone's operator against the reference: its score, and assertions for its own test suite."""

from .assertions import assert_converges as assert_converges, assert_meets as assert_meets
from .scoring import (
    SCORED_MEMBERS as SCORED_MEMBERS,
    ReferenceSet as ReferenceSet,
    details as details,
    score as score,
)
