"""The three classes as pytrees: arrays and then labels are leaves, and the structure is context."""

import functools
import json
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree

from . import fields
from .private import at_trace_time


def flatten(instance: Any) -> tuple[list[Any], str]:
    """The leaves and the structure. Writing to the leaves of native labels changes nothing."""
    structure, _, arrays, labels = fields.hand_out(instance)
    return [*arrays, *labels], structure


def _flatten_with_keys(instance: Any) -> tuple[list[tuple[Any, Any]], str]:
    leaves, structure = flatten(instance)
    keys: list[Any] = [_pytree.SequenceKey(index) for index in range(len(leaves))]
    return list(zip(keys, leaves, strict=True)), structure


@at_trace_time
def _count_arrays(structure: str) -> int:
    return json.loads(structure)["arrays"]


def _unflatten(cls: type, leaves: Iterable[Any], structure: str) -> Any:
    # Torch also makes trees of things that are not tensors, so the checks wait for the first use.
    leaves, count = tuple(leaves), _count_arrays(structure)
    device: Any = getattr(leaves[0], "device", None) if leaves else None
    return fields.new(cls, (structure, device, leaves[:count], leaves[count:]))


def register(*classes: type) -> None:
    """Registers each class under its public name, which saved programs hold."""
    for cls in classes:
        _pytree.register_pytree_node(
            cls,
            flatten,
            functools.partial(_unflatten, cls),
            serialized_type_name=f"blockmap.{cls.__name__}",
            flatten_with_keys_fn=_flatten_with_keys,
        )


def dynamic_shapes(value: Any) -> list[dict[int, Any]]:
    """What `torch.export.export` needs in `dynamic_shapes` for one map, block or `Labels`.

    The numbers of samples, in blocks and in gradients, may then differ from the example's.
    """
    leaves, structure = flatten(value)
    parsed = json.loads(structure)

    def varying(layout: dict[str, Any]) -> list[bool]:
        fixed = len(layout["components"]) + ("properties" in layout)
        gradients = [flag for _, gradient in layout["gradients"] for flag in varying(gradient)]
        return [True, *[False] * fixed, *gradients]

    flags = [True] * parsed["arrays"]
    if "TensorMap" in parsed and (count := parsed["TensorMap"]["len"]):
        labels = varying(parsed["TensorMap"]["blocks"]) * count
        flags += [False] * (len(leaves) - len(flags) - len(labels)) + labels
    else:
        flags += varying(parsed["TensorBlock"]) if "TensorBlock" in parsed else [True] * len(leaves)
    return [{0: torch.export.Dim.AUTO} if flag else {} for flag in flags]
