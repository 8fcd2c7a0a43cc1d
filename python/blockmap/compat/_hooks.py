"""What the drop-in mode changes in torch and in `multiprocessing`."""

import copy
import copyreg
import functools
import multiprocessing.spawn
from collections.abc import Callable
from typing import Any

import torch

from .._containers import is_in_metatensor_namespace
from .._library import native
from .._object import Displayed, wrap
from . import _convert
from . import install as install_mode


def _reduce(original: Callable[..., Any], data: Any) -> Any:
    """The state of the namespace is only a file, which has no device and no `requires_grad`."""
    if not is_in_metatensor_namespace(data):
        return original(data)
    return _convert.restore, wrap(data).__reduce_ex__(2)[1]


def _deep_copy(original: Callable[..., Any], data: Any, memo: dict[int, Any]) -> Any:
    if not is_in_metatensor_namespace(data):
        return original(data, memo)
    return native.as_metatensor(copy.deepcopy(wrap(data), memo))


def _apply(original: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
    """A module of metatensor-learn keeps its data with the buffer `_mts_helper`, once scripted too.

    From version 0.6 on, it lists the attributes that are to follow.
    """
    result = original(module, *args, **kwargs)
    helper = getattr(module, "_mts_helper", None)
    if helper is not None:
        names = getattr(module, "_mts_buffer_names", None)
        native.move_attributes(module._c, names, helper.device, helper.dtype)
    return result


def _html(data: Any) -> str | None:
    """What a notebook shows of a raw object."""
    wrapped = wrap(data)
    return wrapped._repr_html_() if isinstance(wrapped, Displayed) and wrapped is not data else None


class _InstallsWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return install_mode, ()


def _preparation_data(original: Callable[..., Any], name: str) -> Any:
    """A spawned child unpickles this before it imports the main module."""
    return original(name) | {"blockmap": _InstallsWhenUnpickled()}


def _around(original: Callable[..., Any], hook: Callable[..., Any]) -> Any:
    return functools.wraps(original)(lambda *args, **kwargs: hook(original, *args, **kwargs))


def install() -> None:
    """Puts each hook around what it changes."""
    reducers = copyreg.dispatch_table  # type: ignore[attr-defined, unused-ignore]
    reducers[torch.ScriptObject] = _around(reducers[torch.ScriptObject], _reduce)
    torch.ScriptObject._repr_html_ = _html  # type: ignore[attr-defined]
    for owner, name, hook in [
        (torch.ScriptObject, "__deepcopy__", _deep_copy),
        (torch.jit._script.RecursiveScriptModule, "_apply", _apply),
        (multiprocessing.spawn, "get_preparation_data", _preparation_data),
    ]:
        setattr(owner, name, _around(getattr(owner, name), hook))  # type: ignore[arg-type]
