"""What blocks and maps share, as holders of arrays."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

import torch

from . import _files
from ._library import native
from ._object import Displayed, deep_copies

Self = TypeVar("Self", bound="ArrayHolder")


class ArrayHolder(Displayed):
    """Arrays of one dtype on one device, with their labels."""

    _rows: ClassVar[Any]
    """The native functions of the class."""

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of all the arrays; float32 for a map with no blocks."""
        return native.dtype(self._rows.dtype(self))

    @property
    def device(self) -> torch.device:
        """The device of all the arrays and labels."""
        return self._rows.device(self)

    @property
    def is_view(self) -> bool:
        """Whether this is a block taken from a map or another block. Those refuse new gradients."""
        return self._rows.is_view(self)

    def copy(self: Self, deep: bool = True) -> Self:
        """A copy, with its own arrays if `deep`. They keep their autograd history."""
        return self._rows.copy(self, deep)

    def to(
        self: Self,
        first: torch.dtype | torch.device | str | None = None,
        second: torch.dtype | torch.device | str | None = None,
        /,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        array_backend: str | None = None,
        non_blocking: bool = False,
        arrays: str | None = None,
    ) -> Self:
        """With another dtype, on another device, or both. Arrays that do not change are shared.

        The dtype and the device can be given in either order. `arrays` is another name for
        `array_backend`.
        """
        options = dtype, device, array_backend, non_blocking, arrays
        return self._rows.to(self, first, second, *options)

    def pin_memory(self: Self) -> Self:
        """In pinned memory, from which `to("cuda", non_blocking=True)` copies without waiting.

        A `DataLoader` with `pin_memory=True` calls this.
        """
        return self._rows.pin_memory(self)

    def save(self, file: _files.File) -> None:
        """Saves this object; see `blockmap.save`."""
        _files.save(file, self)  # type: ignore[arg-type]

    def save_buffer(self) -> torch.Tensor:
        """The bytes that `save` would write, as a uint8 tensor."""
        return self._rows.save_buffer(self)

    def __len__(self) -> int:
        """The number of samples of a block, or of blocks of a map."""
        return self._rows.len(self)

    def __str__(self) -> str:
        return self._rows.str(self)

    def __repr__(self) -> str:
        return self._rows.repr(self)

    def __copy__(self: Self) -> Self:
        return self.copy(deep=False)

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        return self._rows.with_arrays(self, deep_copies(self._rows.arrays(self), memo))
