"""One method's times, error and memory, in a process of its own."""

import multiprocessing
import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from time import perf_counter, process_time

import numpy as np
from threadpoolctl import threadpool_limits

from fbno_problem import SolveError

from ..measure import Timing, least_seconds, timed
from .workload import BATCH, BLOCK, COMPARED, Setting, Workload

_BATCH_SECONDS, _ALONE_SECONDS = 2.0, 0.2  # a call is repeated for this long, and its least time is taken
_STDOUT, _STDERR = 1, 2


@dataclass(frozen=True)
class Method:
    name: str
    block: int = BATCH
    """The members that it takes at once. Its time for a member cannot change with the number of blocks."""
    checked: bool = False
    library: str = "fbno_reference"
    """It is imported before the clock starts, so that no method's set-up includes an import."""


REFERENCE, NEWTON = Method("reference", BLOCK), Method("newton", 1)
CHECKED_REFERENCE = Method("reference-checked", BLOCK, checked=True)
NGSOLVE = Method("ngsolve", BLOCK, library=f"{__package__}.ngsolve_picard")
OPERATOR = Method("operator", library="fbno_operator")
CHECKED_OPERATOR = Method("operator-checked", checked=True, library="fbno_operator")
REDUCED_BASIS = Method("reduced-basis", library="fbno_operator")


def _start(threads: int) -> None:
    os.dup2(_STDERR, _STDOUT)  # Netgen prints its complaints, and stdout is for the result
    # The variables are for the libraries that are not loaded yet.
    os.environ.update({f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "OPENBLAS", "MKL")})
    threadpool_limits(threads)


def in_fresh_process[T](threads: int, job: Callable[[], T]) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), _start, (threads,)) as pool:
        try:
            return pool.submit(job).result()
        except BrokenProcessPool:
            raise SolveError("its process died, perhaps for lack of memory") from None


def measure(
    case: str, work: Workload, eps: float, method: Method, setting: Setting, threads: int
) -> Timing | float:
    """The error alone, if this setting misses eps. On one thread the times are the processor's."""
    clock, compared = process_time if threads == 1 else perf_counter, min(method.block, len(COMPARED))
    import_module(method.library)
    with ExitStack() as held:
        solver, setup = timed(lambda: held.enter_context(setting.solver(work)), clock)
        error, seconds = timed(lambda: work.error(solver, compared, method.checked), clock)
        if error > eps:
            return error
        blocks = int(_BATCH_SECONDS * compared / (max(seconds, 1e-9) * method.block))
        members, refused = range(BATCH)[-max(blocks, 1) * method.block :], []

        def batch() -> None:
            refused.append(int(np.isnan(solver(members)[:, 0]).sum()))

        batched = least_seconds(batch, 1, _BATCH_SECONDS, clock) / len(members)
        alone = batched
        if method.block > 1:
            alone = least_seconds(lambda: solver(COMPARED[:1]), 1, _ALONE_SECONDS, clock)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    row = case, eps, method.name, str(setting), error, batched, alone, setup, peak
    return Timing(*row, len(members), refused[0], work.contraction)
