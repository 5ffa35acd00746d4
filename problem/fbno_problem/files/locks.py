"""A lock that holds across the nodes of a cluster, and dies with its process.

`flock` will not do: GPFS keeps it within one node. POSIX record locks span nodes on GPFS, NFS and Lustre, but a
mount option can make them local or switch them off. So the holder also keeps a lease: a file that it changes
every second, and that others take over once it stands still. No two clocks are ever compared.
"""

import errno
import math
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

BEAT_SECONDS = 1.0
LEASE_SECONDS = 30.0  # a busy parallel file system can stall a write for many beats
_POLL_SECONDS = 0.05
_TAKEN, _UNSUPPORTED = (errno.EACCES, errno.EAGAIN), (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
# A process, because a thread would stand still while a factorisation holds the interpreter's lock.
# It numbers its beats behind the holder's name, until the holder's end closes its input.
_HEARTBEAT = """
import itertools, os, select, sys
end = os.fstat(1).st_size
for beat in itertools.count():
    if select.select([0], [], [], float(sys.argv[1]))[0]:
        break
    os.pwrite(1, b"%d" % beat, end)
    os.fsync(1)
"""
# A record lock belongs to the whole process, so threads need one of their own.
_AMONG_THREADS: dict[Path, threading.Lock] = {}


class LockedError(Exception):
    """A living process holds the lock."""


@contextmanager
def exclusive(path: Path, patience: float = math.inf) -> Iterator[None]:
    """Hold the lock at `path`. Raises LockedError if its holder still lives after `patience` seconds."""
    deadline = time.monotonic() + patience
    among_threads = _AMONG_THREADS.setdefault(path.resolve(), threading.Lock())
    while not among_threads.acquire(blocking=False):
        _wait(deadline)
    try:
        with path.open("ab") as file:
            locked = _record_lock(file, deadline)
            with _lease(path.with_name(f"{path.name}.lease"), locked, deadline):
                yield
    finally:
        among_threads.release()


def _wait(deadline: float) -> None:
    if time.monotonic() >= deadline:
        raise LockedError
    time.sleep(_POLL_SECONDS)


def _record_lock(file: BinaryIO, deadline: float) -> bool:
    """Lock the file until it is closed. False if its file system has no locks."""
    import fcntl  # only POSIX has it, and the operator, which takes no locks, must not need it

    while True:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                return False
            if error.errno not in _TAKEN:
                raise
            _wait(deadline)
        else:
            return True


@contextmanager
def _lease(path: Path, locked: bool, deadline: float) -> Iterator[None]:
    _claim(path, locked, deadline)
    try:
        command = [sys.executable, "-I", "-S", "-c", _HEARTBEAT, str(BEAT_SECONDS)]
        with (
            path.open("r+b") as file,
            # In its own session, so that a job that is suspended from the terminal keeps its lease.
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=file, stderr=subprocess.DEVNULL, start_new_session=True
            ) as heartbeat,
        ):
            try:
                yield
            finally:
                heartbeat.kill()
    finally:
        path.unlink(missing_ok=True)


def _claim(path: Path, locked: bool, deadline: float) -> None:
    """Return once the lease bears our name."""
    host = f"{socket.gethostname()} ".encode()
    name = host + f"{os.getpid()} {uuid.uuid4().hex} ".encode()
    seen, since = None, time.monotonic()
    while True:
        with suppress(FileExistsError), path.open("xb") as file:
            file.write(name)
            return
        with suppress(FileNotFoundError):  # released meanwhile
            found = path.read_bytes()
            if locked and found.startswith(host):  # a living holder on this node would have the record lock
                path.unlink()
            elif found != seen:
                _wait(math.inf if seen is None else deadline)
                seen, since = found, time.monotonic()
            elif time.monotonic() - since < LEASE_SECONDS:
                _wait(math.inf)
            else:
                # Fischer's protocol: of those who find the holder dead at once, the last to write wins.
                path.write_bytes(name)
                time.sleep(BEAT_SECONDS)
                if path.read_bytes() == name:
                    return
