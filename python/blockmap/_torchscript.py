"""Every use of torch's private interfaces, all of them to make scripted code accept our classes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch._jit_internal
import torch.jit._builtins
import torch.jit._state

from ._library import native

Function = TypeVar("Function", bound=Callable[..., Any])

is_scripting = torch._jit_internal.is_scripting

CLASSES: dict[str, Any] = {}
"""The public classes, by name."""

if TYPE_CHECKING or not hasattr(torch.jit, "RecursiveScriptClass"):

    class ScriptClass:
        """Torch passes instances of this class to scripted code, by their attribute `_c`."""

else:
    ScriptClass = torch.jit.RecursiveScriptClass


def register_classes(*classes: type) -> None:
    """Makes each class stand for its TorchScript twin in annotations, calls and attributes."""
    for cls in classes:
        CLASSES[cls.__name__] = cls
        name = f"__torch__.torch.classes.blockmap.{cls.__name__}"
        cls._jit_override_qualname = name  # type: ignore[attr-defined]
        script_type = native.script_type(torch.jit._state._python_cu, name)
        torch.jit._state._add_script_class(cls, script_type)


def scripted_as(operator: str) -> Callable[[Function], Function]:
    """Makes scripted code call `torch.ops.blockmap.<operator>` in place of a function."""

    def register(function: Function) -> Function:
        torch.jit._builtins._register_builtin(function, f"blockmap::{operator}")
        return function

    return register
