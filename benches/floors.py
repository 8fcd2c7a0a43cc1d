"""The time that the memory alone would take, with buffers that exist and have been touched."""

import functools
import timeit
from typing import Any

import torch
from cases import Work
from content import Content


@functools.cache
def buffers() -> torch.Tensor:
    """Room for the largest input, and for the largest result."""
    return torch.zeros(2, 64 << 20)


def transfer(read: int, written: int) -> float:
    """The least time to read and to write these numbers of bytes."""
    source, target = buffers()[0, : read // 4], buffers()[1, : written // 4]
    copied = min(len(source), len(target))
    steps = [
        (copied, functools.partial(target[:copied].copy_, source[:copied])),
        (len(source) - copied, source[copied:].sum),
        (len(target) - copied, functools.partial(target[copied:].fill_, 1)),
    ]
    return sum(min(timeit.repeat(step, number=1, repeat=3)) for length, step in steps if length)


def floor(work: Work, arguments: list[Any], result: Any) -> float:
    """The floor of a call. What its result shares with its arguments is not counted."""
    inputs, outputs = Content().add(arguments), Content().add(result)
    if work == Work.LABELS:
        return transfer(sum(labels.nbytes for labels in inputs.labels), 0)
    known = {array.data_ptr() for array in inputs.arrays + inputs.labels}
    new = [array for array in outputs.arrays + outputs.labels if array.data_ptr() not in known]
    written = sum(array.nbytes for array in new)
    everything = sum(array.nbytes for array in inputs.arrays + inputs.labels)
    return transfer({Work.FILL: 0, Work.MOVE: written, Work.SCAN: everything}[work], written)
