"""Data origins, which decide in what form a block hands its values back."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ._dlpack import Array, from_dlpack
from ._library import native

if TYPE_CHECKING:
    from ._numpy import ExternalCpuArray

__all__ = [
    "DeviceWarning",
    "ExternalCpuArray",
    "ExternalCudaArray",
    "data_origin",
    "data_origin_name",
    "from_c",
    "register_external_data_wrapper",
    "register_origin",
    "to_c",
]

_NUMPY = native.ops.register_origin("numpy")
_wrappers: dict[int, Callable[[Array, Any], Any]] = {}


class DeviceWarning(UserWarning):
    """NumPy labels were moved to the device of the values that they describe."""


def register_origin(name: str) -> int:
    """The number of the origin called `name`, which is registered if it is new.

    C code in the same process gets the same number for the same name.
    """
    return native.ops.register_origin(name)


def data_origin(data: Any) -> int:
    """The origin of a block, a map, labels or an array."""
    return native.ops.origin_of(data)


def data_origin_name(origin: int) -> str:
    """The name of an origin."""
    return native.ops.origin_name(origin)


def register_external_data_wrapper(origin: int | str, klass: Callable[[Array, Any], Any]) -> None:
    """Sets how the values of a foreign origin, given by its number or name, are handed back.

    `block.values` calls `klass(array, block)` with an `Array`, and must get a NumPy array or a
    tensor from it. `ExternalCpuArray` and `ExternalCudaArray` are such wrappers.
    """
    number = register_origin(origin if isinstance(origin, str) else data_origin_name(origin))
    if number <= _NUMPY:
        raise ValueError(f"expected a foreign origin, got {data_origin_name(number)!r}")
    if not callable(klass):
        raise TypeError(f"expected a class or a function, got {type(klass).__name__}")
    _wrappers[number] = klass


def _kept(array: Any, parent: Any, device_type: str) -> Array:
    """`array`, whose deleter also holds `parent`."""
    array = from_dlpack(array)
    if array.device.type != device_type:
        raise ValueError(f"expected an array on a {device_type} device, got {array.device}")
    return native.Array.keeping(array, native.hold(parent))


class ExternalCudaArray:
    """Makes a tensor over foreign CUDA memory, on that memory's device.

    The tensor and its views keep the memory and `parent` alive. Read-only memory is copied.
    """

    def __new__(cls, array: Array, parent: Any) -> torch.Tensor:  # type: ignore[misc]
        return _kept(array, parent, "cuda").to_torch()


def from_c(handle: int) -> Any:
    """The labels, block or map of a live `blockmap_object*`, which stays the caller's to free.

    Any other address crashes the process, as it would in C.
    """
    return native.ops.from_c(handle)


def to_c(data: Any) -> int:
    """A new `blockmap_object*` for labels, a block or a map. C must `blockmap_free` it."""
    return native.ops.to_c(data)


def _present(array: Array, parent: Any) -> Any:
    """Values in the form of their origin. The extension calls this."""
    origin = data_origin(array)
    if origin == _NUMPY:
        return array.__array__()
    if origin not in _wrappers:
        raise ValueError(
            f"these values have the origin {data_origin_name(origin)!r}, which has no wrapper: use "
            '`blockmap.data.register_external_data_wrapper`, or `to(array_backend="torch")`'
        )
    values = _wrappers[origin](array, parent)
    if not isinstance(values, torch.Tensor) and not hasattr(values, "__array_interface__"):
        raise TypeError(
            f"expected the wrapper of {data_origin_name(origin)!r} to return a NumPy array or a "
            f"tensor, got {type(values).__name__}"
        )
    return values


def __getattr__(name: str) -> Any:
    if name == "ExternalCpuArray":  # It needs NumPy, which is optional.
        from ._numpy import ExternalCpuArray

        return ExternalCpuArray
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
