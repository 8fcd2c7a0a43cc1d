"""How objects cross to another process. Importing this module tells `multiprocessing`.

The state of an object has one buffer, however many arrays it holds. Torch would move each buffer to
shared memory, at the cost of a file descriptor and of a connection to pass that over.
"""

import copyreg
from collections.abc import Callable
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import get_worker_info

from ._block import TensorBlock
from ._containers import is_ours
from ._files import as_bytes, as_tensor
from ._labels import Labels, LabelsEntry
from ._map import TensorMap

WORTH_A_SEGMENT = 1 << 20
"""A smaller buffer is quicker to send with the rest of its pickle."""


def _restore_inline(restore: Callable[..., Any], name: str, state: tuple[Any, ...]) -> Any:
    version, content, *rest = state
    return restore(name, (version, as_tensor(content), *rest))


def _reraise(failure: ExceptionWrapper) -> None:
    failure.reraise()


def _reduce(instance: Any) -> Any:
    if type(instance) is not torch.ScriptObject:
        reduced = instance.__reduce_ex__(2)
    else:  # The drop-in mode has its own way to restore these.
        reduced = copyreg.dispatch_table[torch.ScriptObject](instance)  # type: ignore[attr-defined, unused-ignore]
    if not is_ours(instance):
        return reduced
    name, (version, buffer, *rest) = reduced[1]
    # A new process gets a whole dataset at once, whose items can outnumber the descriptors.
    if len(buffer) < WORTH_A_SEGMENT or get_spawning_popen() is not None:
        return _restore_inline, (reduced[0], name, (version, bytes(as_bytes(buffer)), *rest))
    buffer.share_memory_()  # Here, and not later, so that a lack of room is reported.
    return reduced


def _reduce_or_report(instance: Any) -> Any:
    try:
        return _reduce(instance)
    except Exception:
        worker = get_worker_info()
        if worker is None:
            raise
        # A queue drops what it cannot pickle, and the loader would wait for that batch forever.
        return _reraise, (ExceptionWrapper(where=f"in DataLoader worker process {worker.id}"),)


for _class in [Labels, LabelsEntry, TensorBlock, TensorMap, torch.ScriptObject]:
    ForkingPickler.register(_class, _reduce_or_report)
