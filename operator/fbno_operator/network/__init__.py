"""The network: Definition 3's layer, Proposition 1's ReQU circuits, alpha's polynomial and section 4.5.3's weights."""

from .construction import picard_layers as picard_layers
from .expressions import sample_expression as sample_expression, translate_in_blocks as translate_in_blocks
from .layers import CNO as CNO, Integrals as Integrals, Layer as Layer
from .reaction import (
    Pointwise as Pointwise,
    Reaction as Reaction,
    WaveletReaction as WaveletReaction,
    exact_alpha as exact_alpha,
    horner as horner,
    make_reaction as make_reaction,
    undefined as undefined,
)
from .requ import PolynomialNetwork as PolynomialNetwork, Weights as Weights
