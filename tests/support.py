"""Seeded inputs that belong to no library, and comparing results across libraries."""

import importlib
import io
import itertools
import os
import random
import subprocess
import sys
import textwrap
import zipfile
from dataclasses import dataclass, field

import torch

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

TORCH = tuple(int(part) for part in torch.__version__.split(".")[:2])

# From torch 2.16 on, TorchScript is reachable only under these private names.
script = torch.jit._script.script
jit_save = torch.jit._serialization.save
jit_load = torch.jit._serialization.load

DTYPES = sorted(
    {
        value
        for value in vars(torch).values()
        if isinstance(value, torch.dtype) and not str(value).startswith("torch.q")
    },
    key=str,
)


def import_peer():
    return importlib.import_module("metatensor.torch")


@dataclass
class Rows:
    names: list
    entries: list


@dataclass
class Block:
    values: torch.Tensor
    samples: Rows
    components: list
    properties: Rows
    gradients: dict = field(default_factory=dict)


@dataclass
class Map:
    keys: Rows
    blocks: list


def build(lib, spec):
    """Fresh objects of `lib` for a specification. They share its arrays."""
    if isinstance(spec, Map):
        return lib.TensorMap(build(lib, spec.keys), [build(lib, block) for block in spec.blocks])
    if isinstance(spec, Block):
        components = [build(lib, component) for component in spec.components]
        samples, properties = build(lib, spec.samples), build(lib, spec.properties)
        block = lib.TensorBlock(spec.values, samples, components, properties)
        for name, gradient in spec.gradients.items():
            block.add_gradient(name, build(lib, gradient))
        return block
    values = torch.tensor(spec.entries, dtype=torch.int32)
    return lib.Labels(spec.names, values.reshape(len(spec.entries), len(spec.names)))


def spec_of(value):
    """The specification of an object of either library."""
    if isinstance(value, list | tuple):
        return [spec_of(item) for item in value]
    if isinstance(value, Rows | Block | Map | torch.Tensor | str | int | float | None):
        return value
    if hasattr(value, "keys_to_samples"):
        return Map(spec_of(value.keys), spec_of(value.blocks()))
    if hasattr(value, "add_gradient"):
        gradients = {name: spec_of(gradient) for name, gradient in value.gradients()}
        labels = spec_of([value.samples, value.components, value.properties])
        return Block(value.values, *labels, gradients)
    return Rows(list(value.names), [tuple(row) for row in value.values.tolist()])


def assert_same(actual, expected, **tolerances):
    """Compares objects or specifications; exactly, unless tolerances are given."""
    actual, expected = spec_of(actual), spec_of(expected)
    if isinstance(expected, torch.Tensor):
        tolerances = tolerances or {"rtol": 0, "atol": 0}
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)
    elif isinstance(expected, list):
        for left, right in zip(actual, expected, strict=True):
            assert_same(left, right, **tolerances)
    elif isinstance(expected, Map):
        assert actual.keys == expected.keys
        assert_same(actual.blocks, expected.blocks, **tolerances)
    elif isinstance(expected, Block):
        assert actual.samples == expected.samples
        assert actual.components == expected.components
        assert actual.properties == expected.properties
        assert_same(actual.values, expected.values, **tolerances)
        assert sorted(actual.gradients) == sorted(expected.gradients)
        for name, gradient in expected.gradients.items():
            assert_same(actual.gradients[name], gradient, **tolerances)
    else:
        assert actual == expected


def assert_second_derivatives(function, arrays):
    """`gradgradcheck`, whose fast mode fails on torch 2.11 if the gradient of an array is empty."""

    def gradient(weights, *inputs):
        parts = torch.autograd.grad(
            function(*inputs), inputs, weights, create_graph=True, allow_unused=True
        )
        return torch.cat([part.flatten() for part in parts if part is not None])

    weights = torch.randn_like(function(*arrays)).requires_grad_()
    assert torch.autograd.gradcheck(gradient, (weights, *arrays), fast_mode=True)


POOLS = [range(4), range(-3, 3), [-900, 0, 7, 5000], [-(2**31), -1, 0, 12, 2**31 - 1]]


def random_rows(rng, names, count, pool=None):
    """Up to `count` distinct entries, sorted or not."""
    pool = pool or rng.choice(POOLS)
    entries = list(dict.fromkeys(tuple(rng.choice(pool) for _ in names) for _ in range(count)))
    return Rows(list(names), sorted(entries) if rng.random() < 0.5 else entries)


def random_values(rng, shape, dtype=torch.float64):
    """Values that are contiguous, a strided slice, or have their axes reversed in memory."""
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    layout = rng.choice(["contiguous", "contiguous", "sliced", "reversed"])
    if layout == "sliced":
        wide = torch.randn([2 * size + 1 for size in shape], generator=generator, dtype=dtype)
        return wide[tuple(slice(1, None, 2) for _ in shape)]
    if layout == "reversed":
        values = torch.randn(shape[::-1], generator=generator, dtype=dtype)
        return values.permute(*reversed(range(len(shape))))
    return torch.randn(shape, generator=generator, dtype=dtype)


def random_block(rng, samples, components, properties, gradients, dtype=torch.float64):
    """`gradients` maps each parameter to the gradients that it has in turn."""
    shape = [len(rows.entries) for rows in [samples, *components, properties]]
    block = Block(random_values(rng, shape, dtype), samples, components, properties)
    for name, nested in gradients.items():
        rows = list(itertools.product(range(shape[0]), range(3)))
        rows = rng.sample(rows, rng.randint(0, len(rows)))
        rows = Rows(["sample", "moved"], sorted(rows) if rng.random() < 0.5 else rows)
        own = [] if name == "scale" else [Rows([f"{name}_xyz"], [(0,), (1,)])]
        block.gradients[name] = random_block(rng, rows, own + components, properties, nested, dtype)
    return block


def random_map(seed, nested=False, same_properties=False, dtype=torch.float64, gradients=None):
    """A map whose components depend on the key `l` only, so that `a` and `b` can be moved."""
    rng = random.Random(seed)
    keys = random_rows(rng, ["a", "l", "b"], rng.randint(1, 9), rng.choice([range(3), [-7, 0, 99]]))
    if gradients is None:
        gradients = rng.choice([{}, {"positions": {}}, {"strain": {}, "scale": {}}])
        gradients = {"positions": {"cell": {}}, "scale": {}} if nested else gradients
    names, pool = rng.choice([[], ["m"], ["m", "k"]]), rng.choice(POOLS)
    components = {
        key[1]: [random_rows(rng, [name], rng.randint(1, 3)) for name in names]
        for key in keys.entries
    }
    shared = random_rows(rng, ["n", "z"], rng.randint(1, 4), pool)
    blocks = []
    for key in keys.entries:
        samples = random_rows(rng, ["system", "atom"], rng.choice([0, 1, 4, 9]), pool)
        properties = shared
        if not same_properties and seed % 2:
            properties = random_rows(rng, ["n", "z"], rng.choice([0, 1, 3, 5]), pool)
        blocks.append(random_block(rng, samples, components[key[1]], properties, gradients, dtype))
    return Map(keys, blocks)


def arrays_of(spec):
    """Every block and gradient of a specification."""
    children = spec.blocks if isinstance(spec, Map) else spec.gradients.values()
    return ([] if isinstance(spec, Map) else [spec]) + [b for c in children for b in arrays_of(c)]


def labels(names, entries, **options):
    values = torch.tensor(entries, dtype=torch.int64)
    width = 1 if isinstance(names, str) else len(names)
    return Labels(names, values.reshape(len(entries), width), **options)


def block_of(values, samples=None):
    """A block of `values`, whose axes are called s, c0, c1, ... and p."""
    names = ["s", *(f"c{i}" for i in range(values.ndim - 2)), "p"]
    axes = [
        Labels.range(n, size).to(values.device) for n, size in zip(names, values.shape, strict=True)
    ]
    first = axes[0] if samples is None else labels("s", samples).to(values.device)
    return TensorBlock(values, first, axes[1:-1], axes[-1])


def gradient_of(block, samples=(0,)):
    """A gradient with no component of its own, full of ones."""
    values = block.values.new_ones([len(samples), *block.shape[1:]])
    rows = labels("sample", list(samples)).to(block.device)
    return TensorBlock(values, rows, block.components, block.properties)


def map_of(*blocks):
    """A map whose one key is called k."""
    keys = Labels.range("k", len(blocks))
    return TensorMap(keys.to(blocks[0].device) if blocks else keys, list(blocks))


def to_bytes(data):
    return blockmap.save_buffer(data).numpy().tobytes()


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def archive_of(named, **options):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", **options) as archive:
        for name, content in named.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def run_python(source, *arguments, **options):
    """Runs code that could end its process, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    folders = filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)} | options.pop("env", {})
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=environment, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
