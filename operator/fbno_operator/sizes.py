"""The size of a constructed network, read from its layers and its frames."""

from typing import Any

from .construction import bias_terms
from .green import Green
from .network import CNO
from .reaction import Reaction


def ranks(green: Green, reaction: Reaction) -> dict[str, int]:
    """The frame functions in each part. In the `paper` build, Psi and the biases share theirs."""
    split = green.volume.split
    if green.wavelets is not None:
        return {"psi": green.wavelets.frame.size, "polynomial": 0, "bias": 0}
    return {
        "psi": green.harmonics.poles.size if green.modes is None else len(green.modes),
        "polynomial": 0 if split is None else split.sources.size,
        "bias": 1 + len(bias_terms(reaction)),
    }


def sizes(network: CNO, reaction: Reaction) -> dict[str, Any]:
    green, parts = network.green, ranks(network.green, reaction)
    # The kernel's c_nm and the biases' expansions are the same in every layer, and count once.
    shared = parts["psi"] ** 2 + parts["polynomial"] ** 2
    shared += 0 if reaction.expansion is None else reaction.expansion[bias_terms(reaction)].numel()
    return {
        "depth": network.depth,
        "width": network.width,
        "rank": sum(parts.values()),
        "parameters": shared + sum(weights.numel() for weights in network.layers.parameters()),
        "ranks": parts,
        "alpha_degree": reaction.degree,
        "nodes": len(green.grid.nodes),
        "s_gamma_rank": green.harmonics.poles.size,
    }
