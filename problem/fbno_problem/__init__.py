"""What the two solvers must agree on: domains, equations, families and the files that hold them."""

from .arrays import Array as Array
from .domains import (
    Ball as Ball,
    Capsule as Capsule,
    Domain as Domain,
    Ellipsoid as Ellipsoid,
    Shell as Shell,
    Solid as Solid,
    Star as Star,
    Superellipsoid as Superellipsoid,
    Surface as Surface,
    Torus as Torus,
)
from .equation import Equation as Equation
from .errors import AccuracyError as AccuracyError, InputError as InputError, SolveError as SolveError
from .expressions import (
    Expression as Expression,
    coordinates as coordinates,
    derivative as derivative,
    parse as parse,
    polynomial_in as polynomial_in,
    separate as separate,
)
from .families import Family as Family, SobolevBall as SobolevBall
from .files import (
    load as load,
    read_points as read_points,
    replacing as replacing,
    write_whole as write_whole,
)
from .problem import Problem as Problem
from .solutions import (
    DEFAULT_EPS as DEFAULT_EPS,
    OFFSET_RATIO as OFFSET_RATIO,
    AnySolutions as AnySolutions,
    Progress as Progress,
    require_eps as require_eps,
)
