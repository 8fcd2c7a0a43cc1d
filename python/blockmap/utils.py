"""Where the compiled parts of blockmap are."""

from ._library import DIRECTORY

library_path: str = str(DIRECTORY / "libblockmap.so")
"""The library that registers the classes and operators, for `torch.ops.load_library`."""

include_path: str = str(DIRECTORY.parent / "include")
"""The folder of the headers."""

cmake_prefix_path: str = str(DIRECTORY / "cmake")
"""What `CMAKE_PREFIX_PATH` needs for `find_package(blockmap)`."""
