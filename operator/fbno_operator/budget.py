"""The error budget: the share of eps that each approximation may take."""

# The network. The estimate counts the first two twice, and a family's other members need room.
PICARD_SHARE = 0.08  # the remainder after the last step
ALPHA_SHARE = 0.05  # the polynomial that stands for alpha
GRID_SHARE, FAMILY_GRID_SHARE = 0.65, 0.4  # the grid and the boundary fit
# Of those: the largest misfit of the interpolant of g, about a third of which reaches the estimate. The later
# shares are for a boundary on which more nodes do not reach the first.
G_SHARES = (0.3, 1.5, 4)
FAMILY_RANK_SHARE = 0.6  # all of these and the `paper` build's wavelets together, on a family's samples

# The faster forms, which are measured against the network.
CASCADE_SHARE = 0.05  # the early steps on fewer nodes, and in single precision
REDUCED_BASIS_SHARE = 0.15  # on held-out members
CELL_SHARES = (0.1, 0.5)  # along paths: in u, and in the gradient, whose own error is several times eps
