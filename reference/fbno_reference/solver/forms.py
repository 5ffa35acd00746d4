"""The mesh, the space and the stiffness matrix in DOLFINx."""

import os
import re
import shlex
import shutil
import sysconfig
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import basix.ufl
import dolfinx.fem.petsc
import numpy as np
import ufl
from cffi import VerificationError
from dolfinx import fem, graph, jit, mesh
from mpi4py import MPI
from petsc4py import PETSc

from fbno_problem import InputError, SolveError
from fbno_problem.files import exclusive
from fbno_problem.ranks import on_every_rank

from ..arrays import Floats, Integers
from ..mesh.curved import CurvedMesh
from ..mesh.element import CELL_TYPES, VARIANT

CELLS_PER_FACET = 2
MUMPS_PT_SCOTCH = 1  # as ICNTL(29), the tool for a parallel analysis
# Vector instructions make assembly three times faster at degree 8.
NATIVE_FLAGS, PORTABLE_FLAGS = ["-O3", "-g0", "-march=native"], ["-O2", "-g0"]
# The forms that this process has found in each cache. Reading one again needs no lock.
_CACHED: set[tuple[Path, str]] = set()


@dataclass(frozen=True)
class Space:
    """A DOLFINx space on a mesh that is partitioned among the ranks of `comm`."""

    functions: fem.FunctionSpace[Any]
    cells: Integers
    """The cells of the curved mesh that this rank owns."""
    nodes: Integers
    """The node of each degree of freedom that this rank holds, owned ones first."""

    @property
    def owned_nodes(self) -> Integers:
        return self.nodes[: self.functions.dofmap.index_map.size_local]


def make_space(curved: CurvedMesh, comm: MPI.Intracomm) -> Space:
    dimension = curved.element.dimension
    scalar = basix.ufl.element("Lagrange", CELL_TYPES[dimension], curved.degree, lagrange_variant=VARIANT)
    geometry = ufl.Mesh(basix.ufl.blocked_element(scalar, shape=(dimension,)))
    given = slice(None if comm.rank == 0 else 0)
    domain = mesh.create_mesh(
        comm, curved.cells[given].astype(np.int64), geometry, curved.nodes[given], _partitioner(comm)
    )
    functions = fem.functionspace(domain, scalar)
    cells = np.asarray(domain.topology.original_cell_index)
    index_map = functions.dofmap.index_map
    nodes = np.empty(index_map.size_local + index_map.num_ghosts, dtype=np.int64)
    nodes[functions.dofmap.list] = curved.cells[cells]
    return Space(functions, cells[: domain.topology.index_map(dimension).size_local], nodes)


def _partitioner(comm: MPI.Intracomm) -> Any:
    """PT-Scotch. DOLFINx would prefer ParMETIS, whose licence bars commercial use, and so might MUMPS."""
    if comm.size == 1:
        return None
    if not hasattr(graph, "partitioner_scotch"):
        raise InputError("this DOLFINx has no PT-Scotch to partition the mesh; use ./run, or a single rank")
    PETSc.Options().setValue("fbno_mat_mumps_icntl_29", MUMPS_PT_SCOTCH)
    return mesh.create_cell_partitioner(graph.partitioner_scotch(), mesh.GhostMode.none, CELLS_PER_FACET)


def measure(curved: CurvedMesh, space: Space) -> tuple[Any, Any]:
    """The density of the volume element, and dx. UFL's own guess of the degree is many times too high."""
    domain, frame = space.functions.mesh, curved.frame
    density = ufl.SpatialCoordinate(domain)[0] ** (frame.dimension - 2) if frame.axial else 1
    rule = {"quadrature_degree": curved.element.quadrature_degree, "quadrature_rule": "xiao_gimbutas"}
    if (needed := 2 * curved.degree - 2) > curved.element.quadrature_degree:  # for a product of two gradients
        rule = {"quadrature_degree": needed, "quadrature_rule": "default"}
    return density, ufl.Measure("dx", domain=domain, metadata=rule)


def stiffness(curved: CurvedMesh, space: Space, gamma: Floats) -> Any:
    """The PETSc matrix of the integral of gamma grad u . grad v, without boundary conditions."""
    u, v = ufl.TrialFunction(space.functions), ufl.TestFunction(space.functions)
    density, dx = measure(curved, space)
    diffusion = fem.Constant(space.functions.mesh, np.ascontiguousarray(gamma))
    form = density * ufl.inner(diffusion * ufl.grad(u), ufl.grad(v)) * dx
    matrix = dolfinx.fem.petsc.assemble_matrix(_compile(form, space.functions.mesh.comm))
    matrix.assemble()
    return matrix


def _compile(form: Any, comm: Any) -> Any:
    """Compile under a lock that dies with its process.

    FFCx waits ten seconds for another process's compilation, and for ever after a killed one.
    """
    processor = _processor()
    cache = jit.get_options()["cache_dir"] / f"fbno-{processor or 'portable'}"
    options = {"cache_dir": cache, "cffi_extra_compile_args": NATIVE_FLAGS if processor else PORTABLE_FLAGS}

    key = cache, form.signature()

    def compile_alone() -> Any:
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with nullcontext() if key in _CACHED else _sole_compiler(cache):
                compiled = fem.form(form, jit_options=options, jit_comm=MPI.COMM_SELF)
        except VerificationError as error:
            raise _compiler_failure(error) from None
        except OSError as error:
            raise SolveError(
                f"cannot use the form cache {cache}: {error}; set XDG_CACHE_HOME to a folder with free space"
            ) from None
        _CACHED.add(key)
        return compiled

    return on_every_rank(comm, compile_alone)


@contextmanager
def _sole_compiler(cache: Path) -> Iterator[None]:
    with exclusive(cache / "lock"):
        for source in cache.glob("*.c"):
            if not source.with_suffix(".c.cached").exists():
                source.unlink()
        yield


def _compiler_failure(error: Exception) -> Exception:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")[0]
    if shutil.which(compiler):
        return SolveError(
            f"the C compiler {compiler} failed on a form ({error}); see that the disk has room, or set CC to another"
        )
    return InputError(
        f"the reference needs a C compiler, and {compiler} is not found. Use ./run or activate the "
        "environment, which has one, or set CC to one"
    )


def _processor() -> str:
    """A name for this instruction set, because a cluster's unlike nodes may share one cache."""
    try:
        features = re.search(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        return ""
    return f"{zlib.crc32(features.group().encode()):08x}" if features else ""
