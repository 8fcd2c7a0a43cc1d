"""Seeded inputs for the benchmarks. Each call makes fresh objects, so that no cache survives."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch


@dataclass(frozen=True)
class Rows:
    """Labels of up to `count` entries, whose values lie `spacing` apart."""

    count: int
    width: int
    spacing: int = 1
    shuffled: bool = False
    seed: int = 0

    def __str__(self) -> str:
        traits = " far" * (self.spacing > 1) + " shuffled" * self.shuffled
        return f"{self.count}x{self.width}{traits}"

    def tensor(self) -> torch.Tensor:
        """The entries: about half of a grid that is centred on zero."""
        generator = torch.Generator().manual_seed(self.seed)
        base = int((2 * self.count) ** (1 / self.width)) + 1
        keys = torch.randint(1, 4, (self.count,), generator=generator).cumsum(0)
        keys = keys[keys < base**self.width]
        if self.shuffled:
            keys = keys[torch.randperm(len(keys), generator=generator)]
        digits = keys[:, None] // base ** torch.arange(self.width - 1, -1, -1) % base
        return ((digits - base // 2) * self.spacing).int()

    def names(self) -> list[str]:
        """The names of the dimensions."""
        return [f"d{i}" for i in range(self.width)]

    def build(self, lib: ModuleType) -> Any:
        """The labels."""
        return lib.Labels(self.names(), self.tensor())


@dataclass(frozen=True)
class Descriptor:
    """A map with the keys `group` and `type`, whose blocks hold most of `rows` samples."""

    groups: int
    types: int
    rows: int
    properties: int
    gradients: bool = False
    strided: bool = False
    dtype: torch.dtype = torch.float32
    first_system: int = 0

    def __str__(self) -> str:
        traits = " gradients" * self.gradients + " strided" * self.strided
        return f"{self.groups * self.types} blocks of {self.rows}x3x{self.properties}{traits}"

    def build(self, lib: ModuleType, requires_grad: bool = False) -> Any:
        """The map."""
        generator = torch.Generator().manual_seed(0)

        def values(*shape: int) -> torch.Tensor:
            step = 1 + self.strided
            array = torch.rand(
                *shape, self.properties * step, generator=generator, dtype=self.dtype
            )
            return array.add_(1)[..., ::step].detach().requires_grad_(requires_grad)

        def block() -> Any:
            rows = torch.nonzero(torch.rand(self.rows, generator=generator) < 0.9).int()
            pairs = torch.cat([self.first_system + rows // 16, rows % 16], 1)
            m, n = lib.Labels.range("m", 3), lib.Labels.range("n", self.properties)
            result = lib.TensorBlock(
                values(len(rows), 3), lib.Labels(["system", "atom"], pairs), [m], n
            )
            if self.gradients:
                moved = torch.cartesian_prod(torch.arange(len(rows)), torch.arange(2)).int()
                axes = lib.Labels(["sample", "atom"], moved), [lib.Labels.range("xyz", 3), m], n
                result.add_gradient("positions", lib.TensorBlock(values(len(moved), 3, 3), *axes))
            return result

        keys = torch.cartesian_prod(torch.arange(self.groups), torch.arange(self.types)).int()
        return lib.TensorMap(lib.Labels(["group", "type"], keys), [block() for _ in keys])
