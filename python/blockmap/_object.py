"""What the four classes share: their tie to TorchScript, copying and pickling."""

import copy
import copyreg
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from ._library import native
from ._torchscript import CLASSES, ScriptClass

T = TypeVar("T")

WORTH_A_TENSOR = 1 << 20
"""A smaller buffer is pickled as bytes. A tensor takes 0.3 ms more, and between processes a
segment of shared memory with its file descriptor."""

if TYPE_CHECKING:

    class Handle:
        """Holds the native object."""

else:
    Handle = native.Handle


class NotEqualError(ValueError):
    """Two objects differ where they must be equal. The message names the first difference."""


class _Meta(type):
    def __instancecheck__(cls, instance: object) -> bool:
        if type(instance) is torch.ScriptObject:
            instance = native.wrap(instance)
        return super().__instancecheck__(instance)


class Object(Handle, ScriptClass, metaclass=_Meta):
    """An object that lives in Rust. Scripted code sees the very same one."""

    _is_range = False
    """Whether a graph made these with `Labels.range`, and so knows their entries."""

    __setattr__ = object.__setattr__
    __eq__ = object.__eq__
    __ne__ = object.__ne__
    __hash__ = object.__hash__

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            return object.__getattribute__(self, name)

    def __len__(self) -> int:
        raise NotImplementedError

    def __bool__(self) -> bool:
        return len(self) > 0

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        name = next(name for name, cls in CLASSES.items() if isinstance(self, cls))
        version, buffer, *rest = getattr(native, name).getstate(self)
        if buffer.nbytes < WORTH_A_TENSOR:
            buffer = native.tensor_as_bytes(buffer)
        return restore, (name, (version, buffer, *rest))


class Displayed(Object):
    """An object that a notebook shows as tables."""

    def _repr_html_(self) -> str:
        return native.ops.view_html(self)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        # A notebook would otherwise also ask for `repr`, which lists every entry.
        return {"text/plain": str(self), "text/html": self._repr_html_()}


def _not_implemented(self: Object, other: object) -> Any:
    return NotImplemented


def _refusal(what: str) -> Any:
    def refuse(self: Object, *args: object, **kwargs: object) -> Any:
        raise TypeError(f"'{type(self).__name__}' object does not support {what}")

    return refuse


# The base that torch asks for defines all of these, and they would fail with no message.
for _name in "add sub mul truediv mod pow and or xor iadd lt le gt ge".split():  # noqa: SIM905
    setattr(Object, f"__{_name}__", _not_implemented)
for _name in "neg int float call enter exit iter contains getitem setitem".split():  # noqa: SIM905
    setattr(Object, f"__{_name}__", _refusal(f"__{_name}__"))


def wrap(value: T) -> T:
    """Turns the raw `ScriptObject` that scripted code returns into an instance of its class.

    The two share everything. Lists, tuples and dicts are converted item by item, and any other
    value is returned as it is.
    """
    result: Any = value
    if type(value) is torch.ScriptObject:
        result = native.wrap(value)
    elif type(result) in (list, tuple):
        result = type(result)(wrap(item) for item in result)
    elif type(result) is dict:
        result = {key: wrap(item) for key, item in result.items()}
    return value if result is None else result


def deep_copies(arrays: list[torch.Tensor], memo: dict[int, Any]) -> list[torch.Tensor]:
    """Copies for `copy.deepcopy`. An array that is also held elsewhere is copied once."""

    def deep_copy(array: torch.Tensor) -> torch.Tensor:
        if id(array) in memo:
            return memo[id(array)]
        if array.is_leaf and (array.requires_grad or type(array) is not torch.Tensor):
            return copy.deepcopy(array, memo)
        # Faster than torch's own, which refuses the results of a computation.
        memo[id(array)] = array.detach().clone().requires_grad_(array.requires_grad)
        return memo[id(array)]

    memo.setdefault(id(memo), []).append(arrays)  # The ids must stay theirs.
    return [deep_copy(array) for array in arrays]


def restore(name: str, state: tuple[Any, ...]) -> Any:
    """Rebuilds a pickled object. Pickles refer to this function by its module and name."""
    if name not in CLASSES:
        raise ValueError(f"expected one of the classes {list(CLASSES)}, got {name!r}")
    if isinstance(state, tuple) and any(type(part) is bytes for part in state[1:2]):
        state = (state[0], native.bytes_as_tensor(state[1]), *state[2:])
    instance: Object = object.__new__(CLASSES[name])
    getattr(native, name).setstate(instance, state)
    return instance


def _reduce_script_object(instance: Any) -> Any:
    # Torch's own way aborts the process under protocols 0 and 1, and `torch.load` refuses it.
    return wrap(instance).__reduce_ex__(2)


copyreg.pickle(torch.ScriptObject, _reduce_script_object)
torch.serialization.add_safe_globals([restore])
