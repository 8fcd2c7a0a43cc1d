"""Labelled, block-sparse tensors for PyTorch."""

from . import _library  # Checks torch before anything links to it.  # isort: skip
from . import (  # noqa: F401
    _ddp,
    _graph,
    _operations,
    _queues,
    _torchscript,
    compat,
    cuda,
    data,
    distributed,
    io,
    nn,
    utils,
)
from ._block import TensorBlock
from ._collate import collate
from ._dlpack import Array, from_dlpack, to_dlpack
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
from ._graph.pytree import dynamic_shapes
from ._labels import Labels, LabelsEntry
from ._map import TensorMap
from ._object import NotEqualError, wrap
from ._operations import *  # noqa: F403
from .compat._convert import from_metatensor, to_metatensor
from .data import DeviceWarning

__version__ = "0.1.0"

__all__ = [
    "Array",
    "DeviceWarning",
    "Labels",
    "LabelsEntry",
    "NotEqualError",
    "TensorBlock",
    "TensorMap",
    "collate",
    "compat",
    "cuda",
    "data",
    "distributed",
    "dynamic_shapes",
    "from_dlpack",
    "from_metatensor",
    "io",
    "load",
    "load_block",
    "load_block_buffer",
    "load_buffer",
    "load_labels",
    "load_labels_buffer",
    "nn",
    "save",
    "save_buffer",
    "to_dlpack",
    "to_metatensor",
    "utils",
    "wrap",
]
__all__ += _operations.__all__

_library.native.connect(
    (Labels, LabelsEntry, TensorBlock, TensorMap, Array),
    data._present,
    DeviceWarning,
    NotEqualError,
)
_torchscript.register_classes(Labels, LabelsEntry, TensorBlock, TensorMap)
_graph.install()
