"""Converting to and from metatensor's objects, in one process."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch

from .. import _object
from .._block import TensorBlock
from .._containers import is_in_metatensor_namespace, is_ours, replace_items
from .._labels import Labels
from .._library import native
from .._map import TensorMap
from . import install


def _rebuilt(data: Any, labels: Any, block: Any, tensor_map: Any) -> Any:
    """`data`, from either library, made again with the three classes of the other."""

    def rebuilt(part: Any) -> Any:
        return _rebuilt(part, labels, block, tensor_map)

    if hasattr(data, "keys_to_samples"):
        result = tensor_map(rebuilt(data.keys), [rebuilt(each) for each in data.blocks()])
        for key, text in data.info().items():
            result.set_info(key, text)
    elif hasattr(data, "add_gradient"):
        components = [rebuilt(each) for each in data.components]
        result = block(data.values, rebuilt(data.samples), components, rebuilt(data.properties))
        for parameter, gradient in data.gradients():
            result.add_gradient(parameter, rebuilt(gradient))
    elif hasattr(data, "union"):
        result = labels(data.names, data.values, assume_unique=True)
    else:
        result = labels(data.names, data.values[None]).entry(0)
    return result


def _is_item(value: object) -> bool:
    """Whether `value` is an object of either library."""
    in_core = vars(sys.modules.get("metatensor") or object).get(type(value).__name__)
    return is_ours(value) or is_in_metatensor_namespace(value) or in_core is type(value)


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    if _is_item(value):
        return convert(value)
    if not isinstance(value, list | tuple | dict):
        expected = "labels, an entry, a block, a map, or a list, tuple or dict of them"
        raise TypeError(f"expected {expected}, got {type(value).__name__}")
    return replace_items(value, lambda _, item: convert(item), _is_item)


def from_metatensor(value: Any) -> Any:
    """Our objects for those of `metatensor.torch`, or of `metatensor`.

    Values are shared, with their autograd history. Lists, tuples and dicts are converted item by
    item.
    """

    def convert(data: Any) -> Any:
        if is_ours(data):
            return _object.wrap(data)
        return _rebuilt(data, Labels, TensorBlock, TensorMap)

    return _converted(value, convert)


def to_metatensor(value: Any) -> Any:
    """The objects of `metatensor.torch` for ours; the reverse of `from_metatensor`."""
    peer = importlib.import_module("metatensor.torch")

    def convert(data: Any) -> Any:
        if not is_ours(data):
            return data
        if install.cache_info().currsize:
            return native.as_metatensor(data)
        # A raw object gives every array as a tensor, whatever its origin.
        return _rebuilt(_object.wrap(data)._c, peer.Labels, peer.TensorBlock, peer.TensorMap)

    return _converted(value, convert)


def restore(name: str, state: tuple[Any, ...]) -> Any:
    """Rebuilds an object that was pickled in the drop-in mode. Pickles refer to this by name."""
    return to_metatensor(_object.restore(name, state))


torch.serialization.add_safe_globals([restore])
