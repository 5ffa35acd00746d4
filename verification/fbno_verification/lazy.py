"""Exports that are imported on first use, so that torch, FEniCSx and Matplotlib load only where needed."""

import ast
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def lazy_exports(package: str, file: str) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """`__all__`, `__getattr__` and `__dir__` (PEP 562) for the imports under the file's `if TYPE_CHECKING:`.

    That one list serves Python, mypy and import-linter. `lazy_loader` cannot export another package's names.
    """
    guarded = next(node for node in ast.parse(Path(file).read_bytes()).body if isinstance(node, ast.If))
    modules = {
        alias.name: "." * node.level + (node.module or "")
        for node in guarded.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }

    def attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], package), name)

    return list(modules), attribute, lambda: list(modules)
