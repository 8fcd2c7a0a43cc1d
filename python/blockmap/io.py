"""Saving and loading, and loading into arrays that the caller allocates."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from ._files import (
    Buffer,
    File,
    as_input,
    as_tensor,
    load,
    load_block,
    load_block_buffer,
    load_buffer,
    load_labels,
    load_labels_buffer,
    save,
    save_buffer,
)
from ._library import native

if TYPE_CHECKING:
    from ._block import TensorBlock
    from ._map import TensorMap

__all__ = [
    "create_numpy_array",
    "create_torch_array",
    "load",
    "load_block",
    "load_block_buffer",
    "load_block_buffer_custom_array",
    "load_block_custom_array",
    "load_buffer",
    "load_buffer_custom_array",
    "load_custom_array",
    "load_labels",
    "load_labels_buffer",
    "save",
    "save_buffer",
]

CreateArray: TypeAlias = Callable[[tuple[int, ...], torch.dtype], Any]


def create_torch_array(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Allocates a tensor on the CPU, for `load_custom_array`."""
    return torch.empty(shape, dtype=dtype, device="cpu")


def create_numpy_array(shape: tuple[int, ...], dtype: torch.dtype) -> Any:
    """Allocates a NumPy array, for `load_custom_array`."""
    import numpy

    return numpy.empty(shape, str(dtype).removeprefix("torch."))


def _load(source: Any, is_map: bool, create_array: CreateArray) -> Any:
    if not callable(create_array):
        raise TypeError(f"expected a function to create arrays, got {type(create_array).__name__}")
    create = native.hold(lambda shape, code: create_array(tuple(shape), native.dtype(code)))
    return native.ops.load_custom(source, is_map, create)


def load_custom_array(file: File, create_array: CreateArray) -> TensorMap:
    """Loads a map straight into the arrays that `create_array(shape, dtype)` returns.

    Each must be a tensor, a NumPy array or another DLPack producer with that shape and torch dtype:
    on the CPU, contiguous, writable, and apart from the others. All are checked before any is
    written to. An exception from `create_array` reaches the caller unchanged.
    """
    return _load(as_input(file), True, create_array)


def load_block_custom_array(file: File, create_array: CreateArray) -> TensorBlock:
    """Like `load_custom_array`, for a block."""
    return _load(as_input(file), False, create_array)


def load_buffer_custom_array(buffer: Buffer, create_array: CreateArray) -> TensorMap:
    """Like `load_custom_array`, from the bytes of a file."""
    return _load(as_tensor(buffer), True, create_array)


def load_block_buffer_custom_array(buffer: Buffer, create_array: CreateArray) -> TensorBlock:
    """Like `load_custom_array`, for a block, from the bytes of a file."""
    return _load(as_tensor(buffer), False, create_array)
