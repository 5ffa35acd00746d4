"""How a command ends: promptly after Ctrl-C, and on all the ranks of a job once one of them has failed."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any, NamedTuple, NoReturn

from .commands.options import ranks

INTERRUPTED = 128 + signal.SIGINT
GRACE_SECONDS = 2.0  # after Ctrl-C, for removing unfinished files
# Ranks that fail alike arrive within this many seconds. The others wait for this one, and would for ever.
PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.02


class Outcome(NamedTuple):
    code: int
    message: str = ""


_interrupted = threading.Event()
_comms: list[Any] = []  # the job's own communicator for ending, which no stuck collective call can be using


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C ends the process, even if a library swallows it, turns it into another error, or is in a long call."""
    handled = callable(signal.getsignal(signal.SIGINT))
    if threading.current_thread() is not threading.main_thread() or not handled:
        yield
        return

    def interrupt(*_: object) -> None:
        if not _interrupted.is_set():  # a launcher passes on the Ctrl-C that its ranks may have had already
            _interrupted.set()
            raise KeyboardInterrupt

    def watch() -> None:
        with os.fdopen(reader, "rb", buffering=0) as signals:
            while numbers := signals.read(1):
                if signal.SIGINT in numbers:
                    time.sleep(GRACE_SECONDS)
                    _leave(INTERRUPTED)

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=watch, daemon=True).start()
    old_wakeup, old_hook = signal.set_wakeup_fd(writer), sys.unraisablehook
    old_handler = signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = lambda event: None if _interrupted.is_set() else old_hook(event)
    try:
        yield
    finally:
        if _interrupted.is_set():
            _leave(INTERRUPTED)
        signal.set_wakeup_fd(old_wakeup)
        signal.signal(signal.SIGINT, old_handler)
        sys.unraisablehook = old_hook
        os.close(writer)


def collective(command: Callable[..., None]) -> Callable[..., None]:
    """Mark a command in which ranks wait for each other. They meet first, before one of them can fail."""

    @wraps(command)
    def joined(*arguments: Any, **keywords: Any) -> None:
        world: Any = ranks()
        if world.Get_size() > 1:
            _comms.append(world.Dup())
        command(*arguments, **keywords)

    return joined


def end_together(outcome: Outcome) -> int:
    """Print each distinct failure of the job's ranks once, and give the job's exit code."""
    if _interrupted.is_set():
        return INTERRUPTED
    comm = _comms.pop() if _comms else None
    outcomes = [outcome] if comm is None else _gather(comm, outcome)
    if comm is None or comm.Get_rank() == 0:
        for message in dict.fromkeys(found.message for found in outcomes):
            _say(message)
    return max(found.code for found in outcomes)


def _gather(comm: Any, outcome: Outcome) -> list[Outcome]:
    """Every rank's outcome. If this one failed and the others do not come, it ends the job."""
    arrived, deadline = comm.Ibarrier(), time.monotonic() + PATIENCE_SECONDS
    while not arrived.Test():
        if outcome.code and time.monotonic() > deadline:
            _say(outcome.message and f"rank {comm.Get_rank()}: {outcome.message}")
            comm.Abort(outcome.code)
        time.sleep(_POLL_SECONDS)
    return list(comm.allgather(outcome))


def _say(message: str) -> None:
    if message:
        print(f"fbno: {message}", file=sys.stderr, flush=True)


def _leave(code: int) -> NoReturn:
    """Without the exit handlers, in which MPI and PETSc would wait for ranks that never come."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(code)
