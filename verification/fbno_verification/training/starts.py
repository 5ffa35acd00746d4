"""The two places where training starts: the constructed weights, or random ones."""

import torch
from torch import Tensor

from fbno_operator import NeuralOperator
from fbno_operator.bases import DEFAULT_ORDER, make_frame
from fbno_operator.construct import DICTIONARIES, OperatorFactory
from fbno_operator.green import AdaptedGreen
from fbno_operator.network import Layer, WaveletReaction, Weights, picard_layers
from fbno_problem import InputError, Progress

from .examples import Examples
from .network import TrainedOperator, kernel_unit
from .tables import FixedParts, paper_green

# The grid and the depth are those for this error, up to a number of nodes at which a step stays cheap.
_EPS, _MAX_NODES = 3e-3, 600
_SAMPLES = 16  # members that the construction and the units are taken from
_GRAM_POINTS = 4096
_RIDGE = 1e-6  # functions that barely reach into the domain are not scaled up beyond this
_FREE_BIASES = 4  # bias functions besides alpha's coefficients, which may all be constants
_CONVOLVED = 4  # mixtures of its channels that a random layer convolves, which is most of its cost
_RANDOM_GAIN = 0.3  # ReQU squares, so deep random layers explode unless each starts near its skip


@torch.no_grad()
def low_rank(examples: Examples, rank: int, progress: Progress | None = None) -> NeuralOperator:
    """The `paper` build with this many wavelets, on a coarse grid. It reads no solution."""
    problem, members = examples.problem, examples.members[:_SAMPLES]
    factory = OperatorFactory.on_grid(problem, members, _EPS, False, progress or (lambda _: None), _MAX_NODES)
    dictionary = next(size for size in DICTIONARIES if size >= 2 * rank)
    sequence = factory.wavelet_sequence(dictionary, DEFAULT_ORDER, 1)
    if rank > sequence.sizes[-1]:
        raise InputError(f"rank = {rank}: this domain has only {sequence.sizes[-1]} independent wavelets")
    # A list of members is no part of the network, and is not saved with it.
    return sequence.operator(rank).replace(problem=problem.replace())


@torch.no_grad()
def constructed_start(operator: NeuralOperator, examples: Examples, seed: int) -> TrainedOperator:
    """The same function as `operator`, with each channel scaled to about one on the examples."""
    fixed, random = _fixed_parts(operator, examples), torch.Generator().manual_seed(seed)
    reaction, wavelets = operator.reaction, fixed.green.wavelets
    assert isinstance(reaction, WaveletReaction)
    back = torch.linalg.inv(fixed.orthonormal)
    biases = reaction.expansion[reaction.bias_terms] @ back
    bias_units = _positive(biases.norm(dim=1))
    model = TrainedOperator(
        fixed,
        [],
        back.T @ wavelets.coefficients @ back / kernel_unit(fixed),
        torch.cat([biases / bias_units[:, None], _normal(_FREE_BIASES, len(back), random)]),
    )
    table = fixed.table(operator.to_box(examples.points[:1]))
    v = fixed.channels(*examples.first(_SAMPLES).inputs, table, None)
    arguments = model.layer_arguments(table.convolution, table.frame)
    units = v.new_tensor([fixed.f0_unit, fixed.u_unit])
    for channel, green, bias, skip in picard_layers(reaction, operator.steps, operator.damping):
        bias = torch.nn.functional.pad(bias * torch.cat([bias.new_ones(1), bias_units]), (0, _FREE_BIASES))
        reading = (channel * units, green * units * fixed.potential_unit, bias)
        if skip is None:
            scale = v.new_tensor([[fixed.u_unit]])
        else:
            # ReQU(s t) = s^2 ReQU(t), so a unit's scale s is free if its channel's is s^2.
            skip, total = skip * units, Layer(Weights(*reading, None))(v, *arguments)
            units = _positive(torch.maximum(total.square().mean(dim=(1, 2)), skip.norm(dim=1)))
            scale, skip = units.sqrt()[:, None], skip / units[:, None]
        layer = Layer(Weights(reading[0] / scale, reading[1] / scale, reading[2] / scale, skip))
        model.layers.append(layer)
        v = layer(v, *arguments)
    return model


@torch.no_grad()
def random_start(
    operator: NeuralOperator, examples: Examples, seed: int, depth: int, width: int
) -> TrainedOperator:
    """Of `operator` it keeps the rank, the grid, Phi and S_gamma. Its frame is the coarsest wavelets."""
    green, rank, random = paper_green(operator), operator.rank, torch.Generator().manual_seed(seed)
    frame = make_frame(operator.problem.dimension, rank, DEFAULT_ORDER, 1)
    plain = operator.replace(green=green.replace(wavelets=green.wavelets.replace(frame=frame)))
    layers: list[Weights] = []
    for inputs, outputs in zip([2, *[width] * (depth - 1)], [*[width] * (depth - 1), 1], strict=True):
        skip = _normal(outputs, inputs, random) if not layers else torch.eye(width, dtype=torch.float64)
        mixed = _normal(outputs, _CONVOLVED, random) @ _normal(_CONVOLVED, inputs, random)
        channel = _RANDOM_GAIN * _normal(outputs, inputs, random)
        bias = _RANDOM_GAIN * _normal(outputs, 1 + _FREE_BIASES, random)
        is_last = len(layers) == depth - 1
        layers.append(Weights(channel, _RANDOM_GAIN**3 * mixed, bias, None if is_last else skip))
    kernel = _RANDOM_GAIN * _normal(frame.size, frame.size, random)
    biases = _normal(_FREE_BIASES, frame.size, random)
    return TrainedOperator(_fixed_parts(plain, examples), layers, kernel, biases)


def _fixed_parts(operator: NeuralOperator, examples: Examples) -> FixedParts:
    green = paper_green(operator)
    values = green.wavelets.frame.matrix(operator.to_box(operator.problem.domain.interior(_GRAM_POINTS)))
    gram = values.T @ values / len(values)
    factor = torch.linalg.cholesky(gram + _RIDGE * torch.eye(len(gram)).to(gram))
    whole = AdaptedGreen(volume=green.volume, harmonics=green.harmonics)
    potential = _size(whole(torch.ones_like(green.grid.nodes[:, 0])[None]))
    f0 = torch.tensor(examples.first(_SAMPLES).inputs[0](examples.points))
    return FixedParts(
        operator=operator,
        orthonormal=torch.linalg.inv(factor),
        f0_unit=_size(f0) or examples.size / potential,
        u_unit=examples.size,
        potential_unit=potential,
    )


def _size(values: Tensor) -> float:
    return values.square().mean().sqrt().item()


def _positive(sizes: Tensor) -> Tensor:
    """What is zero throughout may have any unit."""
    return torch.where(sizes > 0, sizes, 1.0)


def _normal(rows: int, columns: int, random: torch.Generator) -> Tensor:
    """Rows whose length is about one."""
    values: Tensor = torch.randn(rows, columns, generator=random, dtype=torch.float64) / columns**0.5
    return values
