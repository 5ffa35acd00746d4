"""Writing a file whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError


@contextlib.contextmanager
def replacing(file: str | PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of this one only once it is complete, so that a failure leaves what was there."""
    path = Path(file)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w+b") as opened:
            yield opened
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_whole(file: str | PathLike[str], contents: bytes) -> None:
    with replacing(file) as opened:
        opened.write(contents)
