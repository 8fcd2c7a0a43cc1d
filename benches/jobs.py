"""Times whole jobs in both libraries, a compiled model beside an eager one, and the imports."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import metatensor.torch as peer
import torch
from content import assert_agree, content
from inputs import Descriptor, Maker
from interfaces import quiet, timed

import blockmap

Job = Callable[[], Any]


def fit(lib: ModuleType) -> Job:
    """Merges a power spectrum with gradients, sums it for each system, and fits it."""
    spectrum = Descriptor(4, 6, 400, 48, gradients=True, dtype=torch.float64, components=())
    tensor = spectrum.build(Maker(lib))

    def job() -> Any:
        merged = tensor.keys_to_properties("type").keys_to_samples("group")
        features = lib.sum_over_samples(merged, ["atom", "group"])
        first = lib.Labels(["type", "l"], torch.tensor([[0, 0]]))
        weights = lib.lstsq(features, lib.slice(features, "properties", first), 1e-10, "gelsd")
        return lib.dot(features, weights)

    return job


class Equivariant(torch.nn.Module):
    """Mixes the channels of each block, and reads the energy from their norms."""

    def __init__(self, lib: ModuleType, blocks: int, width: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.lib, self.energy = lib, lib.Labels.range("energy", 1)
        self.mixers = torch.nn.ModuleList(
            torch.nn.Linear(width, width, False) for _ in range(blocks)
        )
        self.readout = torch.nn.Linear(width, 1)

    def forward(self, tensor: Any) -> torch.Tensor:
        """The energy of each system."""
        lib, blocks = self.lib, []
        for mixer, block in zip(self.mixers, tensor.blocks(), strict=True):
            energies = self.readout(mixer(block.values).square().sum(1).tanh())
            blocks.append(lib.TensorBlock(energies, block.samples, [], self.energy))
        atoms = lib.TensorMap(tensor.keys, blocks).keys_to_samples(["group", "type"])
        return lib.sum_over_samples(atoms, ["atom", "group", "type"]).block().values


def epoch(lib: ModuleType) -> Job:
    """Trains on 128 systems of 12 blocks, which are joined into batches of 16."""
    item = Descriptor(3, 4, 8, 16)
    items = [replace(item, first_system=i, seed=i).build(Maker(lib)) for i in range(128)]
    model = Equivariant(lib, 12, 16)
    optimizer = torch.optim.SGD(model.parameters(), 1e-5)

    def job() -> Any:
        for start in range(0, len(items), 16):
            optimizer.zero_grad()
            model(lib.join(items[start : start + 16], "samples")).square().mean().backward()
            optimizer.step()
        return list(model.parameters())

    return job


def compare(name: str, sides: dict[str, Callable[[], Job]], runs: int = 7) -> None:
    """Prints the median times of two ways to do a job, which must agree."""
    assert_agree(*(content(make()()) for make in sides.values()))
    rounds = [[timed([make()])[0] for make in sides.values()] for _ in range(runs)]
    first, second = (statistics.median(column) * 1e3 for column in zip(*rounds, strict=True))
    print(
        "{}: {} {:.2f} ms, {} {:.2f} ms".format(
            name, *sum(zip(sides, [first, second], strict=True), ())
        ),
        f"{second / first:.1f}x",
        sep=", ",
    )


def compare_compiled() -> None:
    """Times the forward and backward passes of one model, at two sizes, with one graph."""
    model = Equivariant(blockmap, 12, 16)
    forms = {"compiled": torch.compile(model, fullgraph=True, dynamic=True), "eager": model}
    for rows in [100, 10_000]:

        def step(form: Any, rows: int = rows) -> Job:
            tensor = Descriptor(3, 4, rows, 16).build(Maker(blockmap))
            return lambda: torch.autograd.grad(form(tensor).mean(), list(model.parameters()))

        sides = {name: lambda form=form: step(form) for name, form in forms.items()}
        compare(f"a model of 12 blocks of {rows} rows", sides, runs=21)


def importing(name: str) -> float:
    """The milliseconds that a module takes to import, after torch."""
    source = f"import time, torch; t = time.time(); import {name}; print(time.time() - t)"
    command = [sys.executable, "-W", "ignore", "-c", source]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(5)) * 1e3


if __name__ == "__main__":
    quiet()
    for job in [fit, epoch]:
        compare(
            job.__name__, {"ours": lambda job=job: job(blockmap), "peer": lambda job=job: job(peer)}
        )
    compare_compiled()
    print(
        f"import: ours {importing('blockmap'):.0f} ms, peer {importing('metatensor.torch'):.0f} ms"
    )
