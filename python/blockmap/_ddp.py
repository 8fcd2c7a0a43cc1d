"""Importing this module lets `DistributedDataParallel` see the arrays in the outputs of a model.

It looks for them only with `find_unused_parameters` or `static_graph`, through two private
functions that have no registry. Where it finds none, the first option fails and the second leaves
the gradients of each process as they are, without an error. Other outputs are treated as before.
"""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.parallel.distributed
from torch.utils._pytree import register_pytree_node, tree_map

from ._arrays import ArrayHolder
from ._object import Object, wrap

_ddp: Any = torch.nn.parallel.distributed
_torch_find, _torch_flatten = _ddp._find_tensors, _ddp._tree_flatten_with_rref


class _Arrays:
    """An output as a pytree of only its arrays, which is rebuilt as that output.

    The classes' own pytrees would have their labels read back and checked in every step, and the
    raw objects that a scripted model returns have none.
    """

    def __init__(self, output: Any) -> None:
        self.output = wrap(output)

    def flatten(self) -> tuple[list[torch.Tensor], Any]:
        output = self.output
        return (output._rows.arrays(output) if isinstance(output, ArrayHolder) else []), output

    @staticmethod
    def unflatten(arrays: Iterable[torch.Tensor], output: Any) -> Any:
        arrays = list(arrays)
        return output._rows.with_arrays(output, arrays) if arrays else output


def _is_ours(item: Any) -> bool:
    return isinstance(item, Object)


def _find_tensors(output: Any) -> Iterable[torch.Tensor]:
    # Torch's function knows lists, tuples, dicts and dataclasses, and calls this for their items.
    return _Arrays(output).flatten()[0] if _is_ours(output) else _torch_find(output)


def _flatten(output: Any) -> Any:
    def opened(item: Any) -> Any:
        return _Arrays(item) if _is_ours(item) else item

    return _torch_flatten(tree_map(opened, output, is_leaf=_is_ours))


register_pytree_node(_Arrays, _Arrays.flatten, _Arrays.unflatten)
_ddp._find_tensors, _ddp._tree_flatten_with_rref = _find_tensors, _flatten
