"""What all measurements share: norms, fitted rates, timers, and the records that `report` shows."""

from typing import TYPE_CHECKING

from ..lazy import lazy_exports

if TYPE_CHECKING:
    from .fits import Slope as Slope, convergence_order as convergence_order, growth as growth, slope as slope
    from .norms import (
        NORMS as NORMS,
        RELATIVE as RELATIVE,
        Error as Error,
        ErrorQuadrature as ErrorQuadrature,
        Sampled as Sampled,
        divisors as divisors,
        norm_name as norm_name,
        relative_errors as relative_errors,
    )
    from .pictures import Pictures as Pictures, SamplePaths as SamplePaths, central_plane as central_plane
    from .records import (
        Assumption as Assumption,
        Cell as Cell,
        Check as Check,
        Claim as Claim,
        ErrorParts as ErrorParts,
        Plot as Plot,
        RateRow as RateRow,
        Series as Series,
        Study as Study,
        Table as Table,
        Verdict as Verdict,
        WorstMember as WorstMember,
        as_json as as_json,
    )
    from .scores import (
        Comparison as Comparison,
        ModelScore as ModelScore,
        Reading as Reading,
        Score as Score,
        Timing as Timing,
    )
    from .timing import least_seconds as least_seconds, timed as timed
else:
    __all__, __getattr__, __dir__ = lazy_exports(__name__, __file__)
