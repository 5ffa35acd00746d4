"""Coordinates, nodes, and the bases in which functions on the domain are held."""

from .box import Box as Box, Geometry as Geometry
from .combination import (
    Basis as Basis,
    Combination as Combination,
    Derivative as Derivative,
    Linear as Linear,
    add_up as add_up,
)
from .gaussians import Interpolation as Interpolation, Potentials as Potentials
from .grid import (
    Grid as Grid,
    Nodes as Nodes,
    boundary_cells as boundary_cells,
    grid_shape as grid_shape,
    make_grid as make_grid,
    thin as thin,
    ticks as ticks,
    uniform as uniform,
)
from .scattered import (
    Patch as Patch,
    WeightedNodes as WeightedNodes,
    choose_nodes as choose_nodes,
    importance as importance,
    make_kernel as make_kernel,
    narrowed as narrowed,
    quadrature as quadrature,
    wider as wider,
)
from .tensor_basis import (
    BLOCK as BLOCK,
    FEW as FEW,
    TensorBasis as TensorBasis,
    along_first_axes as along_first_axes,
    along_last_axes as along_last_axes,
    interpolate as interpolate,
    make_tensor_basis as make_tensor_basis,
)
from .wavelets import (
    DEFAULT_ORDER as DEFAULT_ORDER,
    greedy_least_squares as greedy_least_squares,
    make_frame as make_frame,
    require_frame as require_frame,
)
