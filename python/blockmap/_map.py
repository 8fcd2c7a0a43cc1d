"""`TensorMap`."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex, TypeAlias

import torch

from . import _files
from ._arrays import ArrayHolder
from ._block import TensorBlock
from ._labels import Integers, Labels, LabelsEntry, Names
from ._library import native

Selection: TypeAlias = SupportsIndex | dict[str, int] | LabelsEntry | Labels
"""The position of a block, or values for some dimensions of the keys."""

_map = native.TensorMap


_NUMBERS = (float, int, numbers.Real, torch.SymInt, torch.SymFloat)


def _apply(function: Any, tensor: TensorMap, other: object, accepted: Any = _NUMBERS) -> Any:
    return function(tensor, other) if isinstance(other, accepted) else NotImplemented


def _keywords(selection: object, key: dict[str, int]) -> Any:
    if selection is not None:
        raise TypeError("expected a selection or keyword arguments, got both")
    return key


class TensorMap(ArrayHolder):
    """A block-sparse tensor: one block for each entry of `keys`.

    The blocks have the same dimensions along each axis, and the same dtype, device and gradients.
    The map shares them, and they stay usable. Iterating over a map gives its blocks.
    """

    _rows = _map

    def __init__(self, keys: Labels, blocks: Sequence[TensorBlock]) -> None:
        _map.init(self, keys, blocks)

    load = staticmethod(_files.load)
    load_buffer = staticmethod(_files.load_buffer)

    @property
    def keys(self) -> Labels:
        """The key of each block."""
        return _map.keys(self)

    @property
    def sample_names(self) -> list[str]:
        """The dimensions of the samples; empty if there are no blocks."""
        return _map.sample_names(self)

    @property
    def component_names(self) -> list[str]:
        """The dimension of each component; empty if there are no blocks."""
        return _map.component_names(self)

    @property
    def property_names(self) -> list[str]:
        """The dimensions of the properties; empty if there are no blocks."""
        return _map.property_names(self)

    def block(self, selection: Selection | None = None, **key: int) -> TensorBlock:
        """The one block that matches, as in `block(0)` or `block(o3_lambda=0)`.

        With no argument, the map must have exactly one block.
        """
        return _map.block(self, _keywords(selection, key) if key else selection)

    def blocks(
        self, selection: Selection | Integers | None = None, **key: int
    ) -> list[TensorBlock]:
        """The blocks that match, in the order of the map; all of them if there is no argument."""
        return _map.blocks(self, _keywords(selection, key) if key else selection)

    def block_by_id(self, index: SupportsIndex) -> TensorBlock:
        """The block at `index`, which may count from the end."""
        return _map.block_by_id(self, index)

    def blocks_by_id(self, indices: Integers) -> list[TensorBlock]:
        """The blocks at `indices`."""
        return _map.blocks_by_id(self, indices)

    def items(self) -> list[tuple[LabelsEntry, TensorBlock]]:
        """Each key with its block."""
        return _map.items(self)

    def keys_to_properties(
        self, keys_to_move: Names | Labels, fill_value: complex = 0, sort_samples: bool = True
    ) -> TensorMap:
        """Merges the blocks that agree on the other dimensions of the keys, side by side.

        The moved dimensions become the first of the properties. If they are given as labels with
        entries, every new block has exactly those, whatever keys the map has. The samples are the
        union of the old ones, sorted or in order of appearance, and `fill_value` stands wherever
        a block had no data.
        """
        return _map.keys_to_properties(self, keys_to_move, fill_value, sort_samples)

    def keys_to_samples(
        self, keys_to_move: Names | Labels, fill_value: complex = 0, sort_samples: bool = True
    ) -> TensorMap:
        """Merges the blocks that agree on the other dimensions of the keys, one under the other.

        The moved dimensions become the last of the samples, which are sorted or left block after
        block. The properties are the union of the old ones, and `fill_value` stands wherever a
        block had no data. Labels given as `keys_to_move` must have no entries.
        """
        return _map.keys_to_samples(self, keys_to_move, fill_value, sort_samples)

    def components_to_properties(self, dimensions: Names) -> TensorMap:
        """Moves components, one after another. Each becomes the first property dimension."""
        return _map.components_to_properties(self, dimensions)

    def set_info(self, key: str, value: str) -> None:
        """Stores a piece of text with the map. It is saved, and kept by copies and reshapes."""
        _map.set_info(self, key, value)

    def get_info(self, key: str) -> str | None:
        """The text stored under `key`, or `None`."""
        return _map.get_info(self, key)

    def info(self) -> dict[str, str]:
        """A copy of all the stored text."""
        return _map.info(self)

    def print(self, max_keys: int) -> str:
        """A summary that lists up to `max_keys` blocks (all, if negative)."""
        return _map.print(self, max_keys)

    def __getitem__(self, selection: Selection) -> TensorBlock:
        return _map.getitem(self, selection)

    def __iter__(self) -> Iterator[TensorBlock]:
        return iter(self.blocks())

    # Without this, a NumPy number on the left would treat the map as a sequence of blocks.
    __array_ufunc__ = None

    def __add__(self, other: TensorMap | float) -> TensorMap:
        """The operators `+ - * / **` take a number on either side, and all but `**` a map."""
        return _apply(_map.add, self, other, (TensorMap, *_NUMBERS))

    def __sub__(self, other: TensorMap | float) -> TensorMap:
        return _apply(_map.sub, self, other, (TensorMap, *_NUMBERS))

    def __mul__(self, other: TensorMap | float) -> TensorMap:
        return _apply(_map.mul, self, other, (TensorMap, *_NUMBERS))

    def __truediv__(self, other: TensorMap | float) -> TensorMap:
        return _apply(_map.truediv, self, other, (TensorMap, *_NUMBERS))

    def __pow__(self, other: float) -> TensorMap:
        return _apply(_map.pow, self, other)

    def __matmul__(self, other: TensorMap) -> TensorMap:
        """The same as `blockmap.dot`."""
        return _apply(_map.matmul, self, other, TensorMap)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> TensorMap:
        return _apply(_map.rsub, self, other)

    def __rtruediv__(self, other: float) -> TensorMap:
        return _apply(_map.rtruediv, self, other)

    def __rpow__(self, other: float) -> TensorMap:
        return _apply(_map.rpow, self, other)

    def __neg__(self) -> TensorMap:
        return _map.neg(self)

    def __abs__(self) -> TensorMap:
        return _map.abs(self)
