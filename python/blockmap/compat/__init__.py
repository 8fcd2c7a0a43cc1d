"""The drop-in mode, in which code and models written for metatensor-torch run on blockmap."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .._files import File
from .._library import native
from .._torchscript import load_archive

__all__ = ["install", "load_model"]


@functools.cache
def install() -> None:
    """Makes `metatensor.torch`, and TorchScript's `metatensor` namespace, stand for blockmap.

    It lasts for the process and its `multiprocessing` children, and later calls do nothing. It
    raises a `RuntimeError` if metatensor-torch was already imported.
    """
    native.install_metatensor()
    from . import _hooks, _modules

    _hooks.install()
    _modules.install()


def load_model(
    path: File,
    map_location: torch.device | str | None = None,
    extra_files: dict[str, Any] | None = None,
) -> torch.jit.ScriptModule:
    """Installs the drop-in mode, and loads an archive as `torch.jit.load` does, on any torch."""
    install()
    return load_archive(path, map_location, extra_files)
