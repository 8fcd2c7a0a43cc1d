"""Labelled, block-sparse tensors for PyTorch."""

from . import _library  # Checks torch before anything links to it.  # isort: skip
from . import _torchscript, utils
from ._block import TensorBlock
from ._files import (
    load,
    load_block,
    load_block_buffer,
    load_buffer,
    load_labels,
    load_labels_buffer,
    save,
    save_buffer,
)
from ._labels import Labels, LabelsEntry
from ._map import TensorMap
from ._object import wrap

__version__ = "0.1.0"

__all__ = [
    "Labels",
    "LabelsEntry",
    "TensorBlock",
    "TensorMap",
    "load",
    "load_block",
    "load_block_buffer",
    "load_buffer",
    "load_labels",
    "load_labels_buffer",
    "save",
    "save_buffer",
    "utils",
    "wrap",
]

_library.native.set_public_types((Labels, LabelsEntry, TensorBlock, TensorMap))
_torchscript.register_classes(Labels, LabelsEntry, TensorBlock, TensorMap)
