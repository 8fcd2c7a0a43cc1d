"""Zero-copy exchange with other array libraries."""

from __future__ import annotations

import atexit
import sys
from typing import TYPE_CHECKING, Any

import torch

from ._library import native
from ._object import Handle

_array = native.Array

# CUDA memory is released on another thread, which must not call Python while that shuts down.
atexit.register(native.ops.finish_releases, None)


class Array(Handle):
    """A strided array in memory that some library owns. It comes from `from_dlpack`.

    Any DLPack consumer can take it, any number of times, and so can `TensorBlock` and `Labels`.
    """

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("an Array cannot be made directly: use `blockmap.from_dlpack`")

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(_array.shape(self))

    @property
    def strides(self) -> tuple[int, ...]:
        """The distance between neighbours along each axis, in elements."""
        return tuple(_array.strides(self))

    @property
    def dtype(self) -> torch.dtype:
        """The type of the elements."""
        return native.dtype(_array.dtype(self))

    @property
    def device(self) -> torch.device:
        """Where the memory is."""
        return _array.device(self)

    @property
    def read_only(self) -> bool:
        """Whether the producer forbids writing to the memory."""
        return _array.read_only(self)

    def data_ptr(self) -> int:
        """The address of the first element."""
        return _array.data_ptr(self)

    def to_torch(self) -> torch.Tensor:
        """A tensor over the memory; a copy if that is read-only or torch cannot view it."""
        return _array.to_torch(self)

    def with_origin(self, origin: int | str) -> Array:
        """The same array, which gives a block made from it this origin; see `blockmap.data`."""
        return _array.with_origin(self, origin)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule, as the array API specifies."""
        # The protocol has no way to ask who the consumer is, and torch needs protecting.
        is_torch = sys._getframe(1).f_globals.get("__name__") == "torch.utils.dlpack"
        return native.export(self, (stream, max_version, dl_device, copy, 0), is_torch)

    def __dlpack_device__(self) -> tuple[int, int]:
        """DLPack's type and number of the device."""
        return _array.dlpack_device(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        return numpy.asarray(numpy.from_dlpack(self), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Array(shape={self.shape}, dtype={self.dtype}, device='{self.device}')"


if TYPE_CHECKING:

    def from_dlpack(x: Any, /) -> Array: ...

else:
    from_dlpack = native.from_dlpack


def to_dlpack(x: Any, alignment: int = 0, max_version: tuple[int, int] | None = None) -> Any:
    """A DLPack capsule for any producer, which one consumer can take.

    The data is copied only if its address is not a multiple of `alignment`, a power of two, or if
    it is read-only and the capsule cannot say so. The capsule is versioned if `max_version` is
    `(1, 0)` or later, and legacy otherwise.
    """
    return native.export(from_dlpack(x), (None, max_version, None, None, alignment), False)
