"""Packs what an offline GPU machine with no Rust needs to test and time blockmap.

`make gpu-bundle` runs this with the Python that the wheel in `dist` was just built for.
"""

import argparse
import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIMIT = 40 << 20
# Their requirements are named too, since pip would follow them to torch and NumPy.
PEER = ["metatensor-torch", "metatensor-operations", "metatensor-core", "ctypes-dlpack"]
SOURCES = ["tests", "benches", "examples", "include", "src/device/cuda", "build_support"]


def download(folder: Path, *arguments: str) -> None:
    """Fetches wheels for this Python."""
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    subprocess.run([*pip, "--dest", folder, *arguments], check=True)


def main() -> None:
    """Writes dist/blockmap-gpu.tar.gz."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yardstick", type=Path, help="a folder whose run.py takes --device")
    parser.add_argument("--data", type=Path, help="a folder of .mts files for the tests")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "blockmap-gpu")
        folders = {name: ROOT / name for name in SOURCES} | vars(options)
        for name, folder in folders.items():
            if folder is not None:
                shutil.copytree(folder, bundle / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", bundle)
        shutil.move(bundle / "build_support" / "gpu_run.py", bundle / "run.py")

        wheels, tag = bundle / "wheels", "cp{}{}".format(*sys.version_info)
        download(wheels, "pytest")
        download(wheels, "--no-deps", *(f"{n}=={importlib.metadata.version(n)}" for n in PEER))
        built = ROOT.glob(f"dist/blockmap-*-{tag}-*.whl")
        shutil.copy(max(built, key=lambda path: path.stat().st_mtime), wheels)
        name = str(ROOT / "dist" / bundle.name)
        archive = Path(shutil.make_archive(name, "gztar", scratch, bundle.name))

    size = archive.stat().st_size
    print(f"{archive}: {size / 2**20:.1f} MiB")
    if size >= LIMIT:
        raise SystemExit(f"expected a bundle of less than {LIMIT >> 20} MiB")


if __name__ == "__main__":
    main()
