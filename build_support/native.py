"""Building the two shared libraries. Run as a script, it calls cargo with the right environment."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch_probe

ROOT = Path(__file__).resolve().parent.parent


def target_directory() -> Path:
    """Where cargo and the compiler put their output; one for each series of torch."""
    default = ROOT / "target" / f"torch-{torch_probe.require().series}"
    return Path(os.environ.get("CARGO_TARGET_DIR", default)).resolve()


def compiler() -> list[str]:
    """The C++ compiler, behind ccache if that is installed."""
    command = shlex.split(os.environ.get("CXX", "c++"))
    return ["ccache", *command] if shutil.which("ccache") and len(command) == 1 else command


def cargo_environment() -> dict[str, str]:
    """The environment in which tch and the bridges compile."""
    torch = torch_probe.require()
    # A change of flags rebuilds tch for minutes, so they name the header by its content alone.
    header = (ROOT / "cpp" / "tch_compat.h").read_bytes()
    copy = target_directory() / f"tch_compat-{hashlib.sha256(header).hexdigest()[:12]}.h"
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(header)
    flags = shlex.join(["-std=c++20", "-include", str(copy)])
    environment = {k: v for k, v in os.environ.items() if not k.startswith("LIBTORCH")}
    return environment | {
        "BLOCKMAP_CHECKOUT": str(ROOT),
        "CARGO_TARGET_DIR": str(target_directory()),
        "CC_SHELL_ESCAPED_FLAGS": "1",
        "CXX": " ".join(compiler()),
        "CXXFLAGS": f"{os.environ.get('CXXFLAGS', '')} {flags}".strip(),
        "LD_LIBRARY_PATH": os.pathsep.join(
            filter(None, [str(torch.root / "lib"), os.environ.get("LD_LIBRARY_PATH")])
        ),
        "LIBTORCH": str(torch.root),
        "LIBTORCH_BYPASS_VERSION_CHECK": "1",
    }


def cargo(*arguments: str) -> int:
    """Runs cargo, and returns its exit code."""
    if shutil.which("cargo") is None:
        raise SystemExit("building blockmap needs Rust: install it from https://rustup.rs")
    return subprocess.call(["cargo", *arguments], cwd=ROOT, env=cargo_environment())


def _link(output: Path, *arguments: str | Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    common = ["-shared", "-Wl,--gc-sections,--as-needed,--strip-debug", "-o", output]
    search = f"-L{torch_probe.require().root / 'lib'}"
    flags = shlex.split(os.environ.get("LDFLAGS", ""))
    subprocess.run([*compiler(), *common, search, *flags, *arguments], check=True)


def c_functions() -> list[str]:
    """The functions that the C header declares."""
    return re.findall(r"[ *](blockmap_\w+)\(", (ROOT / "include" / "blockmap.h").read_text())


def build_library(output: Path, torch_libraries: str) -> None:
    """Builds libblockmap.so. Cargo's own `cdylib` could not export C++ symbols."""
    if cargo("rustc", "--release", "--locked", "--lib", "--crate-type=staticlib") != 0:
        raise SystemExit("cargo failed to build blockmap")
    _link(
        output,
        # Nothing in the library refers to these, so the linker would leave them out.
        *(f"-Wl,-u,{symbol}" for symbol in ["blockmap_registration_anchor", *c_functions()]),
        target_directory() / "release" / "libblockmap.a",
        f"-Wl,--version-script={ROOT / 'cpp' / 'exports.map'}",
        # Torch keeps pointers into the library, so it must never be unloaded.
        "-Wl,-soname,libblockmap.so,-z,defs,-z,nodelete",
        *("-Xlinker", f"-rpath={torch_libraries}"),
        *("-ltorch_cpu", "-lc10", "-fopenmp", "-pthread", "-ldl"),
    )


def build_extension(output: Path, library: Path) -> None:
    """Builds `blockmap._native`, which finds `library` in the folder `lib` beside it."""
    includes = [torch_probe.require().root / "include", sysconfig.get_paths()["include"]]
    flags = ["-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-Wall"]
    flags += ["-Icpp", "-Iinclude"]
    flags += [f"-isystem{path}" for path in includes] + shlex.split(os.environ.get("CXXFLAGS", ""))

    def compile_one(source: Path) -> Path:
        result = target_directory() / f"{source.stem}{output.name}.o"
        command = [*compiler(), *flags, "-c", str(source.relative_to(ROOT)), "-o", str(result)]
        subprocess.run(command, cwd=ROOT, check=True)
        return result

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, sorted((ROOT / "cpp" / "python").glob("*.cpp"))))
    search = "-Wl,-rpath,$ORIGIN/lib:$ORIGIN/../torch/lib"
    _link(output, *objects, library, search, "-ltorch_python", "-ltorch_cpu", "-lc10")


if __name__ == "__main__":
    sys.exit(cargo(*sys.argv[1:]))
