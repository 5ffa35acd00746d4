"""Expressions: their tree, parser, derivatives, values and interval enclosures."""

from .algebra import (
    MAX_DEGREE as MAX_DEGREE,
    derivative as derivative,
    polynomial_in as polynomial_in,
    separate as separate,
)
from .evaluation import evaluate as evaluate
from .intervals import Interval as Interval, enclose as enclose, enclose_on_boxes as enclose_on_boxes
from .parser import FUNCTIONS as FUNCTIONS, NAME as NAME, parse as parse
from .tree import (
    ZERO as ZERO,
    Expression as Expression,
    U as U,
    apply as apply,
    axis_names as axis_names,
    coordinates as coordinates,
    number as number,
    offsets_from as offsets_from,
    squared_length as squared_length,
    symbol as symbol,
)
