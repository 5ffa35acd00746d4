"""From (f0, g) to u: Picard's iteration, its plan and checks, and the reduced basis. Start at neural_operator.py."""

from .cascade import plan_cascade as plan_cascade
from .estimator import (
    SAFETY as SAFETY,
    ErrorCheck as ErrorCheck,
    ErrorEstimator as ErrorEstimator,
    Estimate as Estimate,
)
from .flow import leads_to as leads_to
from .grid_check import (
    GridCheck as GridCheck,
    GridEstimator as GridEstimator,
    make_grid_estimator as make_grid_estimator,
    seen_width as seen_width,
)
from .inputs import (
    Function as Function,
    Inputs as Inputs,
    Parameters as Parameters,
    SampledInputs as SampledInputs,
)
from .nested_check import NestedPoints as NestedPoints, seen_by_nodes as seen_by_nodes
from .neural_operator import NeuralOperator as NeuralOperator
from .picard import (
    MAX_STEPS as MAX_STEPS,
    SLOW as SLOW,
    FixedPoint as FixedPoint,
    Picard as Picard,
    best_damping as best_damping,
    fixed_point as fixed_point,
    rms as rms,
    spectral_radius as spectral_radius,
    tangent as tangent,
    varying_share as varying_share,
)
from .plan import Plan as Plan
from .reduced_basis import ReducedBasis as ReducedBasis, specialise as specialise
from .solutions import (
    OTHER_BRANCH as OTHER_BRANCH,
    UNDEFINED as UNDEFINED,
    OperatorSolutions as OperatorSolutions,
)
from .unresolved import UnresolvedFeatures as UnresolvedFeatures
