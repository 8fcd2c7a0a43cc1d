"""Labels, blocks and maps inside lists, tuples and dicts."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree

from ._labels import Labels, LabelsEntry
from ._library import native
from ._object import Object


def is_ours(value: object) -> bool:
    """Whether `value` is of one of the four classes, in either namespace."""
    return isinstance(value, Object)


def is_in_metatensor_namespace(value: object) -> bool:
    """Whether `value` is an object of metatensor-torch, or of the drop-in mode."""
    if type(value) is not torch.ScriptObject:
        return False
    name = value._type().qualified_name()
    return name.startswith("__torch__.torch.classes.metatensor.")


def in_form_of(old: object, new: Any) -> Any:
    """`new` as a raw `ScriptObject` if `old` is one, in the same namespace."""
    if is_in_metatensor_namespace(old):
        return native.as_metatensor(new)
    return new._c if type(old) is torch.ScriptObject else new


def labels_of(entry: LabelsEntry) -> Labels:
    """Labels with one entry."""
    return Labels(entry.names, entry.values[None])


def replace_items(
    value: Any, change: Callable[[str, Any], Any], is_item: Callable[[Any], bool] = is_ours
) -> Any:
    """`value` with `change(path, item)` for each item, or `value` itself if none changes.

    A path such as `.cutoffs.0` lists the keys and the positions that lead to the item.
    """
    leaves, structure = _pytree.tree_flatten_with_path(value, is_leaf=is_item)
    new = [change(_spelled(path), leaf) if is_item(leaf) else leaf for path, leaf in leaves]
    if all(item is leaf for item, (_, leaf) in zip(new, leaves, strict=True)):
        return value
    return _pytree.tree_unflatten(new, structure)


def _spelled(path: tuple[Any, ...]) -> str:
    return "".join("." + str(step).strip(".[']") for step in path)
