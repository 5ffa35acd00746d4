"""Neural operators for families of semilinear Dirichlet problems, checked against FEniCSx.

A name's module is imported on first use, so neither torch nor FEniCSx is loaded, or needed, before then.
"""

from typing import TYPE_CHECKING

from fbno_verification.lazy import lazy_exports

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
    from fbno_verification.batch import FamilyDataset as FamilyDataset, run_batch as run_batch
    from fbno_verification.score import (
        assert_converges as assert_converges,
        assert_meets as assert_meets,
        score as score,
    )
    from fbno_verification.training import load_trained as load_trained, train as train
    from fbno_verification.verify import verify as verify

    from .gallery import example as example
    from .solving import solve as solve
else:
    __all__, __getattr__, __dir__ = lazy_exports(__name__, __file__)
