"""Ground truth by FEniCSx: Picard's iteration on high-order curved cells, with an estimate of its error."""

from .accuracy.adapt import Choice, adapt
from .accuracy.ladder import Assessment, Ladder
from .accuracy.unseen import mesh_groups
from .discretisation import Discretisation, Result, candidates
from .main import solve, why_unsolved
from .mesh.curved import CurvedMesh
from .mesh.frame import Frame
from .solutions import Part, Solutions
from .solver.picard import MAX_STEPS
from .symmetry import require_symmetry

__all__ = [
    "MAX_STEPS",
    "Assessment",
    "Choice",
    "CurvedMesh",
    "Discretisation",
    "Frame",
    "Ladder",
    "Part",
    "Result",
    "Solutions",
    "adapt",
    "candidates",
    "mesh_groups",
    "require_symmetry",
    "solve",
    "why_unsolved",
]
