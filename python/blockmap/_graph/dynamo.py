"""Giving dynamo a stand-in for each native function, at no cost to calls outside a graph."""

import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from .._library import native
from .._torchscript import CLASSES
from . import fields
from .private import at_trace_time, never_compile_alone

DYNAMO = "torch._dynamo"


def _substitute() -> None:
    from . import rows

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def call_outside(owner: str, name: str, values: tuple[Any, ...]) -> Any:
        return getattr(getattr(native, owner), name)(*values)

    def stand_in(owner: str, name: str, row: str) -> Callable[..., Any]:
        def traced(*values: Any) -> Any:
            try:
                if rows.replaces_first(row) and values[0]._fields is not None:
                    raise rows.Untraceable("a graph can only change the objects that it made")
                result = rows.result_of(row, values)
            except rows.Untraceable as error:
                torch._dynamo.graph_break(msg=f"blockmap cannot trace {row}: {error.args[0]}")
                return call_outside(owner, name, values)
            if not rows.replaces_first(row):
                return result
            values[0]._plain = fields.of(result)
            return None

        return traced

    def substitute(function: Any, replacement: Callable[..., Any]) -> None:
        torch.compiler.substitute_in_graph(function, skip_signature_check=True)(replacement)

    for owner in [*CLASSES, "ops"]:
        for name, function in vars(getattr(native, owner)).items():
            if inspect.isbuiltin(function):
                row = function.__name__ if owner == "ops" else f"{owner}.{function.__name__}"
                substitute(function, stand_in(owner, name, name if "set_values" in name else row))
    substitute(native.dtype, lambda code: _dtype(code))

    # Around a graph break, each of these would become a graph of its own, with nothing to gain.
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("blockmap.")]
    classes = [*CLASSES.values(), type(CLASSES["Labels"])]
    holders = [*modules, *(base for cls in classes for base in cls.__mro__)]
    for member in [member for holder in holders for member in vars(holder).values()]:
        inner: Any = member.fget if type(member) is property else member
        inner = inner.__func__ if type(inner) is staticmethod else inner
        is_ours = type(inner) is types.FunctionType and inner.__module__.startswith("blockmap.")
        if is_ours and inner.__name__ not in rows.TRACED:
            never_compile_alone(inner)


@at_trace_time
def _dtype(code: int) -> torch.dtype:
    return native.dtype(code)


class _Watcher(importlib.abc.MetaPathFinder):
    """Runs `_substitute` right after dynamo is imported."""

    def __init__(self) -> None:
        self.is_searching = False

    def find_spec(
        self, name: str, path: Any, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != DYNAMO or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        execute = spec.loader.exec_module

        def execute_and_substitute(module: types.ModuleType) -> None:
            execute(module)
            torch._dynamo = module  # The import system does this only afterwards.
            _substitute()

        spec.loader.exec_module = execute_and_substitute
        return spec


def substitute_once_imported() -> None:
    """Substitutes now if dynamo is imported, and else as soon as it is."""
    if DYNAMO in sys.modules:
        _substitute()
    else:
        sys.meta_path.insert(0, _Watcher())
