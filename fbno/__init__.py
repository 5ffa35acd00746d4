"""Neural operators for families of semilinear Dirichlet problems, checked against FEniCSx.

A name's module is imported on first use, so neither torch nor FEniCSx is loaded, or needed, before then.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fbno_operator import (
        CNO,
        NeuralOperator,
        PolynomialNetwork,
        build,
        load_operator,
        save_operator,
        specialise,
    )
    from fbno_operator.fbsde import FBNO, NeuralSDE, Simulator
    from fbno_problem import (
        AccuracyError,
        Ball,
        Capsule,
        Ellipsoid,
        Equation,
        Family,
        InputError,
        Problem,
        Shell,
        SobolevBall,
        Solid,
        SolveError,
        Star,
        Superellipsoid,
        Torus,
        load,
        read_points,
    )
    from fbno_verification.batch import run_batch
    from fbno_verification.dataset import FamilyDataset
    from fbno_verification.scoring import score
    from fbno_verification.testing import assert_converges, assert_meets
    from fbno_verification.training import load_trained, train
    from fbno_verification.verify import verify

    from .gallery import example
    from .solving import solve

_NAMES = {
    "fbno_problem": [
        "AccuracyError",
        "Ball",
        "Capsule",
        "Ellipsoid",
        "Equation",
        "Family",
        "InputError",
        "Problem",
        "Shell",
        "SobolevBall",
        "Solid",
        "SolveError",
        "Star",
        "Superellipsoid",
        "Torus",
        "load",
        "read_points",
    ],
    "fbno_operator": [
        "CNO",
        "NeuralOperator",
        "PolynomialNetwork",
        "build",
        "load_operator",
        "save_operator",
        "specialise",
    ],
    "fbno_operator.fbsde": ["FBNO", "NeuralSDE", "Simulator"],
    "fbno_verification.batch": ["run_batch"],
    "fbno_verification.dataset": ["FamilyDataset"],
    "fbno_verification.scoring": ["score"],
    "fbno_verification.testing": ["assert_converges", "assert_meets"],
    "fbno_verification.training": ["load_trained", "train"],
    "fbno_verification.verify": ["verify"],
    "fbno.gallery": ["example"],
    "fbno.solving": ["solve"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = [
    "CNO",
    "FBNO",
    "AccuracyError",
    "Ball",
    "Capsule",
    "Ellipsoid",
    "Equation",
    "Family",
    "FamilyDataset",
    "InputError",
    "NeuralOperator",
    "NeuralSDE",
    "PolynomialNetwork",
    "Problem",
    "Shell",
    "Simulator",
    "SobolevBall",
    "Solid",
    "SolveError",
    "Star",
    "Superellipsoid",
    "Torus",
    "assert_converges",
    "assert_meets",
    "build",
    "example",
    "load",
    "load_operator",
    "load_trained",
    "read_points",
    "run_batch",
    "save_operator",
    "score",
    "solve",
    "specialise",
    "train",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fbno' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
