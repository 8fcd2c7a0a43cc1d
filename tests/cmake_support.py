"""Building a CMake project against the installed package."""

import shutil
import subprocess
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples" / "cpp"


def run(*command, **options):
    """What a program prints. It must succeed."""
    command = list(map(str, command))
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def configure_command(source, folder, prefix=None):
    if prefix is None:
        import blockmap

        prefix = blockmap.utils.cmake_prefix_path
    settings = {
        "CMAKE_PREFIX_PATH": prefix,
        "CMAKE_CXX_FLAGS": "-Wall -Wextra -Werror",
        # Some distributions' default, under which a library that is not named is dropped.
        "CMAKE_EXE_LINKER_FLAGS": "-Wl,--as-needed",
        "CMAKE_CXX_COMPILER_LAUNCHER": shutil.which("ccache") or "",
    }
    return ["cmake", "-S", source, "-B", folder, *(f"-D{k}={v}" for k, v in settings.items())]


def build_project(source, folder, prefix=None):
    """Builds into `folder` and returns it. `prefix` is by default that of the Python package."""
    run(*configure_command(source, folder, prefix))
    run("cmake", "--build", folder, "--parallel", 2)
    return folder
