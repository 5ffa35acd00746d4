"""Definition 3: the convolutional neural operator, layer by layer.

    v_(l+1) = ReQU(W v_l + K_N v_l + K_conv v_l + b) + W_s v_l,     and a last layer without ReQU or skip.

Channels are sampled at the grid's nodes, which the integrals read, and at any further points, which only
receive values. So the output is exact at those points, and autograd gives its derivatives there.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ..green import Green
from .requ import Weights, requ

Integrals = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From functions (count, members, columns) to Phi * each and to Psi of each, in the same columns."""


class Layer(nn.Module):
    """K_conv has C = convolution @ read, and K_N has C_nm = c_nm kernel @ read, where c_nm is the Green's.

    A constructed layer has one row in `read` or none, so it convolves one function and not every channel.
    """

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        left, sizes, _ = torch.linalg.svd(weights.green, full_matrices=False)
        mixing = left[:, sizes > 1e-12 * sizes[0]]
        self.weight = nn.Parameter(weights.channel)
        # Not the right singular vectors, which lose the small entries when channels differ in size.
        self.read = nn.Parameter(mixing.T @ weights.green)
        self.convolution = nn.Parameter(mixing.clone())
        self.kernel = nn.Parameter(mixing.clone())
        self.bias = nn.Parameter(weights.bias)
        self.skip = None if weights.skip is None else nn.Parameter(weights.skip)

    def forward(self, v: Tensor, integrals: Integrals, biases: Tensor) -> Tensor:
        """From channels of the shape (channels, members, columns) to the next layer's."""
        weights: Tensor = self.weight
        terms = v
        if len(self.read):
            terms = torch.cat([v, *integrals(_mix(self.read, v))])
            weights = torch.cat([weights, self.convolution, self.kernel], dim=1)
        total = _mix(weights, terms) + (self.bias @ biases)[:, None]
        return total if self.skip is None else requ(total) + _mix(self.skip, v)


def _mix(weights: Tensor, v: Tensor) -> Tensor:
    return (weights @ v.flatten(1)).view(-1, *v.shape[1:])


class CNO(nn.Module):
    """Gamma of Definition 3: from the two channels (f0, w_g) to u."""

    def __init__(self, green: Green, layers: Sequence[Weights]) -> None:
        super().__init__()
        self.green = green
        self.layers = nn.ModuleList(map(Layer, layers))

    @property
    def depth(self) -> int:
        """The number of layers, with the last, affine one."""
        return len(self.layers)

    @property
    def width(self) -> int:
        return max(max(layer.get_parameter("weight").shape) for layer in self.layers)

    def forward(self, f0: Tensor, w_g: Tensor, biases: Tensor, points: Tensor) -> Tensor:
        """u at `points`. The inputs and the bias functions are sampled at the nodes and then at `points`."""
        green, nodes = self.green, len(self.green.grid.nodes)

        def integrals(functions: Tensor) -> tuple[Tensor, Tensor]:
            sources = functions[..., :nodes].flatten(0, 1)
            convolved, whole = (
                torch.cat([green.at_nodes(u), u.at(points)], dim=1).view_as(functions)
                for u in (green.volume.convolution_only()(sources), green.solve(sources))
            )
            return convolved, whole - convolved

        v = torch.stack([f0, w_g])
        for layer in self.layers:
            v = layer(v, integrals, biases)
        return v[0, :, nodes:]
