"""Whole families as jobs that survive failure, stored in one HDF5 file. Needs FEniCSx only to use it."""

from ..mpi import world
from .file import FamilyFile, Status
from .job import Counts, run_batch
from .recall import ground_truth, stored_solutions

__all__ = ["Counts", "FamilyFile", "Status", "ground_truth", "run_batch", "stored_solutions", "world"]
