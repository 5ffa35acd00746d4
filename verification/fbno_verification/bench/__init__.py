"""Time against accuracy: the operator, the batched reference, and Newton's method as in the tutorials."""

from .run import CASES, QUICK, Timing, bench, draw, table

__all__ = ["CASES", "QUICK", "Timing", "bench", "draw", "table"]
