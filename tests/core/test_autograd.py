import pytest
import torch
from support import (
    arrays_of,
    assert_second_derivatives,
    block_of,
    build,
    labels,
    map_of,
    random_map,
)
from torch._subclasses import FakeTensorMode

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

TRANSFORMS = {
    "keys_to_properties": lambda t: t.keys_to_properties(["a", "b"], fill_value=2),
    "requested keys": lambda t: t.keys_to_properties(labels("a", [t.keys[0]["a"], 555])),
    "keys_to_samples": lambda t: t.keys_to_samples("b", sort_samples=False),
    "components_to_properties": lambda t: t.components_to_properties("m"),
    "copy": lambda t: t.copy(),
}


def as_function(name, seed):
    """A transform as a function of all the arrays of a map, and those arrays."""
    while True:
        spec = random_map(seed, nested=True, same_properties=name == "requested keys")
        blocks = arrays_of(spec)
        if spec.blocks[0].components and 30 < sum(b.values.numel() for b in blocks) < 500:
            break
        seed += 100

    def function(*arrays):
        for block, array in zip(blocks, arrays, strict=True):
            block.values = array
        return torch.cat(flattened(TRANSFORMS[name](build(blockmap, spec)))).sin()

    return function, tuple(block.values.detach().requires_grad_() for block in blocks)


def flattened(blocks):
    parts = [[b.values.flatten(), *flattened(g for _, g in b.gradients())] for b in blocks]
    return [array for part in parts for array in part]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", TRANSFORMS)
def test_derivatives_match_finite_differences(name, seed):
    function, arrays = as_function(name, seed)
    assert torch.autograd.gradcheck(
        function, arrays, check_forward_ad=True, check_batched_grad=True
    )
    assert_second_derivatives(function, arrays)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_func_agrees_with_autograd(name):
    function, arrays = as_function(name, 0)
    first = max(arrays, key=torch.numel)

    def of_first(array):
        return function(*(array if other is first else other.detach() for other in arrays))

    expected = torch.autograd.functional.jacobian(of_first, first)
    torch.testing.assert_close(torch.func.jacrev(of_first)(first), expected)
    torch.testing.assert_close(torch.func.jacfwd(of_first)(first), expected)
    gradient = torch.func.grad(lambda array: of_first(array).sum())(first)
    torch.testing.assert_close(gradient, expected.sum(0))


@pytest.mark.parametrize("batched", [0, 1])
@pytest.mark.parametrize("method", ["keys_to_properties", "keys_to_samples"])
def test_vmap_over_some_blocks(method, batched):
    fixed, batch = torch.rand(2, 3), torch.rand(4, 2, 3)

    def merge(array):
        arrays = [fixed, array] if batched else [array, fixed]
        tensor = map_of(block_of(arrays[0], [5, 1]), block_of(arrays[1], [1, 3]))
        return getattr(tensor, method)("k", fill_value=9).block().values

    assert torch.equal(torch.vmap(merge)(batch), torch.stack([merge(array) for array in batch]))


def test_fake_tensors_get_the_right_shapes():
    samples = [labels("s", [5, 1]), labels("s", [1, 3])]
    with FakeTensorMode():
        blocks = [TensorBlock(torch.empty(2, 3), s, [], Labels.range("p", 3)) for s in samples]
        merged = map_of(*blocks).keys_to_properties("k", fill_value=1)
    assert merged.block().values.shape == (3, 6)


def test_blocks_have_separate_graphs():
    leaves = [torch.rand(2, 2, requires_grad=True) for _ in range(3)]
    arrays = [leaves[0].exp(), leaves[1].exp(), leaves[2].exp(), *torch.rand(3, 2, 2)]
    keys = labels(["group", "k"], [[0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 1]])
    first, mixed, constant = TensorMap(keys, [block_of(a) for a in arrays]).keys_to_samples("k")
    assert not constant.values.requires_grad
    first.values.sum().backward()
    assert leaves[2].grad is None
    mixed.values.sum().backward()
    for leaf in leaves:
        torch.testing.assert_close(leaf.grad, leaf.detach().exp())


def test_results_can_be_changed_in_place_and_respect_grad_mode():
    leaf = torch.ones(2, 1, 2, requires_grad=True)
    tensor = map_of(block_of(leaf))
    tensor.components_to_properties("c0").block().values.mul_(3).sum().backward()
    assert leaf.grad.unique().tolist() == [3]
    for mode in [torch.no_grad, torch.inference_mode]:
        with mode():
            assert not tensor.keys_to_samples("k").block().values.requires_grad


def test_complex_and_lazily_conjugated_values():
    def merge(a, b):
        tensor = map_of(block_of(a.conj(), [2, 0]), block_of(b, [0, 1]))
        return tensor.keys_to_properties("k", 1j).block().values.conj()

    arrays = [torch.rand(2, 2, dtype=torch.complex128, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(merge, arrays)
    assert torch.autograd.gradgradcheck(merge, arrays)


def test_to_is_differentiable():
    leaf = torch.ones(1, 1, requires_grad=True)
    (gradient,) = torch.autograd.grad(map_of(block_of(leaf)).to(torch.float64)[0].values * 2, leaf)
    assert gradient.item() == 2
