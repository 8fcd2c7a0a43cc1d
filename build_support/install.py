"""Installs the library, its headers and its CMake package. `make install PREFIX=...` runs this."""

import re
import shutil
import sys
from pathlib import Path

import native
import torch_probe


def install(prefix: Path, torch_libraries: str) -> Path:
    """Builds into `prefix`, and returns the library. It looks for torch in `torch_libraries`."""
    torch, library = torch_probe.require(), prefix / "lib" / "libblockmap.so"
    native.build_library(library, torch_libraries)
    shutil.copytree(native.ROOT / "include", prefix / "include", dirs_exist_ok=True)

    manifest = (native.ROOT / "Cargo.toml").read_text()
    values = {
        "VERSION": re.findall(r'^version = "(.*)"', manifest, re.M)[0],
        "TORCH_ROOT": str(torch.root),
        "TORCH_SERIES": torch.series,
        "TORCH_VERSION_HEADER": torch_probe.VERSION_HEADER,
    }
    package = prefix / "lib" / "cmake" / "blockmap"
    package.mkdir(parents=True, exist_ok=True)
    for template in Path(__file__).parent.glob("*.cmake.in"):
        text = re.sub(r"@(\w+)@", lambda name: values[name[1]], template.read_text())
        (package / template.stem).write_text(text)
    return library


if __name__ == "__main__":
    install(Path(sys.argv[1]).expanduser().resolve(), str(torch_probe.require().root / "lib"))
