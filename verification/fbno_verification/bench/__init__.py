"""Time against accuracy: the operator and finite elements, each without and with its check."""

from .cases import CASES, QUICK
from .run import bench

__all__ = ["CASES", "QUICK", "bench"]
