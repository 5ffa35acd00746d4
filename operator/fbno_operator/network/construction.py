"""Section 4.5.3: the weights with which Definition 3's layers take Picard steps.

With the source s = alpha(., u) - f0 as the state, and damping theta (1 in the paper), step j is

    u_j = w_g + G s_j,        s_(j+1) = (1 - theta) s_j + theta (alpha(., u_j) - f0).

The paper puts affine layers between the activations. Definition 3 has none, so u_j is formed inside the
next pre-activations, and f0, w_g and s_j ride on skip channels.
"""

from .reaction import Reaction
from .requ import CONSTANT, NOTHING, Circuit, Exponents, Form, Weights


def picard_layers(reaction: Reaction, steps: int, damping: float) -> list[Weights]:
    varying = reaction.bias_terms

    def coefficient(h: int) -> Form:
        constant = reaction.constants[h]
        form = Form.of("bias", 1 + varying.index(h)) if constant is None else CONSTANT * constant
        return form * (1 / reaction.size)

    circuit = Circuit(inputs=2, biases=1 + len(varying))
    forcing, w_g = Form.of("channel", 0) * -1, Form.of("channel", 1)
    if 0 in reaction.terms:
        # G reads only channels, so c_0(x) must first pass through a layer, as its product with 1.
        forcing = (
            circuit.product(coefficient(0), CONSTANT, plus=forcing * (1 / reaction.size)) * reaction.size
        )
        w_g = circuit.carry(w_g)
        circuit.end_layer()

    terms: dict[Exponents, Form] = {(h,): coefficient(h) for h in reaction.terms if h}
    source = forcing * damping
    for _ in range(steps - 1 if terms else 0):
        t = (w_g + source.potential() - CONSTANT * reaction.centre) * (1 / reaction.radius)
        memory = source * (1 - damping) if damping < 1 else NOTHING
        polynomial, (forcing, w_g, memory) = circuit.polynomial(terms, [t], kept=(forcing, w_g, memory))
        source = memory + (polynomial * reaction.size + forcing) * damping
    return circuit.finish(w_g + source.potential())
