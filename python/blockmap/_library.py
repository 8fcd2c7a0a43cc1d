"""Loads the compiled code, once it is known to match the running torch."""

import importlib
from pathlib import Path
from typing import Any

import torch

DIRECTORY = Path(__file__).parent / "lib"


def _check_torch() -> None:
    try:
        built = (DIRECTORY / "torch-version").read_text()
    except FileNotFoundError:
        raise ImportError(
            f"{DIRECTORY.parent} has no compiled library: install blockmap with `pip install .`"
        ) from None
    running = str(torch.__version__)
    if running.split(".")[:2] != built.split("."):
        raise ImportError(
            f"blockmap was built for torch {built}, but this is torch {running}. Rebuild it from "
            "its source with `pip install --force-reinstall --no-deps --no-cache-dir .`, or "
            f"run `pip install 'torch=={built}.*'`."
        )


_check_torch()

# Its functions are made from the table in `src/bridge` when it loads.
native: Any = importlib.import_module("._native", __package__)
