"""Batching. Importing this module teaches a plain `DataLoader` the three classes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data._utils.collate import collate as collate_with
from torch.utils.data._utils.collate import default_collate_fn_map

from ._block import TensorBlock
from ._labels import Labels
from ._library import native
from ._map import TensorMap


def _rules(different_keys: str, add_dimension: str | None) -> dict[Any, Callable[..., Any]]:
    def join(items: Sequence[Any], *, collate_fn_map: object = None) -> Any:
        return native.ops.collate(items, different_keys, add_dimension)

    # Torch also tries `isinstance` with each class, and so finds what scripted code returns.
    return dict.fromkeys([TensorMap, TensorBlock, Labels], join)


def collate(
    items: Sequence[Any], different_keys: str = "union", add_dimension: str | None = None
) -> Any:
    """Makes a batch of `items`. A plain `DataLoader` does this, with the default options.

    Maps and blocks are joined along their samples, and labels one after another, also inside
    dicts, tuples and lists. Anything else is batched by torch's rules. The options are those of
    `join`: samples must not repeat, unless `add_dimension` names a new last dimension, which holds
    the position of each item. The batch has its own arrays, even if there is only one item.
    """
    if len(items) == 0:
        raise ValueError("expected at least one item to collate")
    rules = default_collate_fn_map | _rules(different_keys, add_dimension)
    return collate_with(items, collate_fn_map=rules)


default_collate_fn_map.update(_rules("union", None))
