"""A module with data in every kind of attribute."""

from typing import NamedTuple

import torch
from support import block_of, gradient_of, labels, map_of

import blockmap
from blockmap import Labels, TensorBlock, TensorMap


class Pair(NamedTuple):
    name: str
    block: TensorBlock


class Inner(blockmap.nn.Module):
    nested: dict[str, list[TensorBlock]]
    pair: Pair
    optional: TensorMap | None
    absent: Labels | None

    def __init__(self, value):
        super().__init__()
        block = block_of(torch.full((2, 3), float(value)))
        block.add_gradient("g", gradient_of(block))
        self.weight = torch.nn.Parameter(torch.full((1,), float(value)))
        self.register_buffer("count", torch.tensor(value))
        self.labels = labels("a", [value])
        self.entry = self.labels[0]
        self.integers = block_of(torch.full((1, 1), value))
        self.maps = [map_of(block)]
        self.nested = {"empty": [], "full": [block]}
        self.pair = Pair("name", block)
        self.optional, self.absent = map_of(block), None

    def forward(self):
        parts = [self.maps[0].block().gradient("g"), self.nested["full"][0], self.pair.block]
        optional = self.optional
        assert optional is not None
        parts += [optional.block(), self.integers]
        return [self.weight, self.count, self.labels.values] + [part.values for part in parts]


class Outer(torch.nn.Module):
    def __init__(self, value=1):
        super().__init__()
        self.inner = Inner(value)

    def forward(self):
        return self.inner()


def assert_is_moved(module, device="cpu", dtype=torch.float64):
    arrays = module()
    assert {array.device.type for array in arrays} == {device}
    expected = [dtype, torch.int64, torch.int32, *[dtype] * 4, torch.int64]
    assert [array.dtype for array in arrays] == expected
    assert module.inner.entry.device.type == device
    assert module.inner.nested["empty"] == []
