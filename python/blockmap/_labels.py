"""`Labels` and `LabelsEntry`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex, TypeAlias, overload

import torch

from . import _files
from ._library import native
from ._object import Displayed, Object
from ._torchscript import scripted_as

Names: TypeAlias = str | Sequence[str]
"""One name, or several."""

Integers: TypeAlias = Sequence[int] | torch.Tensor
"""Integers in a sequence, or in an array with one axis."""

_entry = native.LabelsEntry
_labels = native.Labels


class LabelsEntry(Object):
    """One entry of some `Labels`: a named tuple of integers. It is immutable and hashable.

    Entries come from indexing or iterating over labels, and from `TensorMap.items`.
    """

    def __init__(self) -> None:
        raise TypeError("a LabelsEntry cannot be made directly: index some Labels")

    @property
    def names(self) -> list[str]:
        """The names of the dimensions."""
        return _entry.names(self)

    @property
    def values(self) -> torch.Tensor:
        """The value of each dimension, as an int32 tensor."""
        return _entry.values(self)

    @property
    def device(self) -> torch.device:
        """The device of the labels."""
        return _entry.device(self)

    def print(self) -> str:
        """The entry as `(a=1, b=2)`."""
        return _entry.print(self)

    def __len__(self) -> int:
        return _entry.len(self)

    def __getitem__(self, index: str | SupportsIndex) -> int:
        """The value of the dimension with this name or position."""
        return _entry.getitem(self, index)

    def __iter__(self) -> Iterator[int]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return value in tuple(self)

    def __eq__(self, other: object) -> bool:
        return _entry.eq(self, other) if isinstance(other, LabelsEntry) else NotImplemented

    def __hash__(self) -> int:
        return _entry.hash(self)

    def __repr__(self) -> str:
        return _entry.repr(self)

    __str__ = __repr__

    def __copy__(self) -> LabelsEntry:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> LabelsEntry:
        return self


class Labels(Displayed):
    """Named, unique rows of 32-bit integers: an axis of a block, or the keys of a map.

    Labels never change. They copy `values`, which has one row for each entry and one column for
    each name, and belong to its device. With `assume_unique`, the rows are checked only when
    something first relies on their being unique.
    """

    def __init__(self, names: Names, values: torch.Tensor, assume_unique: bool = False) -> None:
        _labels.init(self, names, values, assume_unique)

    @staticmethod
    @scripted_as("labels_single")
    def single(array_backend: str = "torch") -> Labels:
        """The one entry `_ = 0`, for where there is nothing to label."""
        return native.ops.labels_single(array_backend)

    @staticmethod
    @scripted_as("labels_empty")
    def empty(names: Names, array_backend: str = "torch") -> Labels:
        """Labels with these dimensions and no entries."""
        return native.ops.labels_empty(names, array_backend)

    @staticmethod
    @scripted_as("labels_range")
    def range(name: str, end: int, array_backend: str = "torch") -> Labels:
        """One dimension, with the entries from 0 to `end - 1`."""
        return native.ops.labels_range(name, end, array_backend)

    load = staticmethod(_files.load_labels)
    load_buffer = staticmethod(_files.load_labels_buffer)

    def save(self, file: _files.File) -> None:
        """Saves the labels; see `blockmap.save`."""
        _files.save(file, self)

    def save_buffer(self) -> torch.Tensor:
        """The bytes that `save` would write, as a uint8 tensor."""
        return _labels.save_buffer(self)

    @property
    def names(self) -> list[str]:
        """The names of the dimensions."""
        return _labels.names(self)

    @property
    def values(self) -> torch.Tensor:
        """The entries, as the rows of an int32 tensor. Writing to it does not change the labels."""
        return _labels.values(self)

    @property
    def device(self) -> torch.device:
        """The device of `values`, and of the arrays that these labels can describe."""
        return _labels.device(self)

    def to(
        self,
        device: str | torch.device | None,
        non_blocking: bool = False,
        array_backend: str | None = None,
    ) -> Labels:
        """The same labels on another device."""
        return _labels.to(self, device, non_blocking, array_backend)

    def pin_memory(self) -> Labels:
        """The same labels in pinned memory, from which a CUDA device will take them.

        A `DataLoader` with `pin_memory=True` calls this.
        """
        return _labels.pin_memory(self)

    def entry(self, index: SupportsIndex) -> LabelsEntry:
        """The entry at `index`, which may count from the end."""
        return _labels.entry(self, index)

    def column(self, dimension: str) -> torch.Tensor:
        """The values of one dimension."""
        return _labels.column(self, dimension)

    def position(self, entry: LabelsEntry | Integers) -> int | None:
        """The position of the entry with these values, or `None` if there is none."""
        return _labels.position(self, entry)

    def select(self, selection: Labels) -> torch.Tensor:
        """The int64 positions of the entries that match an entry of `selection`.

        The selection may have any of the dimensions. The positions are in its order if it has
        all of them in the same order, and ascending otherwise.
        """
        return _labels.select(self, selection)

    def append(self, name: str, values: torch.Tensor) -> Labels:
        """With a new last dimension, given by one value for each entry."""
        return _labels.append(self, name, values)

    def insert(self, index: int, name: str, values: torch.Tensor) -> Labels:
        """With a new dimension before the one at `index`."""
        return _labels.insert(self, index, name, values)

    def permute(self, dimensions_indexes: Integers) -> Labels:
        """With the dimensions at these positions, in this order."""
        return _labels.permute(self, dimensions_indexes)

    def remove(self, name: str) -> Labels:
        """Without one dimension. The entries must remain unique."""
        return _labels.remove(self, name)

    def rename(self, old: str, new: str) -> Labels:
        """With the dimension `old` called `new`."""
        return _labels.rename(self, old, new)

    def union(self, other: Labels) -> Labels:
        """These entries, followed by those of `other` that are new."""
        return _labels.union(self, other)

    def union_and_mapping(self, other: Labels) -> tuple[Labels, torch.Tensor, torch.Tensor]:
        """The union, and the position in it of each entry of `self` and of `other`."""
        return _labels.union_and_mapping(self, other)

    def intersection(self, other: Labels) -> Labels:
        """The entries that both have, in the order of the shorter one (`self` on a tie)."""
        return _labels.intersection(self, other)

    def intersection_and_mapping(self, other: Labels) -> tuple[Labels, torch.Tensor, torch.Tensor]:
        """The intersection, and the position in it (or -1) of each entry of both."""
        return _labels.intersection_and_mapping(self, other)

    def difference(self, other: Labels) -> Labels:
        """The entries that `other` does not have."""
        return _labels.difference(self, other)

    def difference_and_mapping(self, other: Labels) -> tuple[Labels, torch.Tensor]:
        """The difference, and the position in it of each entry of `self`, or -1."""
        return _labels.difference_and_mapping(self, other)

    def print(self, max_entries: int, indent: int = 0) -> str:
        """A table of up to `max_entries` entries (all, if negative); later lines are indented."""
        return _labels.print(self, max_entries, indent)

    def __len__(self) -> int:
        return _labels.len(self)

    @overload
    def __getitem__(self, index: str) -> torch.Tensor: ...
    @overload
    def __getitem__(self, index: slice | Integers) -> Labels: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, index: SupportsIndex) -> LabelsEntry: ...
    def __getitem__(self, index: Any) -> Any:
        """A column by name, an entry by position, or labels by a slice, positions or a mask."""
        if type(index) is not slice:
            return _labels.getitem(self, index)
        positions = range(len(self))[index]
        return _labels.slice(self, positions.start, positions.step, len(positions))

    def __iter__(self) -> Iterator[LabelsEntry]:
        return map(self.entry, range(len(self)))

    def __contains__(self, entry: LabelsEntry | Integers) -> bool:
        return _labels.contains(self, entry)

    def __eq__(self, other: object) -> bool:
        """Whether the names and the entries are the same, and in the same order."""
        return _labels.eq(self, other) if isinstance(other, Labels) else NotImplemented

    def __hash__(self) -> int:
        return _labels.hash(self)

    def __str__(self) -> str:
        return _labels.str(self)

    def __repr__(self) -> str:
        return _labels.repr(self)

    def __copy__(self) -> Labels:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Labels:
        return self
