"""Functions of maps that must trace whole, and inputs that differ only in their samples."""

import random

import torch
from support import Map, Rows, arrays_of, build, labels, random_block

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

KEYS = [(0, 1), (0, 6), (1, 6)]
SPECIES = labels("a", [8, 6, 1])
ABSENT = labels("a", [8])
SYSTEMS = labels("system", [0, 2, 3])
FIRST = labels("n", [0, 2])
ONLY_L0 = labels("l", [0])


def sample_spec(seed, counts=(5, 5, 5), keys=KEYS, gradients=None):
    """Every size is at least two, since torch compiles again for zero and one."""
    rng, blocks = random.Random(seed), []
    gradients = {"positions": {}} if gradients is None else gradients
    for key, count in zip(keys, counts, strict=True):
        atoms = rng.sample(range(2, 100), count)
        systems = [0, 2] + [rng.randrange(4) for _ in range(count - 2)]
        samples = Rows(["system", "atom"], list(zip(systems, atoms, strict=True)))
        components = [Rows(["m"], [(m,) for m in range(2 + key[0])])]
        properties = Rows(["n"], [(2,), (0,), (1,)])
        block = None
        while block is None or any(len(one.samples.entries) < 2 for one in arrays_of(block)):
            block = random_block(rng, samples, components, properties, gradients)
        blocks.append(block)
    spec = Map(Rows(["l", "a"], list(keys)), blocks)
    for block in arrays_of(spec):
        block.values = block.values.clone(memory_format=torch.contiguous_format)
    return spec


def sample(seed, *arguments, requires_grad=False, **options):
    spec = sample_spec(seed, *arguments, **options)
    for block in arrays_of(spec):
        block.values.requires_grad_(requires_grad)
    return build(blockmap, spec)


def rebuilt(x: TensorMap) -> TensorMap:
    """Uses only what TorchScript has too."""
    blocks: list[TensorBlock] = []
    for key, block in x.items():
        values = (block.values * (key["l"] + 2)).sum(dim=-1, keepdim=True)
        new = TensorBlock(values, block.samples, block.components, Labels.single())
        for name, gradient in block.gradients():
            rows = gradient.values[..., :1] * block.shape[0]
            new.add_gradient(
                name, TensorBlock(rows, gradient.samples, gradient.components, new.properties)
            )
        blocks.append(new)
    result = TensorMap(x.keys, blocks)
    result.set_info("unit", "eV")
    return blockmap.sum_over_samples(result.keys_to_samples("a"), ["atom", "a"])


def accessors(x):
    block, key = x.block(l=0, a=6), x.keys[2]
    assert (len(x), x.sample_names, x.component_names) == (3, ["system", "atom"], ["m"])
    assert (x.dtype, block.device) == (torch.float64, torch.device("cpu"))
    assert isinstance(block, TensorBlock)
    assert block.is_view
    assert block.has_gradient("positions")
    assert block.samples == x[1].samples
    assert [tuple(entry) for entry in x.keys] == KEYS
    assert x.keys.position([1, 6]) == 2
    return [
        [one.values for one in x],
        x[key],
        x.blocks({"a": 6}),
        x.blocks(ONLY_L0),
        x.block_by_id(-1).gradient("positions").samples.values,
        block.samples["atom"] + block.samples.column("system"),
        x.keys.values * key.values,
        block.values.new_ones(block.shape),
        block.properties,
    ]


def constructed(x):
    block = x[0]
    samples = Labels(["system", "twice"], block.samples.values * torch.tensor([1, 2]))
    values = block.values.flatten(1)
    block = TensorBlock(values, samples, [], Labels.range("p", values.shape[1]))
    keyed = TensorMap(Labels.range("k", 2), [block, block])
    traced = TensorMap(Labels("k", torch.tensor([[4], [7]])), [block, block])
    edited = samples.rename("twice", "t").append("u", samples["twice"]).permute([2, 1, 0])
    return (
        keyed.keys_to_properties("k"),
        blockmap.sum_over_samples(traced + traced, "twice"),
        edited,
    )


TRACEABLE = {
    "rebuilt": rebuilt,
    "accessors": accessors,
    "constructed": constructed,
    "to": lambda x: (x.to(torch.float32), x[0].to("cpu", dtype=torch.complex128), x.copy()),
    "keys_to_properties": lambda x: (
        x.keys_to_properties("a", fill_value=-1.5),
        x.keys_to_properties(["a"], sort_samples=False),
    ),
    "requested keys": lambda x: (x.keys_to_properties(SPECIES), x.keys_to_properties(ABSENT)),
    "keys_to_samples": lambda x: (x.keys_to_samples("a"), x.keys_to_samples("a", 0, False)),
    "components_to_properties": lambda x: x.components_to_properties("m").keys_to_properties("l"),
    "sum": lambda x: (
        blockmap.sum_over_samples(x, "atom"),
        blockmap.sum_over_samples_block(x[0], ["atom", "system"]),
        blockmap.sum_over_properties(x, "n"),
    ),
    "mean": lambda x: (
        blockmap.mean_over_samples(x, "atom"),
        blockmap.mean_over_properties(x, "n"),
    ),
    "slice": lambda x: (
        blockmap.slice(x, "samples", SYSTEMS),
        blockmap.slice(x, "properties", FIRST),
        blockmap.slice_block(x[0], "samples", [-1, 0]),
        blockmap.split_block(x[1], "samples", [SYSTEMS, x[1].samples["atom"] % 2 == 0]),
    ),
    "join": lambda x: (
        blockmap.join([x, x * 2], "samples", add_dimension="copy"),
        blockmap.join([x, x], "properties", add_dimension="copy"),
        blockmap.join([x, blockmap.filter_blocks(x, ONLY_L0)], "samples", "union", "copy"),
    ),
    "numbers": lambda x: (
        2 - x * 3.5 + 1,
        1 / (x / x[0].values.shape[0] - 7),
        -(abs(x) ** 1.5),
        2**x,
    ),
    "maps": lambda x: (
        (x + x * x) / (x - 9),
        blockmap.subtract(blockmap.drop_blocks(x, ONLY_L0), x, different_keys="union"),
    ),
    "planned operands": lambda x: (
        blockmap.sum_over_samples(x, "atom") / blockmap.mean_over_samples(x * x + 1, "atom")
    ),
}


def tensors_in(result):
    return [leaf for leaf in torch.utils._pytree.tree_leaves(result) if leaf.requires_grad]


def gradients_of(result, inputs):
    """The gradient of a fixed, non-linear function of all the results."""
    loss = sum((tensor.abs() ** 2).sum() for tensor in tensors_in(result))
    return torch.autograd.grad(loss, tensors_in(inputs), materialize_grads=True)
