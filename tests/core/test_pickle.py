import copy
import io
import pickle

import pytest
import torch
from support import assert_same, block_of, build, gradient_of, map_of, random_map

import blockmap


def through_torch(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    buffer.seek(0)
    return torch.load(buffer, **options)


COPIES = {f"protocol {p}": lambda x, p=p: pickle.loads(pickle.dumps(x, p)) for p in range(6)}
COPIES |= {"torch.load": through_torch, "deepcopy": copy.deepcopy}


@pytest.fixture(params=COPIES)
def duplicate(request):
    return COPIES[request.param]


@pytest.mark.parametrize("raw", [False, True])
def test_every_class_round_trips(duplicate, raw):
    tensor = build(blockmap, random_map(2, nested=True))
    tensor.set_info("a", "b")
    given = [tensor, tensor[0], tensor.keys, tensor.keys[-1]]
    copies = blockmap.wrap(duplicate([item._c if raw else item for item in given]))
    assert [type(item) for item in copies] == [type(item) for item in given]
    assert_same(copies[:3], given[:3])
    assert copies[3] == given[3]
    assert copies[0].info() == {"a": "b"}


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_flags_devices_and_the_order_of_gradients_are_kept(duplicate, device):
    block = block_of(torch.ones(2, 2, device=device, requires_grad=True) * 2)
    for name in "zam":
        block.add_gradient(name, gradient_of(block))
    block.gradient("a").values.requires_grad_()
    result = duplicate(map_of(block))[0]
    assert result.device == result.samples.device == torch.device(device)
    assert result.values.requires_grad
    assert result.values.is_leaf
    flags = [(name, gradient.values.requires_grad) for name, gradient in result.gradients()]
    assert flags == [("z", False), ("a", True), ("m", False)]


def test_copies_are_independent_and_read_the_same(duplicate):
    for values in [torch.tensor([[1 + 2j]]).conj(), torch.ones(1, 1, dtype=torch.bfloat16)]:
        expected = values.item()
        result = duplicate(block_of(values)).values
        assert (result.item(), result.dtype) == (expected, values.dtype)
        result.zero_()
        assert values.item() == expected


@pytest.mark.parametrize("first", ["block", "weight"])
def test_deepcopy_keeps_a_parameter_tied_to_its_block(first):
    weight = torch.nn.Parameter(torch.ones(2, 2))
    held = {"block": block_of(weight), "weight": weight}
    result = copy.deepcopy({first: held[first]} | held)
    assert result["block"].values is result["weight"]
    assert isinstance(result["weight"], torch.nn.Parameter)
    assert result["weight"] is not weight


def test_the_peers_objects_still_pickle(peer):
    labels = peer.Labels.range("a", 2)
    assert pickle.loads(pickle.dumps(labels)) == labels


def test_bad_states():
    restore, (name, state) = blockmap.Labels.single().__reduce_ex__(2)
    with pytest.raises(ValueError, match="format version 2"):
        restore(name, (2, *state[1:]))
    with pytest.raises(ValueError, match="holds Labels"):
        restore("TensorMap", state)
    with pytest.raises(TypeError, match="state of a blockmap object"):
        restore(name, state[:2])
    with pytest.raises(ValueError, match="one of the classes"):
        restore("ops", state)


@pytest.mark.parametrize("rows", [1, 300_000])
def test_small_and_large_states_load_with_torchs_defaults(rows, tmp_path):
    block = block_of(torch.rand(rows, 1))
    torch.save(block, tmp_path / "block.pt")
    assert_same([torch.load(tmp_path / "block.pt"), pickle.loads(pickle.dumps(block))], [block] * 2)
