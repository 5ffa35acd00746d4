"""Time against accuracy: the operator, the batched reference, and Newton's method as in the tutorials."""

from .run import CASES, QUICK, bench

__all__ = ["CASES", "QUICK", "bench"]
