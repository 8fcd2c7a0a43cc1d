"""Every use of torch's private interfaces, all of them to make scripted code accept our classes."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch._jit_internal
import torch.jit._builtins
import torch.jit._script
import torch.jit._serialization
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


def register_class(cls: type, namespace: str) -> None:
    """Makes a class stand for its TorchScript twin in annotations, calls and attributes."""
    name = f"__torch__.torch.classes.{namespace}.{cls.__name__}"
    cls._jit_override_qualname = name  # type: ignore[attr-defined]
    script_type = native.script_type(torch.jit._state._python_cu, name)
    torch.jit._state._add_script_class(cls, script_type)


def register_classes(*classes: type) -> None:
    """Registers the public classes."""
    for cls in classes:
        CLASSES[cls.__name__] = cls
        register_class(cls, "blockmap")


def scripted_as(operator: str, namespace: str = "blockmap") -> Callable[[Function], Function]:
    """Makes scripted code call `torch.ops.<namespace>.<operator>` in place of a function."""

    def register(function: Function) -> Function:
        torch.jit._builtins._register_builtin(function, f"{namespace}::{operator}")
        return function

    return register


def script_operator(function: Callable[..., Any], operator: Any) -> Any:
    """A `ScriptFunction` that calls `operator`. Scripting `function` gives it from now on."""
    if scripted := torch.jit._state._try_get_jit_cached_function(function):
        return scripted
    schema = getattr(operator, operator.overloads()[0])._schema
    name, unit = schema.name.replace("::", "_"), torch.jit._state._python_cu
    parameters = ", ".join(
        f"{each.name}: {each.type.annotation_str}"
        + (f" = {each.default_value!r}" if each.has_default_value() else "")
        for each in schema.arguments
    )
    arguments = ", ".join(f"{each.name}={each.name}" for each in schema.arguments)
    unit.define(f"def {name}({parameters}):\n    return torch.ops.{operator}({arguments})\n")
    torch.jit._state._set_jit_function_cache(function, unit.find_function(name))
    return unit.find_function(name)


def load_archive(file: Any, map_location: Any, extra_files: Any) -> torch.jit.ScriptModule:
    """`torch.jit.load`, which is private from torch 2.16 on."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.load` is")
        return torch.jit._serialization.load(file, map_location, extra_files)


@contextlib.contextmanager
def public_interface() -> Iterator[None]:
    """Lends `torch.jit.interface`, which is private from torch 2.16 on, to what is imported."""
    was_public = hasattr(torch.jit, "interface")
    vars(torch.jit).setdefault("interface", torch.jit._script.interface)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.interface` is")
            yield
    finally:
        if not was_public:
            del vars(torch.jit)["interface"]
