"""How objects cross to another process. Importing this module tells `multiprocessing`.

The state of an object has one buffer, however many arrays it holds. A large one goes through
shared memory.
"""

import copyreg
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import get_worker_info

from ._block import TensorBlock
from ._containers import is_ours
from ._labels import Labels, LabelsEntry
from ._library import native
from ._map import TensorMap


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
    if isinstance(buffer, bytes):
        return reduced
    # A new process gets a whole dataset at once, whose items can outnumber the descriptors.
    if get_spawning_popen() is not None:
        return reduced[0], (name, (version, native.tensor_as_bytes(buffer), *rest))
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
