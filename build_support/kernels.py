"""Compiles the CUDA kernels to the PTX that the library ships. This needs no toolkit or driver.

The compiler is the NVRTC that `tests/requirements.txt` pins, not the one that torch brings: its
output must not depend on the version of torch, and must be old enough for every driver.
"""

import ctypes
import importlib.metadata
import locale
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "src" / "device" / "cuda"
SOURCE, PTX = FOLDER / "kernels.cu", FOLDER / "kernels.ptx"
# Without contraction, products and sums round as they do on the host.
OPTIONS = [b"--gpu-architecture=compute_50", b"--std=c++17", b"--fmad=false"]


def _library(name: str) -> ctypes.CDLL:
    files = importlib.metadata.files("nvidia-cuda-nvrtc-cu11") or []
    return ctypes.CDLL(str(next(file.locate() for file in files if file.name.startswith(name))))


def compiled(source: str) -> str:
    """The PTX of some CUDA source."""
    _library("libnvrtc-builtins.so")  # NVRTC asks the loader for it by name.
    nvrtc, program = _library("libnvrtc.so"), ctypes.c_void_p()

    def text(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    before = locale.setlocale(locale.LC_ALL)  # NVRTC leaves the process in the C locale.
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    try:
        options = (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
        if nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options) != 0 or text("ProgramLog"):
            raise RuntimeError(f"NVRTC did not compile the kernels cleanly:\n{text('ProgramLog')}")
        return text("PTX").rstrip() + "\n"
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
        locale.setlocale(locale.LC_ALL, before)


if __name__ == "__main__":
    PTX.write_text(compiled(SOURCE.read_text()))
