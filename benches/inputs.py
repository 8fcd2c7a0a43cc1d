"""Seeded inputs for the benchmarks. Each call makes fresh objects, so that no cache survives."""

import functools
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

SCRATCH = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class Maker:
    """Makes the objects of one library, over tensors or over NumPy arrays."""

    lib: ModuleType
    numpy: bool = False
    requires_grad: bool = False

    def array(self, tensor: torch.Tensor) -> Any:
        """A new handle on the memory of `tensor`."""
        if self.numpy:
            return tensor.numpy()
        return tensor.detach().requires_grad_(self.requires_grad and tensor.is_floating_point())

    def labels(self, names: list[str], entries: Any) -> Any:
        """Labels of a tensor, or of a list of rows."""
        return self.lib.Labels(names, self.array(torch.as_tensor(entries, dtype=torch.int32)))

    def range(self, name: str, end: int) -> Any:
        """A range that is not shared with earlier ones."""
        return self.labels([name], torch.arange(end)[:, None])

    def path(self, data: Any = None) -> str:
        """A file of `data`, or the path of one that does not exist."""
        path = Path(SCRATCH.name, f"{self.lib.__name__}.mts")
        path.unlink(missing_ok=True)
        if data is not None:
            data.save(str(path))
        return str(path)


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

    @property
    def size(self) -> int:
        """About how many bytes the object has."""
        return 4 * self.count * self.width

    @property
    def names(self) -> list[str]:
        """The names of the dimensions."""
        return [f"d{i}" for i in range(self.width)]

    def build(self, make: Maker) -> Any:
        """The labels."""
        return make.labels(self.names, entries(self))


@functools.lru_cache(4)
def entries(rows: Rows) -> torch.Tensor:
    """About half of a grid that is centred on zero."""
    generator = torch.Generator().manual_seed(rows.seed)
    base = int((2 * rows.count) ** (1 / rows.width)) + 2
    keys = torch.randint(1, 4, (rows.count,), generator=generator).cumsum(0)
    keys = keys[keys < base**rows.width]
    if rows.shuffled:
        keys = keys[torch.randperm(len(keys), generator=generator)]
    digits = keys[:, None] // base ** torch.arange(rows.width - 1, -1, -1) % base
    return ((digits - base // 2) * rows.spacing).int()


@dataclass(frozen=True)
class Descriptor:
    """A map with the keys `group` and `type`, whose blocks hold most of `rows` samples."""

    groups: int
    types: int
    rows: int
    properties: int
    gradients: bool = False
    strided: bool = False
    shuffled: bool = False
    dtype: torch.dtype = torch.float32
    components: tuple[int, ...] = (3,)
    first_system: int = 0
    seed: int = 0
    """Changes the values, and not the labels."""

    def __str__(self) -> str:
        traits = [name for name in ["gradients", "strided", "shuffled"] if getattr(self, name)]
        shape = "x".join(map(str, [self.rows, *self.components, self.properties]))
        return " ".join([f"{self.groups * self.types} of {shape}", str(self.dtype)[6:], *traits])

    @property
    def size(self) -> int:
        """About how many bytes the object has, counting 2,000 for the handles of a block."""
        elements = self.rows * sum(self.components) * self.properties * (1 + 6 * self.gradients)
        return self.groups * self.types * (elements * self.dtype.itemsize + 2000)

    def keys(self, make: Maker) -> Any:
        """The keys."""
        return make.labels(["group", "type"], grid(self.groups, self.types))

    def blocks(self, make: Maker, count: int | None = None) -> list[Any]:
        """The first `count` blocks."""
        components = [make.range("m", length) for length in self.components]
        columns = torch.arange(self.properties)
        properties = make.labels(["l", "n"], torch.stack([columns // 4, columns % 4], 1))
        xyz, blocks = make.range("xyz", 3), []
        for samples, values, gradient in arrays(self)[:count]:
            samples = make.labels(["system", "atom"], samples)
            block = make.lib.TensorBlock(make.array(values), samples, components, properties)
            if self.gradients:
                moved = make.labels(["sample", "atom"], grid(len(values), 2))
                axes = moved, [xyz, *components], properties
                block.add_gradient("positions", make.lib.TensorBlock(make.array(gradient), *axes))
            blocks.append(block)
        return blocks

    def build(self, make: Maker) -> Any:
        """The map."""
        return make.lib.TensorMap(self.keys(make), self.blocks(make))

    def flat(self, **changes: Any) -> "Descriptor":
        """With no components."""
        return replace(self, components=(), **changes)


def grid(*lengths: int) -> torch.Tensor:
    """Every index of an array of this shape."""
    return torch.cartesian_prod(*map(torch.arange, lengths))


@functools.lru_cache(6)
def arrays(spec: Descriptor) -> list[tuple[torch.Tensor, ...]]:
    """The samples, the values and the gradient of each block."""
    for_labels, for_values = (torch.Generator().manual_seed(seed) for seed in (0, spec.seed))

    def values(*shape: int) -> torch.Tensor:
        step = 1 + spec.strided
        shape = (*shape, *spec.components, spec.properties * step)
        return torch.rand(shape, generator=for_values, dtype=spec.dtype).add_(1)[..., ::step]

    def block() -> tuple[torch.Tensor, ...]:
        rows = torch.randperm(spec.rows * 10 // 9, generator=for_labels)[: spec.rows, None]
        rows = rows if spec.shuffled else rows.sort(0).values
        samples = torch.cat([spec.first_system + rows // 16, rows % 16], 1).int()
        return samples, values(spec.rows), values(2 * spec.rows * spec.gradients, 3)

    return [block() for _ in range(spec.groups * spec.types)]


LABELS = [
    Rows(20, 2),
    Rows(200_000, 3, spacing=1000, shuffled=True),
    Rows(0, 1),
    Rows(3_000, 1, shuffled=True),
    Rows(300_000, 5),
    Rows(100_000, 8, spacing=10**8, shuffled=True),
    Rows(10_000_000, 2),
]
MAPS = [
    Descriptor(3, 4, 12, 8),
    Descriptor(6, 4, 100, 32, gradients=True, dtype=torch.float64),
    Descriptor(1, 1, 0, 1, components=(1,)),
    Descriptor(2500, 4, 3, 4),
    Descriptor(1, 3, 100_000, 1, shuffled=True),
    Descriptor(2, 2, 400, 2000),
    Descriptor(3, 3, 2_000, 24, strided=True),
]
"""In both lists, the first two go through every interface, and the others through eager Python."""
