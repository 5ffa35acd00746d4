"""Whole families as jobs that survive failure, stored in one HDF5 file, and read back from it.

Only the reference's jobs need FEniCSx, and only the operator's jobs and the dataset need torch.
"""

from typing import TYPE_CHECKING

from ..lazy import lazy_exports

if TYPE_CHECKING:
    from .dataset import FamilyDataset as FamilyDataset
    from .file import FamilyFile as FamilyFile, Status as Status
    from .job import PILOTS as PILOTS, Counts as Counts, run_batch as run_batch
    from .truth import ground_truth as ground_truth, stored_solutions as stored_solutions
    from .workers import ReferenceWorker as ReferenceWorker
else:
    __all__, __getattr__, __dir__ = lazy_exports(__name__, __file__)
