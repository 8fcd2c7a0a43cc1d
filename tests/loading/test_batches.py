"""Collating, and the way from a worker."""

import collections
import functools
import multiprocessing.resource_sharer
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from support import (
    Block,
    Map,
    Rows,
    assert_same,
    block_of,
    build,
    gradient_of,
    labels,
    map_of,
    random_map,
    run_python,
    script,
    spec_of,
)
from torch.utils.data import DataLoader, Dataset

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork"),  # JAX, which other tests import, warns of forks.
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]

Pair = collections.namedtuple("Pair", ["features", "weight"])


def item(system, types=(0, 1), width=3):
    """A map whose sizes and values depend on `system`."""
    generator, blocks = torch.Generator().manual_seed(system), []
    for key in types:
        count = 1 + (system + key) % 3
        samples = labels(["system", "atom"], [(system, atom) for atom in range(count)])
        values = torch.rand(count, width, generator=generator)
        block = TensorBlock(values, samples, [], Labels.range("p", width))
        block.add_gradient("g", gradient_of(block, [count - 1]))
        blocks.append(block)
    return TensorMap(labels("type", list(types)), blocks)


def naive_blocks(blocks, tags=None):
    rows, names = [], blocks[0].samples.names + (["item"] if tags else [])
    for index, block in enumerate(blocks):
        rows += [
            (*row, *(tags[index : index + 1] if tags else [])) for row in block.samples.entries
        ]
    values = torch.cat([block.values for block in blocks])
    result = Block(values, Rows(names, rows), blocks[0].components, blocks[0].properties)
    for name in blocks[0].gradients:
        parts, start = [], 0
        for block in blocks:
            old = block.gradients[name]
            moved = Rows(old.samples.names, [(start + a, *b) for a, *b in old.samples.entries])
            parts.append(Block(old.values, moved, old.components, old.properties, old.gradients))
            start += len(block.values)
        result.gradients[name] = naive_blocks(parts)
    return result


def naive(items, tagged=False):
    by_key, specs = collections.defaultdict(dict), spec_of(items)
    for index, spec in enumerate(specs):
        for key, block in zip(spec.keys.entries, spec.blocks, strict=True):
            by_key[key][index] = block
    blocks = [naive_blocks(list(b.values()), list(b) if tagged else None) for b in by_key.values()]
    return Map(Rows(specs[0].keys.names, list(by_key)), blocks)


ITEMS = [item(system, types) for system, types in enumerate([(0, 1), (2,), (), (1, 0), (1, 5)])]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_plain_loader_joins_samples_over_all_the_keys(size):
    expected = [naive(ITEMS[start : start + size]) for start in range(0, 5, size)]
    assert_same(list(DataLoader(ITEMS, size)), expected)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("size", [1, 3])
def test_an_added_dimension_tells_repeated_items_apart(seed, size):
    items = [build(blockmap, random_map(seed, nested=True))] * size
    batch = blockmap.collate(items, add_dimension="item")
    assert_same(batch, naive(items, tagged=True))
    assert_same(blockmap.collate([one[0] for one in items], add_dimension="item"), batch[0])
    rows = blockmap.collate([one[0].samples for one in items], add_dimension="item")
    assert rows == batch[0].samples


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[0], lambda x: x[0].samples])
def test_samples_that_collide_are_refused(part):
    with pytest.raises(
        ValueError, match=r"blockmap\.collate.*`add_dimension`.*\(system=4, atom=0\)"
    ):
        list(DataLoader([part(item(4))] * 2, 2))


def test_items_that_do_not_fit():
    for items, error, message in [
        ([item(0), item(1, width=2)], blockmap.NotEqualError, "inputs 0 and 1.*properties differ"),
        ([item(0), item(1).to(torch.float64)], ValueError, "one dtype"),
        ([item(0), item(1)[0]], TypeError, "expected a TensorMap as item 1, got a TensorBlock"),
        ([item(0), None], TypeError, "position 1"),
        ([Labels.range("a", 1), Labels.range("b", 1)], blockmap.NotEqualError, "names"),
        ([], ValueError, "at least one item"),
    ]:
        with pytest.raises(error, match=message):
            blockmap.collate(items)
    with pytest.raises(blockmap.NotEqualError, match="keys differ"):
        blockmap.collate(ITEMS, different_keys="error")
    assert len(blockmap.collate([ITEMS[0], ITEMS[4]], different_keys="intersection")) == 1


@pytest.mark.parametrize("size", [1, 2])
def test_a_batch_has_its_own_arrays_and_keeps_their_history(size):
    items = [blockmap.requires_grad(item(system)) for system in range(size)]
    for block in [blockmap.collate(items)[0], blockmap.collate([one[0] for one in items])]:
        block.values.mul_(3).sum().backward()
    assert_same(items, [item(system) for system in range(size)])
    assert all(one[0].values.grad.eq(6).all() for one in items)


def test_a_batch_keeps_the_info_that_its_items_share():
    items = [item(0), item(1)]
    for index, one in enumerate(items):
        one.set_info("unit", "eV")
        one.set_info("name", str(index))
    assert blockmap.collate(items).info() == {"unit": "eV"}


def identity(tensor: TensorMap) -> TensorMap:
    return tensor


class Mixed(Dataset):
    """Every kind of thing that an item can hold."""

    def __len__(self):
        return 5

    def __getitem__(self, index):
        tensor = item(index)
        return {
            "pair": Pair(tensor, float(index)),
            "parts": (tensor[1], [tensor[1].samples]),
            "raw": script(identity)(tensor),
            "numpy": tensor.to(array_backend="numpy"),
            "large": blockmap.requires_grad(item(index, width=100_000)),
            "name": str(index),
        }


def check_mixed(batches):
    for batch, systems in zip(batches, [[0, 1], [2, 3], [4]], strict=True):
        expected = naive([item(system) for system in systems])
        assert type(batch["pair"].features) is type(batch["raw"]) is TensorMap
        assert_same([batch["pair"].features, batch["raw"]], [expected, expected])
        assert_same(batch["parts"], [expected.blocks[1], [expected.blocks[1].samples]])
        assert isinstance(batch["numpy"][0].values, np.ndarray)
        assert_same(batch["numpy"].to(array_backend="torch"), expected)
        assert_same(batch["large"], naive([item(system, width=100_000) for system in systems]))
        assert batch["large"][0].values.requires_grad
        assert batch["pair"].weight.tolist() == list(map(int, batch["name"])) == systems


def test_containers():
    check_mixed(list(DataLoader(Mixed(), 2)))
    check_mixed(list(DataLoader(Mixed(), 2, collate_fn=blockmap.collate)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_persistent_workers(method):
    options = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": method}
    loader = DataLoader(Mixed(), 2, **options)
    check_mixed(list(loader))
    check_mixed(list(loader))


def test_options_and_unbatched_items_cross_too():
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    tagged = pickle.loads(pickle.dumps(functools.partial(blockmap.collate, add_dimension="item")))
    batches = list(DataLoader(ITEMS, 2, sampler=[0, 0, 4], collate_fn=tagged, **options))
    assert_same(batches, [naive(ITEMS[:1] * 2, True), naive(ITEMS[4:], True)])
    raw, entry = DataLoader([ITEMS[0]._c, ITEMS[0].keys[1]], None, **options)
    assert_same(raw, ITEMS[0])
    assert entry == ITEMS[0].keys[1]


def test_a_forked_worker_reads_mapped_files(tmp_path):
    items = [item(system, width=2000) for system in range(2)]
    for system, one in enumerate(items):
        one.save(tmp_path / str(system))
    mapped = [blockmap.load(tmp_path / str(system), mmap=True) for system in range(2)]
    (batch,) = DataLoader(mapped, 2, num_workers=1, multiprocessing_context="fork")
    assert_same(batch, naive(items))


@pytest.mark.filterwarnings("ignore:'pin_memory' argument is set")
@pytest.mark.parametrize("workers", [0, 1])
def test_pin_memory(workers):
    options = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
    (batch,) = DataLoader(ITEMS, 5, pin_memory=True, **options)
    assert_same(batch, naive(ITEMS))
    assert batch[0].gradient("g").values.is_pinned() == torch.accelerator.is_available()


@pytest.mark.parametrize(("blocks", "expected"), [(100, 0), (1000, 1), (3000, 1)])
def test_a_batch_takes_one_segment_at_most(monkeypatch, blocks, expected):
    """Each segment reaches this process as one descriptor."""
    received = []
    detach = multiprocessing.resource_sharer.DupFd.detach

    def counted(handle):
        received.append(handle)
        return detach(handle)

    monkeypatch.setattr(multiprocessing.resource_sharer.DupFd, "detach", counted)
    items = [item(system, range(blocks)) for system in range(2)]
    (batch,) = DataLoader(items, 2, num_workers=1, multiprocessing_context="fork")
    assert_same(batch[-1], naive(items).blocks[-1])
    assert len(received) == expected
    assert not batch[0].values.is_shared()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_more_items_than_file_descriptors(method):
    source = f"""
        import resource, torch, support
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        items = [support.block_of(torch.ones(1, 140_000), [i]) for i in range(150)]
        options = dict(num_workers=1, multiprocessing_context="{method}")
        batches = list(torch.utils.data.DataLoader(items, 1, **options))
        support.assert_same([b.values for b in batches], [b.values for b in items])
    """
    run_python(source)


def test_a_batch_that_cannot_be_sent_is_an_error_and_no_hang():
    block = block_of(torch.ones(1, 1))
    block.add_gradient("a/b", gradient_of(block))
    loader = DataLoader([map_of(block)], num_workers=1, multiprocessing_context="fork", timeout=60)
    with pytest.raises(ValueError, match=r'(?s)worker process 0.*the gradient "a/b"'):
        list(loader)
    with pytest.raises(ValueError, match='the gradient "a/b"'):
        ForkingPickler.dumps(block)


def test_the_peers_objects_still_cross(peer):
    given = peer.Labels.range("a", 2)
    assert pickle.loads(ForkingPickler.dumps(given)) == given


def test_importing_blockmap_imports_nothing_more_of_torch():
    source = """
        import sys, torch
        before = set(sys.modules)
        import blockmap
        print([name for name in set(sys.modules) - before if name.startswith("torch")])
    """
    assert run_python(source).strip() == "[]"
