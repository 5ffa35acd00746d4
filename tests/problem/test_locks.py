"""The lock between real processes, on mock file systems of the three kinds that clusters have."""

import errno
import fcntl
import subprocess
import sys
from pathlib import Path

import pytest

from fbno_problem.files import locks

# The holder computes without ever letting another thread run, as a factorisation does.
HOLDER = """
import ctypes, pathlib, runpy, socket, sys
locks = runpy.run_path(sys.argv[1])["exclusive"].__wrapped__.__globals__
locks["BEAT_SECONDS"] = 0.02
socket.gethostname = lambda: sys.argv[3]
with locks["exclusive"](pathlib.Path(sys.argv[2])):
    print(flush=True)
    ctypes.PyDLL(None).pause()
"""


def unsupported(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize(
    "lockf", [fcntl.lockf, lambda *_: None, unsupported], ids=["global", "node-local", "none"]
)
def test_a_job_on_another_node_holds_the_lock_until_it_is_killed(lockf, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "lockf", lockf)
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.02)
    command = [sys.executable, "-c", HOLDER, locks.__file__, tmp_path / "lock", "another-node"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline()
            with pytest.raises(locks.LockedError), locks.exclusive(tmp_path / "lock", patience=0.2):
                pass
        finally:
            holder.kill()
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.2)
    with locks.exclusive(tmp_path / "lock", patience=60):
        assert b"another-node" not in (tmp_path / "lock.lease").read_bytes()
    assert list(tmp_path.iterdir()) == [tmp_path / "lock"]


def test_a_dead_job_on_this_node_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_wait", lambda _: pytest.fail("waited"))
    (tmp_path / "lock.lease").write_text(f"{locks.socket.gethostname()} 1 dead 7")
    with locks.exclusive(tmp_path / "lock"):
        pass


def test_the_lock_also_holds_within_one_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        locks.exclusive(tmp_path / "lock"),
        pytest.raises(locks.LockedError),
        locks.exclusive(Path("lock"), 0),
    ):
        pass
