"""The neural operator of Definition 3, constructed as in section 4.5.3: no training and no mesh."""

from .builder import BUILDS, build, sample_members, solve
from .network import CNO
from .neural_operator import NeuralOperator
from .requ import PolynomialNetwork
from .solutions import Solutions
from .specialised import Specialised, specialise
from .storage import load_operator, save_operator

__all__ = [
    "BUILDS",
    "CNO",
    "NeuralOperator",
    "PolynomialNetwork",
    "Solutions",
    "Specialised",
    "build",
    "load_operator",
    "sample_members",
    "save_operator",
    "solve",
    "specialise",
]
