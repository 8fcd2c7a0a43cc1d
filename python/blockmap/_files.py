"""Saving and loading."""

from __future__ import annotations

import ctypes
import errno
import os
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import torch

from ._library import native
from ._torchscript import scripted_as

if TYPE_CHECKING:
    from ._block import TensorBlock
    from ._labels import Labels, LabelsEntry
    from ._map import TensorMap

File: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[bytes]
"""A path, or a file object opened in binary mode."""

Buffer: TypeAlias = torch.Tensor | bytes | bytearray | memoryview
"""The bytes of a file: a uint8 tensor, or anything with the buffer protocol."""

Device: TypeAlias = torch.device | str | None
"""Where to load to; the CPU by default."""

Keys: TypeAlias = "dict[str, int] | LabelsEntry | Labels | None"
"""Values for some dimensions of the keys. Labels can have any number of entries."""


def as_tensor(buffer: Buffer) -> torch.Tensor:
    """The bytes of `buffer`, for reading only."""
    if isinstance(buffer, torch.Tensor):
        return buffer
    try:
        view = memoryview(buffer)
    except TypeError:
        raise TypeError(f"expected a uint8 tensor or bytes, got {type(buffer).__name__}") from None
    return native.bytes_as_tensor(view)


def as_bytes(buffer: torch.Tensor) -> memoryview:
    """The memory of a buffer that blockmap wrote. The view keeps it alive."""
    memory = (ctypes.c_ubyte * len(buffer)).from_address(buffer.data_ptr())
    memory.owner = buffer  # type: ignore[attr-defined]
    return memoryview(memory).cast("B")


def _path(file: Any) -> bytes:
    if not isinstance(file, str | bytes | os.PathLike):
        raise TypeError(f"expected a path or a binary file object, got {type(file).__name__}")
    return os.fsencode(file)


def as_input(file: Any) -> bytes | torch.Tensor:
    """The path of `file`, or the content of a file object."""
    if isinstance(file, os.PathLike) or not hasattr(file, "read"):
        return _path(file)
    if isinstance(file.read(0), str):
        raise TypeError("expected a file opened in binary mode, got one opened in text mode")
    return as_tensor(file.read())


def _input(file: File, mmap: bool = False) -> bytes | torch.Tensor:
    if mmap and not isinstance(file, str | bytes | os.PathLike):
        raise TypeError(f"expected a path for `mmap=True`, got {type(file).__name__}")
    return as_input(file)


def write_all(file: Any, buffer: torch.Tensor) -> None:
    """Writes a buffer that blockmap made to a file object."""
    rest = as_bytes(buffer)
    while rest:
        written = file.write(rest)
        if written is None and not hasattr(file, "fileno"):
            break  # Simple writers take everything, and return nothing.
        if not written:
            raise OSError(
                errno.EAGAIN, f"the file accepts no more data, with {len(rest)} bytes left"
            )
        rest = rest[written:]
    if hasattr(file, "flush"):
        file.flush()


@scripted_as("save")
def save(file: File, data: TensorMap | TensorBlock | Labels) -> None:
    """Saves a map, a block or labels.

    Saving to a path is atomic: on failure, a file that was there is unchanged. No extension is
    added; `.mts` is the usual one. Autograd history and the device are not saved.
    """
    if isinstance(file, os.PathLike) or not hasattr(file, "write"):
        native.ops.save(_path(file), data)
    else:
        write_all(file, save_buffer(data))


@scripted_as("save_buffer")
def save_buffer(data: TensorMap | TensorBlock | Labels) -> torch.Tensor:
    """The bytes that `save` would write, as a uint8 tensor."""
    return native.ops.save_buffer(data)


@scripted_as("load")
def load(
    file: File,
    array_backend: str = "torch",
    device: Device = None,
    mmap: bool = False,
    keys: Keys = None,
) -> TensorMap:
    """Loads a map onto `device`, by default the CPU, verifying the checksum of all that it reads.

    With `mmap`, the values stay in the file, unverified, until they are used. Writing to them does
    not change it, and `save` can replace it, but nothing may overwrite it in place. With `keys`,
    only the blocks that `filter_blocks` would keep are read. For `meta`, no values are read.
    """
    source = _input(file, mmap)
    if isinstance(source, bytes):
        return native.ops.load(source, array_backend, device, mmap, keys)
    return load_buffer(source, array_backend, device, keys)


@scripted_as("load_block")
def load_block(
    file: File, array_backend: str = "torch", device: Device = None, mmap: bool = False
) -> TensorBlock:
    """Like `load`, for a block."""
    source = _input(file, mmap)
    if isinstance(source, bytes):
        return native.ops.load_block(source, array_backend, device, mmap)
    return load_block_buffer(source, array_backend, device)


@scripted_as("load_labels")
def load_labels(file: File, array_backend: str = "torch", device: Device = None) -> Labels:
    """Loads labels onto `device`, by default the CPU."""
    source = _input(file)
    if isinstance(source, bytes):
        return native.ops.load_labels(source, array_backend, device)
    return load_labels_buffer(source, array_backend, device)


@scripted_as("load_buffer")
def load_buffer(
    buffer: Buffer, array_backend: str = "torch", device: Device = None, keys: Keys = None
) -> TensorMap:
    """Like `load`, from the bytes of a file. The result does not refer to `buffer`."""
    return native.ops.load_buffer(as_tensor(buffer), array_backend, device, keys)


@scripted_as("load_block_buffer")
def load_block_buffer(
    buffer: Buffer, array_backend: str = "torch", device: Device = None
) -> TensorBlock:
    """Like `load_buffer`, for a block."""
    return native.ops.load_block_buffer(as_tensor(buffer), array_backend, device)


@scripted_as("load_labels_buffer")
def load_labels_buffer(
    buffer: Buffer, array_backend: str = "torch", device: Device = None
) -> Labels:
    """Like `load_buffer`, for labels."""
    return native.ops.load_labels_buffer(as_tensor(buffer), array_backend, device)
