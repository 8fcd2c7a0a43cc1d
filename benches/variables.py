"""The variables that a case can name: the type of each in TorchScript, and how to make it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from inputs import Descriptor, Maker, Rows, arrays, entries, grid

Variables = dict[str, tuple[str, Callable[[Any, Maker], Any]]]


def column(rows: Rows, make: Maker) -> Any:
    """A value for each entry."""
    return make.array(torch.arange(len(entries(rows)), dtype=torch.int32))


def few(rows: Rows, make: Maker) -> Any:
    """Some values of the last dimension."""
    return make.labels(rows.names[-1:], entries(rows)[:5, -1:].unique(dim=0))


def classes(rows: Rows, make: Maker) -> Any:
    """Labels whose last dimension has four values."""
    return make.labels(["row", "class"], grid(rows.count // 4, 4))


OF_LABELS: Variables = {
    "a": ("Labels", Rows.build),
    "same": ("Labels", lambda rows, make: make.labels(rows.names, entries(rows).clone())),
    "b": ("Labels", lambda rows, make: replace(rows, seed=1).build(make)),
    "few": ("Labels", few),
    "wider": ("Labels", lambda rows, make: rows.build(make).append("new", column(rows, make))),
    "classes": ("Labels", classes),
    "four": ("Labels", lambda _, make: make.range("class", 4)),
    "e": ("LabelsEntry", lambda rows, make: rows.build(make).entry(1)),
    "names": ("list[str]", lambda rows, _: rows.names),
    "count": ("int", lambda rows, _: rows.count),
    "entry": ("list[int]", lambda rows, _: [0] * rows.width),
    "order": ("list[int]", lambda rows, _: list(range(rows.width))[::-1]),
    "rows": ("Tensor", lambda rows, make: make.array(entries(rows))),
    "longs": ("Tensor", lambda rows, make: make.array(entries(rows).long())),
    "column": ("Tensor", column),
    "buffer": ("Tensor", lambda rows, make: rows.build(make).save_buffer()),
    "file": ("str", lambda rows, make: make.path(rows.build(make))),
    "path": ("str", lambda _, make: make.path()),
}


def first(spec: Descriptor, make: Maker) -> Any:
    """The first block, outside any map."""
    return spec.blocks(make, 1)[0]


def systems(spec: Descriptor, make: Maker, start: int) -> Any:
    """Every other system."""
    return make.labels(["system"], torch.arange(start, spec.rows // 14 + 2, 2)[:, None])


def square(spec: Descriptor, make: Maker) -> Any:
    """Matrices that are far from singular."""
    size = min(spec.properties, 200)
    matrix = torch.eye(size, dtype=spec.dtype) + 1 / size
    blocks = [make.lib.block_from_array(make.array(matrix)) for _ in arrays(spec)]
    return make.lib.TensorMap(spec.keys(make), blocks)


def gradient(spec: Descriptor, make: Maker) -> Any:
    """What can be added to the first block."""
    block, samples = first(spec, make), make.range("sample", spec.rows)
    return make.lib.TensorBlock(block.values, samples, block.components, block.properties)


def with_info(spec: Descriptor, make: Maker) -> Any:
    """The map, with one pair."""
    tensor = spec.build(make)
    tensor.set_info("unit", "eV")
    return tensor


def with_gradient(spec: Descriptor, make: Maker) -> Any:
    """The first block, with a gradient."""
    return first(replace(spec, gradients=True), make)


OF_MAPS: Variables = {
    "x": ("TensorMap", Descriptor.build),
    "y": ("TensorMap", lambda spec, make: replace(spec, seed=1).build(make)),
    "same": ("TensorMap", lambda spec, make: spec.build(make).copy()),
    "later": ("TensorMap", lambda spec, make: replace(spec, first_system=10**6).build(make)),
    "flat": ("TensorMap", lambda spec, make: spec.flat(gradients=False).build(make)),
    "weights": ("TensorMap", lambda spec, make: spec.flat(rows=5, gradients=False).build(make)),
    "square": ("TensorMap", square),
    "noted": ("TensorMap", with_info),
    "block": ("TensorBlock", first),
    "same_block": ("TensorBlock", lambda spec, make: first(spec, make).copy()),
    "later_block": ("TensorBlock", lambda s, make: first(replace(s, first_system=10**6), make)),
    "flat_block": ("TensorBlock", lambda spec, make: first(spec.flat(gradients=False), make)),
    "parent": ("TensorBlock", with_gradient),
    "gradient": ("TensorBlock", gradient),
    "blocks": ("list[TensorBlock]", Descriptor.blocks),
    "keys": ("Labels", Descriptor.keys),
    "key": ("LabelsEntry", lambda spec, make: spec.keys(make).entry(1)),
    "one_type": ("Labels", lambda _, make: make.labels(["type"], [[0]])),
    "even": ("Labels", lambda spec, make: systems(spec, make, 0)),
    "odd": ("Labels", lambda spec, make: systems(spec, make, 1)),
    "radial": ("Labels", lambda _, make: make.labels(["n"], [[0], [2]])),
    "samples": ("Labels", lambda spec, make: first(spec, make).samples),
    "components": ("list[Labels]", lambda spec, make: first(spec, make).components),
    "properties": ("Labels", lambda spec, make: first(spec, make).properties),
    "values": ("Tensor", lambda spec, make: make.array(arrays(spec)[0][1])),
    "buffer": ("Tensor", lambda spec, make: spec.build(make).save_buffer()),
    "block_buffer": ("Tensor", lambda spec, make: first(spec, make).save_buffer()),
    "file": ("str", lambda spec, make: make.path(spec.build(make))),
    "block_file": ("str", lambda spec, make: make.path(first(spec, make))),
    "path": ("str", lambda _, make: make.path()),
}
