import contextlib
import random

import naive
import pytest
import torch
from support import (
    DTYPES,
    Rows,
    arrays_of,
    assert_same,
    block_of,
    build,
    gradient_of,
    labels,
    map_of,
    random_map,
    spec_of,
)
from torch.utils._python_dispatch import TorchDispatchMode

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

MERGES = ["keys_to_properties", "keys_to_samples"]


class Watching(TorchDispatchMode):
    """Any dispatch mode makes blockmap use its ATen executor."""

    calls = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.calls += 1
        return function(*arguments, **(options or {}))


def options_for(seed):
    rng = random.Random(seed)
    moved = rng.choice([["a"], ["b"], ["b", "a"], []])
    return moved, {"fill_value": rng.choice([0, -1.5, float("nan")]), "sort_samples": seed % 4 < 2}


def lazily_negated(spec):
    """The same values, in tensors that only ATen can read."""
    for block in arrays_of(spec):
        block.values = torch._neg_view(-block.values)
    return spec


@pytest.mark.parametrize("executor", ["direct", "watched", "indirect"])
@pytest.mark.parametrize("method", MERGES)
@pytest.mark.parametrize("seed", range(40))
def test_merges_match_a_naive_version(seed, method, executor):
    spec, (moved, options) = random_map(seed, nested=seed % 3 == 0), options_for(seed)
    expected = getattr(naive, method)(spec, moved, **options)
    tensor = build(blockmap, lazily_negated(spec) if executor == "indirect" else spec)
    with Watching() if executor == "watched" else contextlib.nullcontext() as mode:
        result = getattr(tensor, method)(moved, **options)
    assert mode is None or mode.calls > 0
    assert_same(result, expected)


@pytest.mark.parametrize("method", MERGES)
@pytest.mark.parametrize("seed", range(40))
def test_merges_match_the_peer(seed, method, peer):
    spec, (moved, options) = random_map(seed), options_for(seed)
    assert_same(
        *(getattr(build(lib, spec), method)(tuple(moved), **options) for lib in (blockmap, peer))
    )


def requested_keys(seed):
    spec = random_map(seed, same_properties=True)
    return spec, Rows(["a"], [(12345,), spec.keys.entries[0][:1]])


@pytest.mark.parametrize("seed", range(20))
def test_requested_keys_match_a_naive_version(seed):
    spec, keys = requested_keys(seed)
    expected = naive.keys_to_properties(spec, ["a"], 3, requested=keys.entries)
    tensor = build(blockmap, spec)
    assert_same(tensor.keys_to_properties(build(blockmap, keys), 3), expected)
    with Watching():
        result = tensor.keys_to_properties(build(blockmap, keys), 3)
    assert_same(result, expected)
    assert_same(tensor.keys_to_properties(Labels.empty("a")), tensor.keys_to_properties("a"))


@pytest.mark.parametrize("seed", range(20))
def test_requested_keys_match_the_peer(seed, peer):
    spec, keys = requested_keys(seed)
    assert_same(*(build(m, spec).keys_to_properties(build(m, keys), 3) for m in (blockmap, peer)))


WITH_COMPONENTS = [seed for seed in range(60) if len(random_map(seed).blocks[0].components) == 2]


@pytest.mark.parametrize("names", [["m"], ["k"], ["m", "k"], ["k", "m"]])
@pytest.mark.parametrize("seed", WITH_COMPONENTS)
def test_components_to_properties(seed, names):
    spec = random_map(seed, nested=True)
    result = build(blockmap, spec).components_to_properties(names)
    assert_same(result, naive.components_to_properties(spec, names))


@pytest.mark.parametrize("seed", WITH_COMPONENTS)
def test_components_to_properties_matches_the_peer(seed, peer):
    results = (
        build(m, random_map(seed)).components_to_properties(["m", "k"]) for m in (blockmap, peer)
    )
    assert_same(*results)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("fill", [0, 7])
def test_large_merges_use_threads_and_recycled_memory_correctly(shuffled, fill):
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        rows = [torch.randperm(40_000, generator=generator)[:30_000] for _ in range(3)]
        rows = rows if shuffled else [r.sort().values for r in rows]
        values = [torch.rand(30_000, 3, 5, generator=generator) for _ in rows]
        tensor = map_of(*(block_of(v, r.tolist()) for v, r in zip(values, rows, strict=True)))
        expected = torch.full((40_000, 3, 15), float(fill))
        for i, (v, r) in enumerate(zip(values, rows, strict=True)):
            expected[r, :, 5 * i : 5 * i + 5] = v
        merged = tensor.keys_to_properties("k", fill).block()
        assert torch.equal(merged.values, expected[torch.cat(rows).unique()])
        stacked = tensor.keys_to_samples("k").block()
        assert torch.equal(stacked.values, torch.cat(values)[torch.cat(rows).argsort(stable=True)])
        del merged, stacked


def test_results_own_their_memory():
    tensor = map_of(block_of(torch.ones(300_000, 1, 4)), block_of(torch.ones(300_000, 1, 4)))
    for result in [tensor.components_to_properties("c0"), tensor.keys_to_samples(())]:
        first = result[0].values.zero_()
        assert first.untyped_storage().nbytes() == first.nbytes
        assert first.resize_(2 * first.numel())[: len(first) // 2].sum() == 0
        assert tensor[0].values.min() == result[1].values.min() == 1


def gappy(first, second):
    return map_of(block_of(first, [0, 2]), block_of(second, [1, 0]))


@pytest.mark.filterwarnings("ignore:.*(ComplexHalf|BComplex32).*")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_moved_bit_for_bit(dtype):
    high = 2 if dtype == torch.bool else 256
    raw = [torch.randint(high, (2, 2, dtype.itemsize), dtype=torch.uint8) for _ in range(2)]
    typed, untyped = gappy(*(r.view(dtype) for r in raw)), gappy(*raw)
    for reshape in [
        lambda t: t.keys_to_properties("k"),
        lambda t: t.keys_to_samples("k"),
        lambda t: t.components_to_properties("c0"),
        lambda t: t.copy(),
        lambda t: blockmap.load_buffer(t.save_buffer()),
    ]:
        assert reshape(typed).dtype == dtype
        assert torch.equal(reshape(typed)[0].values.view(torch.uint8), reshape(untyped)[0].values)


def filled_with(value, dtype):
    tensor = gappy(torch.zeros(2, 1, dtype=dtype), torch.zeros(2, 1, dtype=dtype))
    return tensor.keys_to_properties("k", value).block().values[1, 0].item()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2.0, torch.int32),
        (-128, torch.int8),
        (2**53 + 1, torch.int64),
        (65535, torch.uint16),
        (True, torch.bool),
        (1.5, torch.bfloat16),
        (0.25, torch.float8_e5m2),
        (float("-inf"), torch.float16),
        (1 - 2j, torch.complex64),
        (torch.tensor(0.1, dtype=torch.float64), torch.float64),
        (2**70, torch.float64),
    ],
)
def test_fill_values_are_kept(value, dtype):
    assert filled_with(value, dtype) == value


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, torch.int32),
        (-1, torch.uint8),
        (2**31, torch.int32),
        (2**63, torch.int64),
        (-(2**63) - 1, torch.int64),
        (float("nan"), torch.int32),
        (2, torch.bool),
        (1e10, torch.float16),
        (1e4, torch.float8_e4m3fn),
        (1j, torch.float64),
    ],
)
def test_fill_values_that_would_be_lost_are_refused(value, dtype):
    with pytest.raises(ValueError, match=f"fill_value: {dtype} cannot hold"):
        filled_with(value, dtype)


def test_lazy_conjugation_is_resolved():
    tensor = map_of(block_of(torch.tensor([[[1 + 2j]]]).conj()))
    for result in [tensor.keys_to_samples("k"), tensor.components_to_properties("c0")]:
        assert result.block().values.item() == 1 - 2j


@pytest.mark.parametrize("method", MERGES)
def test_the_meta_device(method):
    tensor = build(blockmap, random_map(3, nested=True))
    expected = getattr(tensor, method)("a", 1.0)
    result = getattr(tensor.to("meta"), method)("a", 1.0)
    assert repr(result) == repr(expected)
    assert result[0].values.is_meta
    assert result[0].gradient("scale").samples == expected[0].gradient("scale").samples


def test_the_order_of_gradients_is_that_of_the_first_block():
    blocks = [block_of(torch.rand(1, 1)) for _ in range(2)]
    for block, names in zip(blocks, ["dbca", "abcd"], strict=True):
        for name in names:
            block.add_gradient(name, gradient_of(block))
    for method in MERGES:
        assert getattr(map_of(*blocks), method)("k").block().gradients_list() == list("dbca")


@pytest.mark.parametrize("method", MERGES)
def test_components_that_differ_only_in_gradients_are_not_merged(method):
    blocks = [block_of(torch.rand(1, 1)) for _ in range(2)]
    for block, xyz in zip(blocks, [[0, 1, 2], [2, 1, 0]], strict=True):
        axes = labels("sample", [0]), [labels("xyz", xyz)], block.properties
        block.add_gradient("g", TensorBlock(torch.rand(1, 3, 1), *axes))
    with pytest.raises(ValueError, match=r'gradient "g": the components differ at entry 0'):
        getattr(map_of(*blocks), method)("k")


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("method", MERGES)
@pytest.mark.parametrize("where", ["samples", "properties", "keys"])
def test_a_false_promise_of_uniqueness_drops_nothing(where, method, sort):
    axes = {
        name: labels(name, [0, 0, 1] if name == where else [0, 1, 2], assume_unique=True)
        for name in ["samples", "properties", "keys"]
    }
    block = TensorBlock(torch.rand(3, 3), axes["samples"], [], axes["properties"])
    with pytest.raises(ValueError, match="must be unique"):
        getattr(TensorMap(axes["keys"], [block] * 3), method)("keys", sort_samples=sort)


BLOCK = block_of(torch.zeros(1, 1, 1))
CLASHING = TensorMap(labels(["s", "p"], [[0, 0]]), [BLOCK])
UNEVEN = map_of(block_of(torch.zeros(1, 1)), block_of(torch.zeros(1, 2)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: CLASHING.keys_to_samples("s"), ValueError, "'s' would be a dimension twice"),
        (lambda: CLASHING.keys_to_properties("p"), ValueError, "'p' would be a dimension twice"),
        (lambda: UNEVEN.keys_to_samples("x"), ValueError, r"no dimension 'x' in \[k\]"),
        (lambda: UNEVEN.keys_to_samples(["k", "k"]), ValueError, "more than once"),
        (lambda: UNEVEN.keys_to_samples(UNEVEN.keys), ValueError, "no entries"),
        (lambda: UNEVEN.keys_to_properties(UNEVEN.keys), ValueError, "same properties"),
        (lambda: UNEVEN.keys_to_properties(0), TypeError, "`keys_to_move`"),
        (lambda: UNEVEN.keys_to_properties("k", "0"), TypeError, "`fill_value`: expected a number"),
        (lambda: map_of().keys_to_samples("k"), ValueError, "no blocks"),
        (lambda: CLASHING.components_to_properties("x"), ValueError, r"'x' in \[c0\]"),
        (lambda: CLASHING.components_to_properties(()), ValueError, "at least one"),
    ],
)
def test_bad_input(call, error, message):
    before = spec_of(UNEVEN)
    with pytest.raises(error, match=message):
        call()
    assert_same(UNEVEN, before)
