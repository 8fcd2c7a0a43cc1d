"""`mmap`, `keys` and `device`."""

import gc
import io
import os
import threading
import zipfile

import numpy as np
import pytest
import torch
from support import (
    DTYPES,
    archive_of,
    assert_same,
    block_of,
    build,
    gradient_of,
    labels,
    map_of,
    members,
    random_map,
    script,
    to_bytes,
)
from torch._subclasses.fake_tensor import FakeTensorMode

import blockmap
from blockmap import Labels, TensorMap


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.mts"


def large_map(blocks=3, rows=50):
    blocks = [block_of(torch.rand(rows, 2, 300)) for _ in range(blocks)]
    for block in blocks:
        block.add_gradient("g", gradient_of(block, [0, 1, 2]))
    tensor = map_of(*blocks)
    tensor.set_info("unit", "eV")
    return tensor


def mappings(path):
    with open("/proc/self/maps") as lines:
        spans = [line.split()[0].split("-") for line in lines if str(path) in line]
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def is_mapped(values, path):
    return any(torch.as_tensor(values).data_ptr() in span for span in mappings(path))


def bytes_read(call):
    def count():
        with open("/proc/thread-self/io") as counters:
            return int(counters.readline().split()[1])

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    before = count()
    call()
    torch.set_num_threads(threads)
    return count() - before


def stored(data):
    """All the labels and dtypes, and the values if there are any."""
    _, (_, (_, buffer, *_)) = data.__reduce_ex__(2)
    return buffer if isinstance(buffer, bytes) else buffer.numpy().tobytes()


def damage(path, member, offset):
    """Flips a bit at `offset` in the content of a member."""
    content = bytearray(path.read_bytes())
    start = content.index(b"\x93NUMPY", content.index(member.encode()))
    content[start + offset] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("backend", ["torch", "numpy"])
def test_values_and_gradients_are_mapped(path, backend):
    tensor = large_map()
    tensor.save(path)
    loaded = blockmap.load(path, backend, mmap=True)
    assert isinstance(loaded[0].values, np.ndarray if backend == "numpy" else torch.Tensor)
    assert all(
        is_mapped(b.values, path) and is_mapped(b.gradient("g").values, path) for b in loaded
    )
    assert_same(loaded.to(array_backend="torch"), tensor)
    assert loaded.info() == tensor.info()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_block_of_any_dtype(path, dtype):
    data = torch.randint(2 if dtype == torch.bool else 256, (80, 64), dtype=torch.uint8)
    block_of(data.view(dtype)).save(path)
    values = blockmap.load_block(path, mmap=True).values
    assert values.dtype == dtype
    assert torch.equal(values.view(torch.uint8), data)
    assert is_mapped(values, path) == (dtype != torch.bool)


def test_what_is_read_does_not_grow_with_the_values(path):
    large_map(rows=2000).save(path)
    size = path.stat().st_size
    assert bytes_read(lambda: blockmap.load(path)) > size
    assert bytes_read(lambda: blockmap.load(path, mmap=True)) < size / 50
    assert bytes_read(lambda: blockmap.load(path, device="meta")) < size / 50


def test_a_mapped_map_is_like_any_other(path):
    tensor = large_map()
    tensor.save(path)
    content = path.read_bytes()
    loaded, other = blockmap.load(path, mmap=True), blockmap.load(path, mmap=True)
    assert_same(loaded.keys_to_samples("k"), tensor.keys_to_samples("k"))
    loaded[0].values.add_(1)
    loaded[1].values.requires_grad_().sum().backward()
    assert_same(loaded[2].values.resize_(100, 2, 300)[:50], tensor[2].values)
    assert_same(loaded[0].values, tensor[0].values + 1)
    assert_same(other, tensor)
    assert path.read_bytes() == content


def test_the_file_can_be_saved_over_and_removed(path):
    tensor = large_map()
    tensor.save(path)
    first, second = blockmap.load(path, mmap=True), blockmap.load(path, mmap=True)
    first[0].values.zero_()
    first.save(path)
    assert_same(blockmap.load(path), first)
    map_of().save(path)
    path.unlink()
    assert_same(second, tensor)


def test_the_mapping_lasts_as_long_as_an_array_and_holds_no_descriptor(path):
    tensor = large_map()
    tensor.save(path)
    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))
    loaded = blockmap.load(path, mmap=True)
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    values = loaded[1].values.add_(1)
    del loaded
    assert len(mappings(path)) == 1
    assert_same(values, tensor[1].values + 1)
    del values
    assert not mappings(path)


def rewritten(change):
    def rewrite(named):
        for name in [name for name in named if name.endswith("values.npy")]:
            buffer = io.BytesIO()
            np.save(buffer, change(np.load(io.BytesIO(named[name]))))
            named[name] = buffer.getvalue()
        return archive_of(named)

    return rewrite


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda named: archive_of(named, compression=zipfile.ZIP_DEFLATED),
        rewritten(np.asfortranarray),
        rewritten(lambda array: array.astype(">f4")),
    ],
    ids=["deflated", "fortran", "big-endian"],
)
def test_other_layouts_are_copied(path, rewrite):
    tensor = large_map(8)
    path.write_bytes(rewrite(members(to_bytes(tensor))))
    loaded = blockmap.load(path, mmap=True)
    assert_same(loaded, tensor)
    assert not mappings(path)


def test_only_aligned_members_are_mapped(path):
    tensor, outcomes = large_map(1), []
    for shift in range(4):
        path.write_bytes(archive_of({"padding": bytes(shift)} | members(to_bytes(tensor))))
        loaded = blockmap.load(path, mmap=True)
        assert_same(loaded, tensor)
        assert loaded[0].values.data_ptr() % 4 == 0
        outcomes.append(is_mapped(loaded[0].values, path))
        del loaded
    assert sorted(outcomes) == [False, False, False, True]


@pytest.mark.parametrize("seed", range(8))
def test_small_and_empty_arrays_need_no_mapping(path, seed):
    spec = random_map(seed, dtype=torch.float32, gradients={})
    build(blockmap, spec).save(path)
    loaded = blockmap.load(path, mmap=True)
    assert_same(loaded, spec)
    assert not mappings(path)


def test_a_pipe_is_read_and_a_file_object_refused(path):
    tensor = large_map()
    os.mkfifo(path)
    writer = threading.Thread(target=tensor.save, args=[path])
    writer.start()
    assert_same(blockmap.load(path, mmap=True), tensor)
    writer.join()
    with pytest.raises(TypeError, match="expected a path for `mmap=True`, got BytesIO"):
        blockmap.load(io.BytesIO(to_bytes(tensor)), mmap=True)


def test_what_mapping_verifies(path):
    tensor = large_map()
    tensor.save(path)
    damage(path, "blocks/1/values.npy", 5000)
    assert not blockmap.equal(blockmap.load(path, mmap=True), tensor)
    damage(path, "blocks/2/samples.npy", 150)
    with pytest.raises(ValueError, match=r"blocks/2/samples\.npy.*checksum"):
        blockmap.load(path, mmap=True)
    path.write_bytes(to_bytes(tensor)[:-20_000])
    with pytest.raises(ValueError, match="cut short"):
        blockmap.load(path, mmap=True)


@pytest.mark.parametrize("seed", range(12))
def test_keys_select_as_filter_blocks_does(path, seed):
    tensor = build(blockmap, random_map(seed, nested=seed % 2 == 0))
    tensor.set_info("a", "b")
    tensor.save(path)
    keys, first = tensor.keys, tensor.keys[0]
    selections = [
        keys[::-1],
        keys[1::2],
        keys[:0],
        keys.permute([2, 0, 1]),
        labels("l", [2, 0, 99]),
    ]
    pairs = [(selection, selection) for selection in selections]
    pairs += [(first, keys[:1]), ({"b": first["b"]}, labels("b", [first["b"]])), ({}, keys)]
    pairs += [({"b": first["b"] + 2**32}, keys[:0]), (keys[:2]._c, keys[:2])]
    for given, selection in pairs:
        expected = blockmap.filter_blocks(tensor, selection)
        for loaded in [
            blockmap.load(path, keys=given),
            blockmap.load(path, keys=given, mmap=True),
            blockmap.load(io.BytesIO(path.read_bytes()), keys=given),
            TensorMap.load_buffer(path.read_bytes(), keys=given),
        ]:
            assert_same(loaded, expected)
            assert loaded.info() == {"a": "b"}


def test_labels_that_equal_the_keys_stay_whole(path):
    keys = Labels.range("s", 3)
    TensorMap(keys, [block_of(torch.rand(3, 2)) for _ in range(3)]).save(path)
    assert blockmap.load(path, keys={"s": 1}).block().samples == keys


def test_other_blocks_are_not_read(path):
    tensor = large_map(100, rows=10)
    tensor.save(path)
    assert bytes_read(lambda: blockmap.load(path, keys={"k": 7})) < path.stat().st_size / 15
    damage(path, "blocks/71/values.npy", 5000)
    damage(path, "blocks/8/samples.npy", 0)
    assert_same(blockmap.load(path, keys={"k": 7}).block(), tensor[7])
    with pytest.raises(ValueError, match=r"blocks/71/values\.npy.*checksum"):
        blockmap.load(path, keys={"k": 71})


def test_damage_never_changes_a_selected_block():
    blocks = [block_of(torch.full((1, 1), float(i))) for i in range(2)]
    for block in blocks:
        block.add_gradient("g", gradient_of(block))
    tensor = map_of(*blocks)
    tensor.set_info("a", "b")
    content = to_bytes(tensor)
    expected = to_bytes(blockmap.filter_blocks(tensor, labels("k", [1])))
    refused = 0
    for bit in range(8 * content.index(b"PK\1\2"), 8 * len(content)):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            loaded = blockmap.load_buffer(damaged, keys={"k": 1})
        except ValueError:
            refused += 1
        else:
            assert to_bytes(loaded) == expected
    assert refused > 1000


def test_bad_keys(path):
    large_map().save(path)
    with pytest.raises(ValueError, match=r"data\.mts.*no dimension 'z' in \[k\]"):
        blockmap.load(path, keys={"z": 0})
    with pytest.raises(TypeError, match="`keys`: expected a dict, a LabelsEntry or Labels"):
        blockmap.load(path, keys=[0, 1])


@pytest.mark.parametrize("device", ["meta", torch.device("cpu"), "cpu:0"], ids=str)
def test_every_loader_takes_a_device(path, device):
    tensor = large_map()
    for data, suffix in [
        (tensor, ""),
        (map_of(), ""),
        (tensor[0], "_block"),
        (tensor.keys, "_labels"),
    ]:
        data.save(path)
        load, load_buffer = (getattr(blockmap, f"load{suffix}{end}") for end in ["", "_buffer"])
        content, expected = path.read_bytes(), data.to(device)
        for loaded in [
            load(path, device=device),
            load(io.BytesIO(content), device=device),
            load_buffer(content, device=device),
        ]:
            assert loaded.device == expected.device
            assert stored(loaded) == stored(expected)


@pytest.mark.parametrize("mmap", [False, True])
def test_every_array_is_moved_to_a_fake_gpu(path, mmap):
    large_map().save(path)
    with FakeTensorMode(allow_non_fake_inputs=True):
        loaded = blockmap.load(path, device="cuda:0", mmap=mmap)
    parts = [loaded.keys, loaded[2].samples, loaded[2].values, loaded[2].gradient("g").values]
    assert {part.device for part in parts} == {torch.device("cuda:0")}


def test_impossible_devices(path):
    large_map().save(path)
    with pytest.raises(ValueError, match="NumPy arrays can only be on the CPU"):
        blockmap.load(path, "numpy", device="meta")
    with pytest.raises(ValueError, match="`device`"):
        blockmap.load(path, device="abacus")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("mmap", [False, True])
def test_loading_to_a_gpu_and_saving_from_it(path, mmap):
    tensor = large_map()
    tensor.save(path)
    loaded = blockmap.load(path, device="cuda", mmap=mmap)
    assert loaded[0].gradient("g").values.is_cuda
    assert loaded.keys.values.is_cuda
    assert to_bytes(loaded) == to_bytes(tensor)


def load_in_three_ways(path: str) -> list[TensorMap]:
    return [
        blockmap.load(path),
        blockmap.load(path, mmap=True, keys={"k": 1}),
        blockmap.load(path, device=torch.device("meta"), keys=Labels.range("k", 2)),
    ]


def test_in_scripted_code(path):
    tensor = large_map()
    tensor.save(path)
    whole, mapped, hollow = blockmap.wrap(script(load_in_three_ways)(str(path)))
    assert_same([whole, mapped.block()], [tensor, tensor[1]])
    assert is_mapped(mapped.block().values, path)
    assert (len(hollow), hollow.device.type) == (2, "meta")
