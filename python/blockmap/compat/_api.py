"""The names of `metatensor.torch`. Each forwards to blockmap, and returns raw `ScriptObject`s."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch

import blockmap

from .. import _operations
from .._containers import is_in_metatensor_namespace
from .._files import write_all
from .._library import native
from .._object import Object
from .._torchscript import is_scripting, register_class, script_operator, scripted_as
from . import _checks

_ops = torch.ops.metatensor


def _raw(result: Any) -> Any:
    if type(result) is list:
        return [_raw(item) for item in result]
    return native.as_metatensor(result) if isinstance(result, Object) else result


def _forwarded(function: Callable[..., Any], operator: str) -> Any:
    """`function` for this namespace. Scripted code calls `operator` instead."""
    parameters = list(inspect.signature(function).parameters)
    backend_at = parameters.index("array_backend") if "array_backend" in parameters else None

    @functools.wraps(function, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def forward(*args: Any, **kwargs: Any) -> Any:
        if backend_at is not None:
            (backend,) = args[backend_at:][:1] or [kwargs.get("array_backend", "torch")]
            if backend != "torch":
                raise ValueError(f'expected the array backend "torch", got "{backend}"')
        return _raw(function(*args, **kwargs))

    def scripted() -> Any:
        return script_operator(forward, getattr(_ops, operator))

    # The operations of metatensor-torch are `ScriptFunction`s, which can be scripted and saved.
    vars(forward).update(
        __prepare_scriptable__=lambda: scripted() and forward,
        save=lambda *args, **kwargs: scripted().save(*args, **kwargs),
        save_to_buffer=lambda *args, **kwargs: scripted().save_to_buffer(*args, **kwargs),
    )
    forward.__module__ = "metatensor.torch"
    return scripted_as(operator, "metatensor")(forward)


def _functions(*names: str) -> dict[str, Any]:
    return {name: _forwarded(getattr(blockmap, name), name) for name in names}


def save_buffer(data: Any) -> torch.Tensor:
    """The bytes that metatensor would write, as a uint8 tensor."""
    return _ops.save_buffer(_raw(data))


def save(file: Any, data: Any) -> None:
    """Saves to a path, atomically, or to a binary file object."""
    if isinstance(file, os.PathLike) or not hasattr(file, "write"):
        _ops.save(os.fsencode(file), _raw(data))
    else:
        write_all(file, save_buffer(data))


FILES = _functions(
    *(f"load{kind}{source}" for kind in ("", "_block", "_labels") for source in ("", "_buffer"))
) | {function.__name__: _forwarded(function, function.__name__) for function in (save, save_buffer)}

OPERATIONS = _functions(*_operations.__all__) | {
    "NotEqualError": blockmap.NotEqualError,
    "checks_enabled": _checks.checks_enabled,
    "unsafe_disable_checks": _checks.unsafe_disable_checks,
    "unsafe_enable_checks": _checks.unsafe_enable_checks,
}


class _ScriptClass(type):
    """Stands for a class of the namespace. Its instances are raw `ScriptObject`s."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return native.as_metatensor(getattr(blockmap, cls.__name__)(*args, **kwargs))

    def __instancecheck__(cls, instance: Any) -> bool:
        return is_in_metatensor_namespace(instance) and instance._type().name() == cls.__name__


def _class(name: str, **statics: Any) -> Any:
    members = {"__module__": "metatensor.torch", "__doc__": getattr(blockmap, name).__doc__}
    cls = _ScriptClass(name, (), members | {key: staticmethod(f) for key, f in statics.items()})
    register_class(cls, "metatensor")
    return cls


Labels = _class(
    "Labels",
    single=_forwarded(blockmap.Labels.single, "labels_single"),
    empty=_forwarded(blockmap.Labels.empty, "labels_empty"),
    range=_forwarded(blockmap.Labels.range, "labels_range"),
    load=FILES["load_labels"],
    load_buffer=FILES["load_labels_buffer"],
)
LabelsEntry = _class("LabelsEntry")
TensorBlock = _class(
    "TensorBlock", load=FILES["load_block"], load_buffer=FILES["load_block_buffer"]
)
TensorMap = _class("TensorMap", load=FILES["load"], load_buffer=FILES["load_buffer"])

CLASSES = {cls.__name__: cls for cls in (Labels, LabelsEntry, TensorBlock, TensorMap)}

VERSIONS = {"__version__": _ops.version(), "version": _ops.version, "dtype_name": _ops.dtype_name}


def isinstance_metatensor(value: Any, typename: str) -> bool:
    """`isinstance` by the name of a class, in a form that can be scripted."""
    return (
        (typename == "Labels" and isinstance(value, Labels))
        or (typename == "TensorBlock" and isinstance(value, TensorBlock))
        or (typename == "TensorMap" and isinstance(value, TensorMap))
    )


BACKEND = CLASSES | {
    "Array": torch.Tensor,
    "LabelsValues": torch.Tensor,
    "isinstance_metatensor": isinstance_metatensor,
    "torch_jit_annotate": torch.jit.annotate,
    "torch_jit_is_scripting": is_scripting,
    # Torch compiles a function anyway when scripted code calls it.
    "torch_jit_script": lambda function: function,
}
"""What metatensor-operations and metatensor-learn import from their module `_backend`."""
