"""What is timed. A case takes a library, and returns the call to time; its set-up is not timed."""

import functools
import pickle
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from inputs import Descriptor, Rows

Case = Callable[[ModuleType], Callable[[], Any]]
Cases = Iterator[tuple[str, Case]]

SCRATCH = tempfile.TemporaryDirectory()

LABELS = [
    Rows(20, 2),
    Rows(3_000, 1, shuffled=True),
    Rows(200_000, 5),
    Rows(200_000, 3, spacing=1000, shuffled=True),
    Rows(100_000, 8, spacing=10**8, shuffled=True),
]
MAPS = [
    Descriptor(1, 2, 12, 4),
    Descriptor(500, 4, 6, 8),
    Descriptor(6, 4, 300, 32, gradients=True, dtype=torch.float64),
    Descriptor(1, 3, 200_000, 1),
    Descriptor(2, 2, 400, 2000),
    Descriptor(3, 3, 4_000, 24, strided=True),
]


def on(call: Callable[..., Any], *inputs: Rows | Descriptor) -> Case:
    """The case that calls `call(lib, *objects)`."""
    return lambda lib: functools.partial(call, lib, *(one.build(lib) for one in inputs))


def labels(rows: Rows) -> Cases:
    """Making labels, and operations between them."""
    other = replace(rows, seed=1)
    yield "new", lambda lib: functools.partial(lib.Labels, rows.names(), rows.tensor())
    yield "union", on(lambda _, a, b: a.union_and_mapping(b), rows, other)
    yield "intersection", on(lambda _, a, b: a.intersection_and_mapping(b), rows, other)
    yield "difference", on(lambda _, a, b: a.difference(b), rows, other)
    yield "select", on(lambda _, a, b: a.select(b), rows, replace(rows, count=5, width=1))
    yield "position", on(lambda _, a: a.position([0] * rows.width), rows)
    yield "append", on(lambda _, a: a.append("new", a.column("d0")), rows)


def reshapes(spec: Descriptor) -> Cases:
    """Moving data between the axes of a map."""
    yield "keys_to_properties", on(lambda _, t: t.keys_to_properties("type"), spec)
    yield "keys_to_samples", on(lambda _, t: t.keys_to_samples("type"), spec)
    yield "components_to_properties", on(lambda _, t: t.components_to_properties("m"), spec)
    yield "copy", on(lambda _, t: t.copy(), spec)

    def backward(lib: ModuleType) -> Callable[[], Any]:
        tensor = spec.build(lib, requires_grad=True)
        inputs = [block.values for block in tensor.blocks()]

        def call() -> Any:
            outputs = [block.values for block in tensor.keys_to_properties("type").blocks()]
            return torch.autograd.grad(outputs, inputs, outputs)

        return call

    yield "forward and backward", backward


def operations(spec: Descriptor) -> Cases:
    """The functions of maps."""
    other, systems = replace(spec, first_system=10**6), Rows(20, 1)

    def sliced(lib: ModuleType, tensor: Any) -> Any:
        return lib.slice(tensor, "samples", lib.Labels("system", systems.tensor()))

    yield "join", on(lambda m, a, b: m.join([a, b], "samples"), spec, other)
    yield "slice", on(sliced, spec)
    yield "sum_over_samples", on(lambda m, t: m.sum_over_samples(t, "atom"), spec)
    yield "multiply", on(lambda m, a, b: m.multiply(a, b), spec, spec)


def files(spec: Descriptor) -> Cases:
    """Saving and loading."""

    def path(lib: ModuleType) -> str:
        return str(Path(SCRATCH.name, lib.__name__))

    def save(lib: ModuleType) -> Callable[[], Any]:
        Path(path(lib)).unlink(missing_ok=True)
        return functools.partial(lib.save, path(lib), spec.build(lib))

    def load(lib: ModuleType) -> Callable[[], Any]:
        save(lib)()
        return functools.partial(lib.load, path(lib))

    yield "save", save
    yield "load", load
    yield "pickle round trip", on(lambda _, t: pickle.loads(pickle.dumps(t)), spec)


def all_cases() -> Cases:
    """Every case, as `group/name/input`."""
    for group, inputs in [(labels, LABELS), (reshapes, MAPS), (operations, MAPS), (files, MAPS)]:
        for one in inputs:
            yield from ((f"{group.__name__}/{name}/{one}", case) for name, case in group(one))
