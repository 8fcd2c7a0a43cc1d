"""An object as plain fields: what a graph reads of a native object, and what it makes.

An object that a graph made holds them in `_plain`, and becomes native on its first use outside.
"""

import json
from typing import Any, TypeAlias

import torch

from .._library import native
from .._torchscript import CLASSES
from .private import is_traced, is_tracing_dynamic_shapes, proxy_mode

Tensors: TypeAlias = tuple[torch.Tensor, ...]
Fields: TypeAlias = tuple[str, torch.device, Tensors, Tensors]
"""The structure, the device, the arrays, and the entries of the labels, wherever those are."""

MAX_CONSTANT = 4096
"""The most entries that labels from outside can have if a graph is to know them."""


def of(instance: Any) -> Fields:
    """The fields of any object. The other order would make dynamo guard on its kind."""
    fields = instance._fields
    return instance._plain if fields is None else fields


def new(cls: type, fields: Fields) -> Any:
    """A plain object."""
    instance: Any = object.__new__(cls)
    instance._plain = fields
    return instance


def read(instance: Any) -> Fields | None:
    """The attribute `_fields`: `None` for an object that dynamo is making."""
    if not native.is_native(instance):
        fields = vars(instance).get("_plain")
    elif (fields := traced_fields(instance)) is None:
        # Dynamo reads this more than once in each call.
        version, fields = vars(instance).get("_read", (None, None))
        if version != (current := native.ops.graph_version(instance)):
            fields = native.ops.graph_flatten(instance, False)
            instance._read = current, fields
    if fields is not None and is_tracing_dynamic_shapes():
        # Torch would take sizes that happen to be equal now, such as the numbers of samples of
        # two blocks, to be equal always.
        for array in fields[2]:
            torch._dynamo.maybe_mark_dynamic(array, list(range(array.ndim)))
        for entries in fields[3]:
            torch._dynamo.maybe_mark_dynamic(entries, 0)
    return fields


def hand_out(instance: Any) -> Fields:
    """Fields whose labels are copies, unless the object is plain."""
    if torch.compiler.is_dynamo_compiling() or not native.is_native(instance):
        return of(instance)
    if (fields := traced_fields(instance)) is None:
        fields = instance._handed_out = native.ops.graph_flatten(instance, False)
    return fields


def traced_fields(instance: Any) -> Fields | None:
    """The fields of a native input of `make_fx`, which follows the leaves that it was given."""
    fields = vars(instance).get("_handed_out")
    is_followed = fields is not None and proxy_mode() is not None and any(map(is_traced, fields[3]))
    return fields if is_followed else None


def read_constant(labels: Any) -> str | None:
    """The attribute `_constant` of labels: a structure with their entries, if those are known."""
    if traced_fields(labels) is not None:
        return None
    if "_known" not in vars(labels):
        plain = vars(labels).get("_plain")
        if not native.is_native(labels) and (plain is None or any(map(is_traced, plain[3]))):
            return None
        is_short = len(labels) <= MAX_CONSTANT
        labels._known = native.ops.graph_flatten(labels, True)[0] if is_short else None
    return labels._known


def restore(instance: Any) -> Any:
    """The native object for a plain one, with every check of the constructors."""
    if "_plain" not in vars(instance):
        return None
    structure, device, arrays, labels = instance._plain
    return native.ops.graph_unflatten(structure, arrays + labels, device)


def class_of(structure: str) -> type:
    """The class of the objects with this structure."""
    return next(CLASSES[name] for name in json.loads(structure) if name in CLASSES)
