"""How the operator's cost grows with the grid, the members and the query points, as ratios within one run."""

import math
from functools import partial

import torch

import fbno
from fbno_operator.bases import Geometry
from fbno_operator.green import AdaptedGreen, make_volume
from shared import seconds


def show(title: str, costs: dict[int, float]) -> None:
    first = next(iter(costs.values()))
    print(f"{title}: " + ", ".join(f"{cost / first:.2f} at {size:,}" for size, cost in costs.items()))


def main() -> None:
    torch.set_num_threads(1)
    family = fbno.example("benchmark-family")
    operator, geometry = fbno.build(family, 1e-4), Geometry(family.domain, family.gamma)
    costs = {}
    for resolution in (24, 36, 48, 64, 80):
        green = AdaptedGreen(
            volume=make_volume(geometry, resolution, 8, 1e-7), harmonics=operator.green.harmonics
        )
        n = len(green.grid.nodes)
        costs[n] = seconds(partial(green, torch.ones(4, n, dtype=torch.float64))) / (n * math.log(n))
    show("A Picard step, over n log n for n nodes", costs)

    points = family.domain.interior(1000)
    fast = fbno.specialise(operator, points)
    show(
        "Specialised, for each member",
        {
            m: seconds(partial(fast, family.parameters([*range(1024)] * (m // 1024)))) / m
            for m in (1024, 10_240, 102_400)
        },
    )
    show(
        "Checked, for each member",
        {m: seconds(partial(operator.solve_members, family, range(m))) / m for m in (100, 1000)},
    )
    solutions = operator.solve_members(family, range(8))
    show(
        "For each query point",
        {p: seconds(partial(solutions, family.domain.interior(p))) / p for p in (10**4, 10**5, 10**6)},
    )


if __name__ == "__main__":
    main()
