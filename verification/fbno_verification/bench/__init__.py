"""Time against accuracy: the operator, the batched reference, and Newton's method as in the tutorials."""

from .page import table, write_timings
from .run import CASES, QUICK, Timing, bench

__all__ = ["CASES", "QUICK", "Timing", "bench", "table", "write_timings"]
