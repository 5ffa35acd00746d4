"""What several benchmarks use."""

from fbno_problem import Solid
from fbno_problem.domains import gmsh_session
from fbno_verification.measure import least_seconds

FULL_GAMMA = [[1, 0.3, 0.1], [0.3, 0.8, -0.2], [0.1, -0.2, 0.6]]
seconds = least_seconds


def filleted_box(folder: str) -> Solid:
    """2 x 1.4 x 1, with every edge rounded by 0.2."""
    with gmsh_session({}) as gmsh:
        occ = gmsh.model.occ
        occ.fillet([occ.addBox(-1, -0.7, -0.5, 2, 1.4, 1)], [tag for _, tag in occ.getEntities(1)], [0.2])
        occ.synchronize()
        gmsh.write(f"{folder}/box.step")
    return Solid(path=f"{folder}/box.step")
