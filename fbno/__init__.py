"""Neural operators for families of semilinear Dirichlet problems, checked against FEniCSx.

A name's module is imported on first use, so neither torch nor FEniCSx is loaded, or needed, before then.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fbno_operator import (
        CNO as CNO,
        NeuralOperator as NeuralOperator,
        PolynomialNetwork as PolynomialNetwork,
        build as build,
        load_operator as load_operator,
        save_operator as save_operator,
        specialise as specialise,
    )
    from fbno_operator.fbsde import FBNO as FBNO, NeuralSDE as NeuralSDE, Simulator as Simulator
    from fbno_problem import (
        AccuracyError as AccuracyError,
        Ball as Ball,
        Capsule as Capsule,
        Ellipsoid as Ellipsoid,
        Equation as Equation,
        Family as Family,
        InputError as InputError,
        Problem as Problem,
        Shell as Shell,
        SobolevBall as SobolevBall,
        Solid as Solid,
        SolveError as SolveError,
        Star as Star,
        Superellipsoid as Superellipsoid,
        Torus as Torus,
        load as load,
        read_points as read_points,
    )
    from fbno_verification.batch import run_batch as run_batch
    from fbno_verification.dataset import FamilyDataset as FamilyDataset
    from fbno_verification.scoring import score as score
    from fbno_verification.testing import assert_converges as assert_converges, assert_meets as assert_meets
    from fbno_verification.training import load_trained as load_trained, train as train
    from fbno_verification.verify import verify as verify

    from .gallery import example as example
    from .solving import solve as solve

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
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fbno' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
