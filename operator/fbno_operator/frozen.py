"""The base of modules that are built once and then only read."""

import annotationlib
import json
from collections.abc import Callable, Mapping
from functools import wraps
from operator import attrgetter
from typing import Any, ClassVar, Self, cast, dataclass_transform

import torch
from torch import Tensor, nn

from fbno_problem import Array, InputError, Problem

Device = torch.device | str

TAGGED: dict[str, type[Frozen]] = {}
"""The class that each tag in a file stands for."""


@dataclass_transform(kw_only_default=True, eq_default=False)
class Frozen(nn.Module):
    """A module whose annotated fields are all of its state: tensors, other such modules, and JSON values.

    A file knows a class by its `tag`. Files and state_dicts know a field by its key, which is its name unless
    `keys` says otherwise. So to rename a field, keep its key: `class A(Frozen, tag="a", keys={"new": "old"})`.
    """

    tag: ClassVar[str | None] = None
    field_keys: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, tag: str | None = None, keys: Mapping[str, str] | None = None) -> None:
        super().__init_subclass__()
        cls.tag, cls.field_keys = tag, dict(cls.field_keys)
        cls.field_keys |= {
            name: name for name in annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
        }
        for name, key in (keys or {}).items():
            cls.field_keys[name] = key
            setattr(cls, name, property(attrgetter(key)))
        if tag:
            TAGGED[tag] = cls

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        if wrong := sorted(fields.keys() ^ self.field_keys.keys()):
            raise TypeError(
                f"{type(self).__name__} has the fields {', '.join(self.field_keys)}; unknown or missing: {wrong}"
            )
        self._kept: dict[str, dict[object, Any]] = {}
        for name, key in self.field_keys.items():
            if isinstance(fields[name], Tensor):
                self.register_buffer(key, fields[name].contiguous())
            else:
                super().__setattr__(key, fields[name])

    def __setattr__(self, name: str, value: Any) -> None:
        # Torch itself assigns buffers, in load_state_dict(assign=True).
        if name in self.field_keys and not isinstance(value, Tensor):
            raise AttributeError(f"{type(self).__name__}.{name} cannot be set; use .replace({name}=...)")
        super().__setattr__(name, value)

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, key) for name, key in self.field_keys.items()}

    def replace(self, **changes: Any) -> Self:
        """A module that shares every other field with this one."""
        return type(self)(**self.fields() | changes)

    def forget(self) -> None:
        """Free what is `kept` now. It may refer back to this module, and would wait for the garbage collector."""
        self._kept.clear()

    def __getstate__(self) -> dict[str, Any]:
        """Pickles and copies leave out what is `kept`, which is large and holds closures."""
        return {**super().__getstate__(), "_kept": {}}  # type: ignore[no-untyped-call]

    def get_extra_state(self) -> Tensor:
        """The fields that are not tensors, as the bytes of JSON, so that a state_dict holds them too."""
        values = {key: getattr(self, key) for key in self.field_keys.values()}
        plain = {key: v for key, v in values.items() if not isinstance(v, Tensor | nn.Module | None)}
        text = json.dumps(plain, default=lambda problem: {"problem": problem.text})
        return torch.tensor(list(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        for key, value in json.loads(bytes(state.tolist())).items():
            vars(self)[key] = Problem.from_text(value["problem"]) if isinstance(value, dict) else value

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._kept.clear()
        return super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._kept.clear()
        super()._load_from_state_dict(*args, **kwargs)


def kept[Method: Callable[..., Any]](count: int = 1) -> Callable[[Method], Method]:
    """Keep the last `count` results of a `Frozen`'s method, until its fields move or are loaded again."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def remembered(self: Frozen, *arguments: object) -> Any:
            results = self._kept.setdefault(method.__name__, {})
            if (result := results.get(arguments)) is None:
                with torch.inference_mode(False), torch.no_grad():
                    result = results[arguments] = method(self, *arguments)
                for oldest in list(results)[:-count]:
                    results.pop(oldest, None)
            return result

        return cast(Method, remembered)

    return decorate


def array(values: Tensor) -> Array:
    return values.detach().cpu().double().numpy()


def tensor(values: Any) -> Tensor:
    """Construction is in double precision on the CPU, whatever torch's defaults are."""
    return torch.as_tensor(values, dtype=torch.float64, device="cpu")


def as_device(device: Device) -> torch.device:
    """Raises InputError unless torch can compute there in double precision."""
    try:
        probe = torch.ones(1, dtype=torch.float64, device=device)
        probe.item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"device = {str(device)!r} cannot be used: {reason}; try 'cpu' or 'cuda'") from None
    return probe.device
