"""The base of modules that are built once and then only read."""

import json
from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from fbno_problem import Array, Problem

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

    def __getstate__(self) -> dict[str, Any]:
        """Pickles and copies leave out what is derived, which is large and holds closures."""
        return {**super().__getstate__(), "_derived": {}}  # type: ignore[no-untyped-call]

    def get_extra_state(self) -> Tensor:
        """The fields that are not tensors, as the bytes of JSON, so that a state_dict holds them too."""
        fields = {name: getattr(self, name) for name in self.field_names}
        plain = {
            name: value for name, value in fields.items() if not isinstance(value, Tensor | nn.Module | None)
        }
        text = json.dumps(plain, default=lambda problem: {"problem": problem.text})
        return torch.tensor(list(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        for name, value in json.loads(bytes(state.tolist())).items():
            setattr(self, name, Problem.from_text(value["problem"]) if isinstance(value, dict) else value)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._derived.clear()
        return super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._derived.clear()
        super()._load_from_state_dict(*args, **kwargs)


def array(values: Tensor) -> Array:
    return values.detach().cpu().double().numpy()


def tensor(values: Any) -> Tensor:
    """Construction is in double precision on the CPU, whatever torch's defaults are."""
    return torch.as_tensor(values, dtype=torch.float64, device="cpu")
