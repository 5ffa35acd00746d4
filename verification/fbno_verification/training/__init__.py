"""Training the Definition 3 network, and comparing it with the constructed one and with an FNO."""

from ..report import write_comparison
from .checkpoint import load_trained
from .comparison import compare
from .fno import fno_installed
from .network import TrainedOperator
from .run import Trained, train

__all__ = [
    "Trained",
    "TrainedOperator",
    "compare",
    "fno_installed",
    "load_trained",
    "train",
    "write_comparison",
]
