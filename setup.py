"""The parts of the package that depend on the torch it is built for."""

import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent / "build_support"))

import install
import native
import torch_probe


class BuildNative(build_ext):
    """Builds both libraries, and records the torch that they need."""

    def run(self) -> None:
        self.inplace = self.inplace or self.editable_mode
        extension = Path(self.get_ext_fullpath("blockmap._native")).resolve()
        library = install.install(extension.parent, "$ORIGIN/../../torch/lib")
        native.build_extension(extension, library)
        (library.parent / "torch-version").write_text(torch_probe.require().series)


torch = torch_probe.find()
setup(
    install_requires=[f"torch=={torch.series}.*" if torch else torch_probe.DEFAULT_REQUIREMENT],
    ext_modules=[Extension("blockmap._native", sources=[])],
    cmdclass={"build_ext": BuildNative},
)
