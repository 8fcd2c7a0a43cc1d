"""Modules whose attributes hold labels, blocks and maps, also inside lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ._block import TensorBlock
from ._containers import in_form_of, labels_of, replace_items
from ._labels import Labels, LabelsEntry
from ._library import native
from ._map import TensorMap
from ._object import wrap
from ._operations import equal_metadata_block_raise, equal_metadata_raise

__all__ = ["Module", "move_module"]

AnyModule = TypeVar("AnyModule", bound=torch.nn.Module)
Convert = Callable[[torch.Tensor], torch.Tensor]


def _replace_attributes(module: torch.nn.Module, change: Callable[[str, Any], Any]) -> None:
    def replace(name: str, value: Any) -> Any:
        def change_one(path: str, old: Any) -> Any:
            data = wrap(old)
            new = change(name + path, data)
            return old if new is data else in_form_of(old, new)

        return replace_items(value, change_one)

    attributes = vars(module)
    attributes.update({name: replace(name, value) for name, value in attributes.items()})


def _moved(data: Any, convert: Convert) -> Any:
    """`data` with the dtype and the device that `convert` would give its arrays."""
    if isinstance(data, LabelsEntry):
        return _moved(labels_of(data), convert).entry(0)
    if isinstance(data, Labels):
        return data.to(convert(torch.empty(0, dtype=torch.int32, device=data.device)).device)
    probe = convert(torch.empty(0, dtype=data.dtype, device=data.device))
    return data.to(probe.dtype, probe.device)


def _move_attributes(module: torch.nn.Module, convert: Convert) -> None:
    _replace_attributes(module, lambda _, data: _moved(data, convert))


def _copy_into(old: TensorBlock, new: TensorBlock) -> None:
    old.values.detach().copy_(new.values)
    for parameter, gradient in old.gradients():
        _copy_into(gradient, new.gradient(parameter))


def _loaded(old: Any, stored: torch.Tensor, assign: bool) -> Any:
    if isinstance(old, LabelsEntry):
        return _loaded(labels_of(old), stored, assign).entry(0)
    new = type(old).load_buffer(stored)
    if isinstance(old, Labels):
        return new.to(stored.device if assign else old.device)
    if assign:
        return new.to(stored.device)
    new = new.to(old.dtype if len(old) else None, old.device)
    if not any(array.requires_grad for array in old._rows.arrays(old)):
        return new
    # The arrays are parameters, or views of them, and must stay so.
    if isinstance(old, TensorMap):
        equal_metadata_raise(old, new)
        for key, block in old.items():
            _copy_into(block, new.block(key))
        for name, text in new.info().items():
            old.set_info(name, text)
    else:
        equal_metadata_block_raise(old, new)
        _copy_into(old, new)
    return old


class Module(torch.nn.Module):
    """A module that treats the labels, blocks and maps in its attributes as it does its buffers.

    `to`, `cuda`, `double` and their kin move them. `state_dict` has the bytes of each as a uint8
    tensor, under a key such as `weights.0`, and `load_state_dict` puts them back.
    """

    def _apply(self, fn: Convert, recurse: bool = True) -> Any:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        _move_attributes(self, fn)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        def store(name: str, data: Any) -> Any:
            if name in names:
                raise ValueError(f"two objects would be stored under the key {prefix + name!r}")
            names.add(name)
            saved = labels_of(data) if isinstance(data, LabelsEntry) else data
            is_meta = data.device.type == "meta"
            nothing = torch.empty(0, dtype=torch.uint8, device="meta")
            destination[prefix + name] = nothing if is_meta else saved.save_buffer()
            return data

        names: set[str] = set()
        super()._save_to_state_dict(destination, prefix, keep_vars)
        _replace_attributes(self, store)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        def load(name: str, data: Any) -> Any:
            key, assign = prefix + name, local_metadata.get("assign_to_params_buffers", False)
            try:
                if key in state_dict:  # This is torch's own copy of the caller's dict.
                    return _loaded(data, state_dict.pop(key), assign)
                missing_keys.append(key)
            except (TypeError, ValueError) as error:
                error_msgs.append(f'While loading "{key}": {error}')
            return data

        _replace_attributes(self, load)
        reports = missing_keys, unexpected_keys, error_msgs
        super()._load_from_state_dict(state_dict, prefix, local_metadata, strict, *reports)


def move_module(
    module: AnyModule, device: torch.device | str | None = None, dtype: torch.dtype | None = None
) -> AnyModule:
    """Like `module.to`, and also moves the labels, blocks and maps in it and in its submodules.

    It takes any module, scripted and loaded ones too. `dtype` applies to floating-point values.
    """

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None)

    device = None if device is None else torch.device(device)
    for each in module.to(device=device, dtype=dtype).modules():
        if isinstance(each, torch.jit.ScriptModule):
            native.move_attributes(each._c, None, device, dtype)
        else:
            _move_attributes(each, convert)
    return module
