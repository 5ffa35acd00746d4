"""The base of modules that are built once and then only read."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")


class Stored(nn.Module):
    """A module made of named fields: tensors (its buffers), other such modules, and JSON values.

    The fields are all of its state, so it can be saved and loaded without being constructed again.
    """

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        self.field_names = tuple(fields)
        self._derived: dict[object, Any] = {}
        for name, value in fields.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value.contiguous())
            else:
                setattr(self, name, value)

    def replace(self, **changes: Any) -> Self:
        """A module that shares every other field with this one."""
        return type(self)(**{name: getattr(self, name) for name in self.field_names} | changes)

    def derived(self, key: object, compute: Callable[[], T]) -> T:
        """Something computed from the fields, and kept until they move or are overwritten."""
        if key not in self._derived:
            with torch.inference_mode(False), torch.no_grad():
                self._derived[key] = compute()
        result: T = self._derived[key]
        return result

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._derived.clear()
        return super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._derived.clear()
        super()._load_from_state_dict(*args, **kwargs)


def tensor(array: Any) -> Tensor:
    """Construction is in double precision on the CPU, whatever torch's defaults are."""
    return torch.as_tensor(array, dtype=torch.float64, device="cpu")
