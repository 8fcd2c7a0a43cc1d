"""Labels on a device, pinned memory, and files."""

import copy
import pickle

import pytest
import torch
from devices import delay, no_synchronisation, warm_up
from support import arrays_of, assert_same, block_of, build, labels, random_map, spec_of, to_bytes

import blockmap
from blockmap import Labels

SPEC = random_map(3, nested=True)


def test_moved_labels_work_without_synchronisation(cuda):
    def results(a, b):
        union, *places = a.union_and_mapping(b)
        return [a.values, a.column("y"), a[1].values, union.values, *places, a.select(b)]

    pair = labels(["x", "y"], [(3, 1), (0, 2), (5, 5)]), labels(["x", "y"], [(5, 5), (1, 1)])
    with no_synchronisation():
        moved = [one.to(cuda, non_blocking=True) for one in pair]
        found = results(*moved)
        assert moved[0].position([0, 2]) == 1
        assert moved[0].to("cpu") == pair[0]
    assert {one.device for one in found} == {cuda}
    assert_same([one.cpu() for one in found], results(*pair))


@pytest.mark.parametrize("assume_unique", [False, True])
def test_labels_do_not_change(assume_unique, cuda):
    source = torch.arange(3, device=cuda).int()[:, None]
    subject = Labels("a", source, assume_unique=assume_unique)
    source.zero_()
    subject.values.zero_()
    assert subject.values.tolist() == [[0], [1], [2]]
    assert subject == Labels.range("a", 3)


@pytest.mark.parametrize("is_read", [True, False])
def test_labels_can_be_used_on_another_stream(is_read, cuda):
    rows = torch.arange(7, 5007).int()[:, None] * (2 + is_read)
    source, side = rows.to(cuda), torch.cuda.Stream()
    warm_up(cuda)
    with torch.cuda.stream(side):
        delay()
        subject = Labels("a", rows).to(cuda) if is_read else Labels("a", source, True)
        early = subject.values
    assert torch.equal(subject.values.cpu(), rows)
    assert subject.position(rows[9]) == 9
    side.synchronize()
    assert torch.equal(early.cpu(), rows)


def test_pinned_objects_move_without_synchronisation(cuda):
    tensor = build(blockmap, SPEC)
    tensor.set_info("a", "b")
    pinned = tensor.pin_memory()
    assert all(
        block.values.is_pinned() for block in arrays_of(spec_of(pinned)) if block.values.numel()
    )
    assert pinned.keys.values.is_pinned()
    assert not tensor.keys.values.is_pinned()
    assert pinned.info() == {"a": "b"}
    with no_synchronisation():
        moved = pinned.to(cuda, non_blocking=True)
        keys = moved.keys.values
        back = moved.to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert_same(back, SPEC)
    assert torch.equal(keys.cpu(), tensor.keys.values)


def test_what_pinning_keeps(cuda):
    source = torch.ones(1, 3, requires_grad=True)
    pinned = block_of(source.expand(2, 3)).pin_memory()
    assert pinned.values.is_pinned()
    assert pinned.samples.values.is_pinned()
    assert pinned.pin_memory().values is pinned.values
    assert torch.autograd.grad(pinned.values.sum(), source)[0].tolist() == [[2, 2, 2]]
    pinned.samples.values.zero_()
    assert pinned.samples.to(cuda).values.tolist() == [[0], [1]]
    array = block_of(torch.ones(2, 2)).to(array_backend="numpy").pin_memory().values
    assert torch.from_numpy(array).is_pinned()
    for subject in [pinned, pinned.samples, build(blockmap, SPEC)]:
        with pytest.raises(ValueError, match="only memory on the CPU can be pinned, got cuda:0"):
            subject.to(cuda).pin_memory()


def test_a_data_loader_pins_maps(cuda):
    items = [blockmap.TensorMap(Labels.single(), [block_of(torch.ones(2, 2))])]
    (batch,) = torch.utils.data.DataLoader(items, collate_fn=lambda one: one[0], pin_memory=True)
    assert batch[0].values.is_pinned()


def test_moving_between_devices(cuda, second):
    moved = build(blockmap, SPEC).to(cuda).to(second)
    assert moved.keys.values.device == moved[0].values.device == second
    assert_same(moved.to("cpu"), SPEC)


def test_saving_waits_for_the_current_stream(cuda, tmp_path):
    tensor = build(blockmap, SPEC)
    with torch.cuda.stream(torch.cuda.Stream()):
        moved = tensor.to(cuda)
        delay()
        (moved * 2).save(tmp_path / "map.mts")
        assert to_bytes(moved.keys) == to_bytes(tensor.keys)
    assert (tmp_path / "map.mts").read_bytes() == to_bytes(tensor * 2)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_stay_on_the_device(duplicate, cuda):
    result = duplicate(build(blockmap, SPEC).to(cuda))
    assert result.device == result[0].values.device == cuda
    assert_same(result.to("cpu"), SPEC)


def test_loading_to_a_device(cuda, tmp_path):
    build(blockmap, SPEC).save(tmp_path / "map.mts")
    loaded = blockmap.load(tmp_path / "map.mts", device=cuda)
    assert loaded.device == loaded[0].values.device == cuda
    with no_synchronisation():
        merged = loaded.keys_to_samples("a")
    assert_same(merged.to("cpu"), build(blockmap, SPEC).keys_to_samples("a"))
