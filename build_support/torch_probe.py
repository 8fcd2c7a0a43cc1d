"""Finding the torch that blockmap is being built for."""

import functools
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

OLDEST, NEWEST = (2, 11), (2, 16)
# The last release with public TorchScript.
DEFAULT_REQUIREMENT = "torch==2.15.*"
VERSION_HEADER = "torch/headeronly/version.h"

# Reads the version without importing torch, which takes seconds.
_PROBE = """
import importlib.metadata, importlib.util, json
spec = importlib.util.find_spec("torch")
if spec and spec.origin:
    print(json.dumps([spec.origin, importlib.metadata.version("torch")]))
"""


@dataclass(frozen=True)
class Torch:
    """An installed torch."""

    root: Path
    series: str
    """The major and minor version, which is what a binary is tied to."""


def _probe(environment: dict[str, str]) -> Torch | None:
    command = [sys.executable, "-c", _PROBE]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    if not result.stdout.strip():
        return None
    origin, version = json.loads(result.stdout.splitlines()[-1])
    return _supported(Path(origin).parent, version)


def _libtorch(root: Path) -> Torch:
    header = root / "include" / VERSION_HEADER
    if not header.is_file():
        raise SystemExit(f"expected the folder of a libtorch, but there is no {header}")
    numbers = re.findall(r"define TORCH_VERSION_M(?:AJ|IN)OR (\d+)", header.read_text())
    return _supported(root, ".".join(numbers))


def _supported(root: Path, version: str) -> Torch:
    major, minor = (int(part) for part in version.split(".")[:2])
    if not OLDEST <= (major, minor) <= NEWEST:
        supported = " to ".join(".".join(map(str, bound)) for bound in (OLDEST, NEWEST))
        raise SystemExit(f"blockmap builds against torch {supported}, but found torch {version}")
    return Torch(root, f"{major}.{minor}")


@functools.cache
def find() -> Torch | None:
    """The torch of the environment being installed into, or else that of the build environment.

    BLOCKMAP_LIBTORCH names a plain libtorch to use instead.
    """
    if root := os.environ.get("BLOCKMAP_LIBTORCH"):
        return _libtorch(Path(root).expanduser().resolve())
    # pip hides the target environment behind these variables, but runs its interpreter.
    isolation = ("PYTHONPATH", "PYTHONNOUSERSITE")
    target = {name: value for name, value in os.environ.items() if name not in isolation}
    is_isolated = "pip-build-env" in os.environ.get("PYTHONPATH", "")
    return (_probe(target) if is_isolated else None) or _probe(dict(os.environ))


def require() -> Torch:
    """Like `find`, but ends the build if there is no torch."""
    torch = find()
    if torch is None:
        raise SystemExit(f"building blockmap needs torch: pip install '{DEFAULT_REQUIREMENT}'")
    return torch
