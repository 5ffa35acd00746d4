"""Access to gmsh, which is imported only when it is needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .errors import InputError


@contextmanager
def gmsh_session(options: dict[str, float]) -> Iterator[Any]:
    """gmsh with an empty model, silent and on one thread so that its meshes are reproducible.

    A caller's own session, model and options are left as they were.
    """
    try:
        import gmsh
    except (ImportError, OSError) as error:
        raise InputError(f"this needs gmsh, which did not load ({error}); run: pip install gmsh") from None
    borrowed = gmsh.isInitialized()
    if not borrowed:
        gmsh.initialize(readConfigFiles=False, interruptible=False)
    options = {"General.Terminal": 0, "General.NumThreads": 1, **options}
    before = {name: gmsh.option.getNumber(name) for name in options}
    current = gmsh.model.getCurrent()
    try:
        for name, value in options.items():
            gmsh.option.setNumber(name, value)
        gmsh.model.add("fbno")
        yield gmsh
    finally:
        if borrowed:
            gmsh.model.remove()
            gmsh.model.setCurrent(current)
            for name, value in before.items():
                gmsh.option.setNumber(name, value)
        else:
            gmsh.finalize()
