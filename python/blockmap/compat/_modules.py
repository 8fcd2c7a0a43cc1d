"""Puts `metatensor.torch` and its submodules in `sys.modules`."""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .. import utils
from .._torchscript import public_interface
from . import _api, _checks

# metatensor-torch is importable under both names, and pickles have either.
NAME, ALIAS = "metatensor_torch", "metatensor.torch"

# Each would load metatensor's C++ library, whose second registration of the classes aborts.
COMPILED = {
    name + suffix
    for name in ("metatensor", "metatomic", "featomic")
    for suffix in (".torch", "_torch")
}


class _Refusal(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Fails to import the modules in `COMPILED`, where they are installed."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in COMPILED and PathFinder.find_spec(name, path):
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        raise ImportError(
            f"{module.__name__} is compiled against metatensor's own C++ library, and cannot be "
            "used in blockmap's drop-in mode. Leave the mode out, and convert objects with "
            "`blockmap.from_metatensor` and `blockmap.to_metatensor`."
        )


def _publish(suffix: str, module: ModuleType) -> None:
    sys.modules[NAME + suffix] = sys.modules[ALIAS + suffix] = module
    if suffix:
        parent, _, child = suffix.rpartition(".")
        setattr(sys.modules[NAME + parent], child, module)


def _package(name: str, members: dict[str, Any]) -> ModuleType:
    module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members)
    return module


def _provide(suffix: str, members: dict[str, Any]) -> ModuleType:
    module = _package(NAME + suffix, members)
    _publish(suffix, module)
    return module


def _installed(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _private_operation_module(name: str) -> ModuleType:
    """Serves `operations._dispatch` and its kin, which metatensor-torch has imported already."""
    if name.startswith("_") and (module := _installed(f"{ALIAS}.operations.{name}")):
        return module
    raise AttributeError(f"module '{ALIAS}.operations' has no attribute {name!r}")


def _provide_operations() -> None:
    operations = _provide(".operations", _api.OPERATIONS)
    _provide(".operations._backend", _api.BACKEND)
    _publish(".operations._checks", _checks)
    if theirs := _installed("metatensor_operations"):
        vars(operations).update(
            __path__=list(theirs.__path__), __getattr__=_private_operation_module
        )


def _provide_learn(source: ModuleType) -> None:
    """Runs the code of metatensor-learn once more, with our classes as its backend."""
    spec = importlib.util.spec_from_file_location(f"{NAME}.learn", source.__file__)
    assert spec is not None
    assert spec.loader is not None
    learn = importlib.util.module_from_spec(spec)
    _publish(".learn", learn)
    _provide(".learn._backend", _api.BACKEND)
    spec.loader.exec_module(learn)
    for name in [name for name in sys.modules if name.startswith(f"{NAME}.learn.")]:
        sys.modules[ALIAS + name.removeprefix(NAME)] = sys.modules[name]


def install() -> None:
    """Provides the modules. Those of metatensor-core stay as they are."""
    sys.meta_path.insert(0, _Refusal())
    names = _api.CLASSES | _api.FILES | _api.OPERATIONS | _api.VERSIONS
    top = _provide("", names | {"__all__": ["Labels", "TensorBlock", "TensorMap"]})
    _provide(".io", _api.CLASSES | _api.FILES)
    _provide(".utils", {"cmake_prefix_path": utils.cmake_prefix_path})
    with public_interface():
        core = _installed("metatensor") or _package("metatensor", {})
        sys.modules["metatensor"] = core
        vars(core)["torch"] = top
        _provide_operations()
        if learn := _installed("metatensor_learn"):
            _provide_learn(learn)
