"""Fronts, boundary layers, small holes, thin domains, and the plain waves that carry offsets."""

from dataclasses import replace
from math import comb

import numpy as np
from scipy.special import ive

from fbno_problem import Array

from .dice import Dice, short
from .model import Feature, Model, closed_form, dot, squared_distance, substitute
from .radial import Radial


def _absorption(dice: Dice) -> str:
    """A mild alpha, or none, that leaves the solution unique and stable."""
    k = dice.log_uniform((0.3, 10))
    return dice.choice("0", "0", f"-{k}*V", f"-{k}*V**3", f"-{k}*sinh(V)")


def _manufactured(dice: Dice, solution: str, diffusion: str) -> Model:
    """`diffusion` is div(gamma grad solution). Given `exact`, fbno would check itself, so it gets f0 and g."""
    alpha = _absorption(dice)
    f0 = f"{diffusion} + {substitute(alpha, V=solution)}"
    return Model(dimension=dice.dimension, alpha=alpha, f0=f0, g=solution, solution=closed_form(solution))


def _harmonic(dice: Dice, order: int) -> str:
    """r^order cos(order * angle) in a random plane, as a polynomial."""
    first, second = map(dot, dice.rotation()[:2])
    terms = (
        f"{(-1) ** (k // 2) * comb(order, k)}*{first}**{order - k}*{second}**{k}"
        for k in range(0, order + 1, 2)
    )
    return f"({' + '.join(terms)})"


def front(dice: Dice) -> Model:
    """A source that steps, or a solution that does, across a sphere."""
    d, radius = dice.dimension, dice.uniform(0.25, 0.8)
    if dice.chance(0.5):
        width = dice.thickness((4e-3, 0.05), (0.05, 0.15))
        f0 = (
            f"{dice.signed(1, 20)}*(tanh((S - {radius}**2)/{2 * radius * width:.3g}) + {dice.uniform(-1, 1)})"
        )
        return Radial(
            dimension=d, alpha=_absorption(dice), f0=f0, features=(Feature(radius, width),)
        ).unique()
    width, centre = dice.thickness((0.01, 0.1), (0.1, 0.25)), dice.vector(0, 0.9)
    square, scale = squared_distance(centre), f"{2 * radius * width:.3g}"
    step = f"tanh(({square} - {radius}**2)/{scale})"
    model = _manufactured(dice, step, f"(1 - {step}**2)*({2 * d}/{scale} - 8*{square}*{step}/{scale}**2)")
    return replace(model, features=(Feature(radius, width, centre),))


def layer(dice: Dice) -> Model:
    """width^2 laplace(V) = V - level. A Bessel function takes V from the level to a g that varies."""
    d, width = dice.dimension, dice.thickness((4e-3, 0.05), (0.05, 0.15))
    level, order = dice.choice(0, dice.signed(0.1, 3)), dice.choice(0, 1, 2, 3, 5)
    harmonic = _harmonic(dice, order)
    bessel = order + d / 2 - 1

    def solution(points: Array) -> Array:
        r = np.linalg.norm(points, axis=1)
        decay = np.exp((r - 1) / width) * ive(bessel, r / width) / ive(bessel, 1 / width)
        return level + closed_form(harmonic)(points) * decay / r**bessel

    return Model(
        dimension=d,
        alpha=f"-V/{width}**2",
        f0=f"{-level}/{width}**2",
        g=f"{level} + {harmonic}",
        solution=solution,
        features=(Feature(1, width),),
    )


def _shell(dice: Dice, inner: float) -> Model:
    """A constant source, and g with its own level on each sphere. Then either alpha, or a harmonic on each sphere."""
    d, source = dice.dimension, dice.choice(0, dice.signed(0.3, 10) / (1 - inner) ** 2)
    source, hole, rim = short(source), dice.uniform(-2, 2), dice.choice(0, dice.uniform(-1, 1))
    if source and dice.chance(0.3):
        hole = rim = 0  # an exit time
    on_hole, on_rim = f"(1 - S)/(1 - {inner}**2)", f"(S - {inner}**2)/(1 - {inner}**2)"
    radial = Radial(
        dimension=d,
        inner=inner,
        f0=f"{source}",
        g=f"{hole}*{on_hole} + {rim}*{on_rim}",
        features=(Feature(inner, inner),),
    )
    if dice.chance(0.4):
        return replace(radial, alpha=_absorption(dice)).unique()
    model, g, waves = radial.linear(), radial.g, "0"
    for weight, here, there in ((on_hole, inner, 1), (on_rim, 1, inner)):
        order = dice.choice(1, 2, 3, 4)
        harmonic, power = f"{dice.uniform(-2, 2)}*{_harmonic(dice, order)}", order + d / 2 - 1
        g += f" + {weight}*{harmonic}/S**{order / 2}"
        waves += (
            f" + {harmonic}/{here}**{order}*(1 - ({there}**2/S)**{power})/(1 - ({there}/{here})**{2 * power})"
        )
    added = closed_form(waves)
    return replace(
        model,
        g=g,
        solution=lambda y: model.solution(y) + added(y),
        coarser=lambda y: model.coarser(y) + added(y),
    )


def hole(dice: Dice) -> Model:
    return _shell(dice, dice.log_uniform((1e-3, 0.2), (0.01, 0.3)))


def thin(dice: Dice) -> Model:
    """A thin shell, or a flat or long ellipsoid with a full gamma."""
    d, thickness = dice.dimension, dice.log_uniform((0.011, 0.15), (0.06, 0.25))
    if dice.chance(0.5):
        return _shell(dice, round(1 - thickness, 3))
    axes = np.array([thickness, 1, dice.choice(0.7, 1.5 * thickness)][:d])
    turn = dice.rotation()
    full = (turn * [dice.log_uniform((0.2, 5)) for _ in axes]) @ turn.T
    gamma = thickness**2 * full / np.outer(axes, axes)
    k, q = (axes * dice.vector(2, 10 if d == 2 else 5) for _ in range(2))
    cos, wave = f"cos{dot(k)}", f"{dice.choice(0, dice.uniform(-1, 1))}*sin{dot(q)}"
    diffusion = (
        f"-({2 * np.trace(gamma)} + (1 - S)*{k @ gamma @ k})*{cos} + 4*{dot(gamma @ k)}*sin{dot(k)}"
        f" - {q @ gamma @ q}*{wave}"
    )
    return replace(_manufactured(dice, f"(1 - S)*{cos} + {wave}", diffusion), g=wave, gamma=gamma, axes=axes)


def waves(dice: Dice) -> Model:
    k = dice.vector(2, 12 if dice.dimension == 2 else 6)
    wave = f"cos({dot(k)} + {dice.uniform(0, 3)})"
    return _manufactured(dice, wave, f"-{k @ k}*{wave}")
