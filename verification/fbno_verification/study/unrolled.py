"""The outputs of the many networks on one grid, which share most of their Picard steps."""

import math
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from fbno_operator import NeuralOperator, OperatorSolutions
from fbno_operator.evaluate import Inputs

_FORGOTTEN = 0.01  # of the error that a finite rank causes, which is wanted to two digits


def own_steps(contraction: float, damping: float) -> float:
    """After this many steps and the output layer, an iteration keeps only `_FORGOTTEN` of where it started."""
    if damping != 1 or not contraction < 1:  # then its rate is not known
        return math.inf
    return max(math.ceil(math.log(_FORGOTTEN) / math.log(max(contraction, _FORGOTTEN))) - 1, 1)


class Unrolled:
    """For some members, the unchecked output of any operator on the converged operator's grid.

    Deeper networks extend shallower ones, so the converged operator takes each step once. A network of finite rank
    takes only its last steps, from the converged operator's iterate, since Picard's map contracts.
    """

    def __init__(self, converged: NeuralOperator, inputs: Inputs, contraction: float) -> None:
        self._green, self.data = converged.green, converged.sample(inputs)
        self._plan, self._own_steps = (
            converged.plan(len(self.data)),
            own_steps(contraction, converged.damping),
        )
        picard, self._w_g = converged.picard(self.data, self._plan)
        self._sources, self._following = [picard.start], picard.iterates(picard.start)

    def __call__(self, operator: NeuralOperator, steps: int) -> OperatorSolutions:
        source = self._converged(steps) if operator.green is self._green else self._truncated(operator, steps)
        return OperatorSolutions(operator.replace(steps=steps), source, self._w_g)

    def _converged(self, step: int) -> Tensor:
        """The source that enters this step."""
        missing = max(step - len(self._sources), 0)
        self._sources.extend(source for _, source in islice(self._following, missing))
        return self._sources[step - 1]

    def _truncated(self, operator: NeuralOperator, steps: int) -> Tensor:
        def green(source: Tensor) -> Tensor:
            """The operator's own G. Every rank has the same poles, so one table of them at the nodes serves all."""
            blocks = source.split(operator.green.volume.batch_size)
            return torch.cat([self._green.at_nodes(operator.green.solve(block)) for block in blocks])

        picard = replace(operator.picard(self.data, self._plan)[0], green=green)
        own = int(min(self._own_steps, steps - 1))
        source = picard.start if own == steps - 1 else self._converged(steps - own)
        for _, following in islice(picard.iterates(source), own):
            source = following
        return source
