import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from support import assert_same, block_of, build, gradient_of, labels, map_of, random_map

import blockmap
from blockmap import Labels, TensorBlock, TensorMap


def with_gradients(*names, shape=(2, 3)):
    block = block_of(torch.rand(shape))
    for name in names:
        block.add_gradient(name, gradient_of(block))
    return block


@pytest.mark.parametrize("seed", range(30))
def test_accessors_and_printing_match_the_peer(seed, peer):
    spec = random_map(seed, nested=seed % 3 == 0)
    key = dict(zip(spec.keys.names, spec.keys.entries[-1], strict=True))

    def results(lib):
        tensor = build(lib, spec)
        block = tensor.block(key)
        gradients = [g for _, g in block.gradients()]
        gradients += [nested for g in gradients for _, nested in g.gradients()]
        return [
            [str(tensor), repr(tensor), tensor.print(seed % 5 + 1), len(tensor), tensor.is_view],
            [tensor.sample_names, tensor.component_names, tensor.property_names],
            [tensor.blocks({"l": key["l"]}), tensor.blocks([0]), tensor[tensor.keys[0]]],
            [tensor.blocks({"b": key["b"], "a": key["a"]}), tensor.blocks({"a": 1000})],
            [[entry.print(), block] for entry, block in tensor.items()],
            [str(block), repr(block), block.shape, len(block), block.is_view],
            [block.gradients_list(), block.has_gradient("scale"), block.copy().is_view],
            [[str(g), str(g.copy()), g.is_view] for g in gradients],
            [tensor.to(torch.float32), tensor.copy(), block.to("cpu", torch.float16)],
        ]

    assert_same(results(blockmap), results(peer))


def test_values_are_the_callers_tensor():
    values = torch.rand(2, 3, requires_grad=True) * 2
    block = block_of(values)
    tensor = map_of(block)
    for holder in [block, tensor[0], tensor.to("cpu")[0], copy.copy(tensor)[0], block.copy(False)]:
        assert holder.values is values
    assert block.copy().values.data_ptr() != values.data_ptr()
    assert tensor.copy()[0].values.grad_fn is not None


def test_values_are_released_with_their_last_holder():
    values = torch.rand(2, 3)
    watcher, tensor = weakref.ref(values), map_of(block_of(values))
    view = tensor.block()
    del values, tensor
    assert watcher() is view.values
    del view
    assert watcher() is None


def test_handles_never_dangle():
    block = with_gradients("g")
    gradient, samples = block.gradient("g"), block.samples
    tensor = map_of(block)
    view = tensor[0].gradient("g")
    del block, tensor
    gc.collect()
    assert gradient.values.sum() == view.values.sum() == 3
    assert len(samples) == 2


def test_constructors_leave_their_arguments_usable():
    block = with_gradients("g")
    with pytest.raises(ValueError, match="expected 3 blocks"):
        TensorMap(Labels.range("k", 3), [block])
    tensor = map_of(block, block)
    assert_same(TensorMap(tensor.keys, tensor.blocks()), tensor)
    block.add_gradient("h", block.gradient("g"))
    assert block.gradients_list() == ["g", "h"]
    assert tensor[0].gradients_list() == ["g"]


def test_a_shallow_copy_has_its_own_gradients_and_info():
    block = with_gradients()
    other = copy.copy(block)
    other.add_gradient("g", gradient_of(block))
    assert (block.gradients_list(), other.gradients_list()) == ([], ["g"])
    tensor = map_of(block)
    copy.copy(tensor).set_info("a", "b")
    assert tensor.info() == {}


def test_selecting_blocks():
    blocks = [block_of(torch.full((1, 1), float(i))) for i in range(4)]
    tensor = TensorMap(labels(["a", "b"], [[1, 0], [0, 0], [1, 5], [0, 1]]), blocks)

    def numbers(found):
        return [int(block.values) for block in found]

    assert numbers(tensor) == numbers(tensor.blocks({})) == [0, 1, 2, 3]
    assert numbers([tensor[-1], tensor[np.int32(2)], tensor.block_by_id(-4)]) == [3, 2, 0]
    assert numbers([tensor.block(b=5), tensor.block(b=np.int64(0), a=0)]) == [2, 1]
    assert numbers(tensor.blocks(a=1)) == numbers(tensor.blocks(labels("a", [1]))) == [0, 2]
    assert (
        numbers(tensor.blocks(np.array([3, 1]))) == numbers(tensor.blocks_by_id([3, 1])) == [3, 1]
    )
    assert numbers(tensor.blocks(tensor.keys["a"] == 0)) == [1, 3]
    assert tensor.blocks(a=2**32 + 1) == tensor.blocks(a=2**32 + 1, b=0) == tensor.blocks([]) == []


def test_info_keeps_its_order_and_follows_the_map():
    tensor = map_of(block_of(torch.rand(2, 1, 3)))
    for key, value in [("z", "1"), ("a", "2"), ("z", "3")]:
        tensor.set_info(key, value)
    assert (tensor.get_info("z"), tensor.get_info("none")) == ("3", None)
    for result in [
        tensor.copy(),
        copy.deepcopy(tensor),
        tensor.to(torch.float64),
        tensor.keys_to_samples("k"),
        tensor.keys_to_properties("k"),
        tensor.components_to_properties("c0"),
    ]:
        assert list(result.info().items()) == [("z", "3"), ("a", "2")]


def test_to_changes_every_array_and_label():
    tensor = map_of(with_gradients("z", "a")).to("meta", torch.float64)
    gradient = tensor[0].gradient("a")
    assert tensor.dtype == gradient.values.dtype == torch.float64
    assert {tensor.keys.device, gradient.samples.device, gradient.device} == {torch.device("meta")}
    assert tensor[0].gradients_list() == ["z", "a"]
    assert "1 block" in str(tensor)


def test_an_empty_map():
    tensor = map_of().to(torch.float64)
    assert (tensor.dtype, tensor.sample_names, list(tensor)) == (torch.float32, [], [])
    assert len(tensor.components_to_properties("any")) == 0


def test_the_dtype_follows_a_parameter():
    module = torch.nn.Linear(3, 2)
    block = block_of(module.weight)
    module.double()
    assert block.dtype == torch.float64


def test_labels_with_no_dimension_count_their_entry():
    nothing = Labels((), torch.zeros(1, 0, dtype=torch.int32))
    tensor = TensorMap(nothing, [TensorBlock(torch.ones(1, 1), nothing, [], nothing)])
    assert tensor.keys_to_samples(()).keys == Labels.single()
    assert_same(blockmap.load_buffer(tensor.save_buffer()), tensor)


@pytest.mark.parametrize(
    "use",
    [
        lambda tensor: tensor.save_buffer(),
        lambda tensor: tensor.keys_to_samples("k"),
        lambda tensor: tensor.keys_to_properties("k"),
        lambda tensor: tensor.components_to_properties("c0"),
        lambda tensor: tensor.copy(),
    ],
)
def test_values_changed_in_place(use):
    def changed(change, shape=(2, 1, 3)):
        tensor = map_of(with_gradients("g", shape=shape))
        change(tensor[0])
        return tensor

    for change in [
        lambda block: block.values.transpose_(0, 2),
        lambda block: block.values.resize_(1, 1, 3),
        lambda block: block.gradient("g").values.squeeze_(),
    ]:
        with pytest.raises(ValueError, match="expected values of shape"):
            use(changed(change))
    with pytest.raises(ValueError, match="needs 24 bytes of storage, but has 8"):
        use(changed(lambda block: block.values.untyped_storage().resize_(8)))

    square = changed(lambda block: block.values.transpose_(0, 2), shape=(2, 1, 2))
    assert_same(use(square), use(copy.deepcopy(square)))


def test_gradients_can_nest_only_so_deep():
    block = gradient_of(with_gradients())
    for _ in range(32):
        block, inner = gradient_of(block), block
        block.add_gradient("g", inner)
    assert_same(blockmap.load_block_buffer(block.save_buffer()), block)
    with pytest.raises(ValueError, match="32 deep"):
        gradient_of(block).add_gradient("g", block)


S, C, P = Labels.range("s", 2), Labels.range("c", 1), Labels.range("p", 3)
BLOCK = TensorBlock(torch.zeros(2, 1, 3), S, [C], P)
TENSOR = map_of(BLOCK, BLOCK)


def add(samples=None, components=(C,), properties=P, dtype=torch.float32):
    samples = samples or labels("sample", [0])
    values = torch.zeros([len(axis) for axis in (samples, *components, properties)], dtype=dtype)
    BLOCK.copy().add_gradient("g", TensorBlock(values, samples, components, properties))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: TensorBlock(torch.zeros(3, 2), S, [], P), ValueError, r"\[2, 3\].*got \[3, 2\]"),
        (lambda: TensorBlock(torch.zeros(2, 3), S, C, P), TypeError, "a list, got Labels"),
        (lambda: TensorBlock(None, S, [], P), TypeError, "`values`: expected an array, got None"),
        (lambda: TensorBlock(torch.eye(2, 3).to_sparse(), S, [], P), TypeError, "sparse"),
        (lambda: TensorBlock(torch.zeros(2, 1, 1, 3), S, [C, C], P), ValueError, "twice"),
        (lambda: TensorBlock(torch.zeros(2, 0, 3), S, [C[:0]], P), ValueError, "an entry"),
        (lambda: TensorBlock(torch.zeros(2, 3), S.to("meta"), [], P), ValueError, "one device"),
        (lambda: setattr(BLOCK, "values", torch.zeros(1)), ValueError, "cannot be replaced"),
        (lambda: BLOCK.gradient("g"), ValueError, 'no gradient "g"'),
        (lambda: TENSOR[0].add_gradient("g", BLOCK), ValueError, "part of a map"),
        (lambda: with_gradients("g", "g"), ValueError, "it exists"),
        (lambda: add(samples=S), ValueError, r"start with 'sample', got \[s\]"),
        (lambda: add(samples=labels("sample", [2])), ValueError, "sample 2, but .* has 2"),
        (lambda: add(samples=labels("sample", [-1])), ValueError, "sample -1"),
        (lambda: add(components=[]), ValueError, "last components"),
        (lambda: add(components=[labels("c", [5])]), ValueError, "last components"),
        (lambda: add(properties=P[::-1]), ValueError, "same properties"),
        (lambda: add(dtype=torch.float64), ValueError, "torch.float32, got torch.float64"),
        (lambda: BLOCK.to(torch.float64, dtype=torch.float32), ValueError, "one dtype, got two"),
        (lambda: BLOCK.to(1.5), TypeError, "expected a dtype"),
        (lambda: map_of(BLOCK, BLOCK.to(torch.float64)), ValueError, "in block 1: .*dtype"),
        (lambda: map_of(BLOCK, BLOCK.to("meta")), ValueError, "keys are on cpu"),
        (lambda: map_of(BLOCK, with_gradients()), ValueError, r"dimensions \[c\], got \[\]"),
        (lambda: map_of(with_gradients("a"), with_gradients("b")), ValueError, "the gradients"),
        (lambda: TensorMap(C, [C]), TypeError, "position 0: expected a TensorBlock, got Labels"),
        (lambda: TENSOR[2], IndexError, "index 2 is out of range for 2 blocks"),
        (lambda: TENSOR["k"], TypeError, "got a str"),
        (lambda: TENSOR.block(), ValueError, "has 2 blocks"),
        (lambda: TENSOR.block(k=7), ValueError, r"match \(k=7\), found 0"),
        (lambda: TENSOR.block(j=0), ValueError, r"no dimension 'j' in \[k\]"),
        (lambda: TENSOR.block(0, k=0), TypeError, "got both"),
        (lambda: TENSOR.blocks(TENSOR.keys), ValueError, "one entry, got 2"),
        (lambda: TENSOR.blocks({0: 0}), TypeError, "not a str"),
        (lambda: TENSOR.set_info("a", 1), TypeError, "`value`: expected a str, got the int 1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
