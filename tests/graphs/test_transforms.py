import pytest
import torch
from models import SYSTEMS, sample
from support import TORCH, assert_same
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

CLOSE = {"rtol": 1e-7, "atol": 1e-9}
TEMPLATE = sample(3, (3, 2, 4))
ARRAYS = [leaf for leaf in pytree.tree_leaves(TEMPLATE) if leaf.is_floating_point()]
POINT = torch.cat([array.flatten() for array in ARRAYS])


def flat(x):
    return blockmap.remove_gradients(x.components_to_properties("m"))


def square(x):
    """Well-conditioned systems of equations."""
    values = x[0].values[:2, 0, :2] + 5 * torch.eye(2)
    rows = Labels.range("i", 2)
    return TensorMap(Labels.single(), [TensorBlock(values, rows, [], rows)])


OPERATIONS = {
    "keys_to_properties": lambda x: x.keys_to_properties("a", 1.0),
    "keys_to_samples": lambda x: x.keys_to_samples("a"),
    "components_to_properties": lambda x: x.components_to_properties("m"),
    "join": lambda x: blockmap.join([x, x], "properties", add_dimension="copy"),
    "slice": lambda x: blockmap.split(x, "samples", [SYSTEMS, [1, 0]]),
    "sort": blockmap.sort,
    "sum": lambda x: blockmap.sum_over_samples(x, "atom"),
    "mean": lambda x: blockmap.mean_over_properties(x, "n"),
    "std": lambda x: blockmap.std_over_samples(x, ["system", "atom"]),
    "arithmetic": lambda x: abs(x * x - x) ** 1.5 / (x + 9),
    "dot": lambda x: x.components_to_properties("m") @ flat(x),
    "solve": lambda x: blockmap.solve(square(x), square(x * x)),
    "dimensions": lambda x: blockmap.append_dimension(x, "samples", "extra", 1).copy(),
    "like": lambda x: blockmap.ones_like(x) * blockmap.make_contiguous(x.to(torch.float64)),
}


def as_function(operation):
    def function(point):
        parts = point.split([array.numel() for array in ARRAYS])
        parts = iter(part.reshape(array.shape) for part, array in zip(parts, ARRAYS, strict=True))
        x = pytree.tree_map(
            lambda leaf: next(parts) if leaf.is_floating_point() else leaf, TEMPLATE
        )
        leaves = pytree.tree_leaves(operation(x))
        return torch.cat([leaf.flatten() for leaf in leaves if leaf.is_floating_point()])

    return function


@pytest.fixture(params=OPERATIONS)
def function(request):
    return as_function(OPERATIONS[request.param])


def test_derivatives_agree_with_autograd(function):
    jacobian = torch.autograd.functional.jacobian(function, POINT)
    assert jacobian.any()
    assert_same(torch.func.jacrev(function)(POINT), jacobian, **CLOSE)
    assert_same(torch.func.jacfwd(function)(POINT), jacobian, **CLOSE)
    gradient = torch.func.grad(lambda point: function(point).sum())(POINT)
    assert_same(gradient, jacobian.sum(0), **CLOSE)


def test_vmap_agrees_with_a_loop(function):
    points = torch.stack([POINT, POINT.flip(0), 2 * POINT])
    assert_same(torch.vmap(function)(points), torch.stack(list(map(function, points))), **CLOSE)


def test_inference_mode_leaves_training_possible(function):
    with torch.inference_mode():
        expected = function(POINT.clone())
    point = POINT.clone().requires_grad_()
    result = function(point)
    result.sum().backward()
    assert_same(result, expected, **CLOSE)
    assert point.grad.any()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradient(function, reentrant):
    plain, saved = (POINT.clone().requires_grad_() for _ in range(2))
    function(plain).square().sum().backward()
    checkpoint(function, saved, use_reentrant=reentrant).square().sum().backward()
    assert_same(saved.grad, plain.grad, **CLOSE)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in sorted(set(OPERATIONS) - {"like"})
        for dtype in [torch.float32, torch.bfloat16, torch.float16]
        if name != "solve" or dtype == torch.float32  # Torch solves in no narrower type.
    ],
)
def test_autocast_changes_only_the_precision(name, dtype):
    function, point = as_function(OPERATIONS[name]), POINT.to(dtype).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        result = OPERATIONS[name](TEMPLATE.to(dtype))
    assert_same(result, OPERATIONS[name](TEMPLATE.to(dtype)), check_dtype=False, rtol=0.1, atol=0.1)
    if dtype != torch.float16:  # Which torch's own `cat` refuses under this autocast.
        with torch.autocast("cpu", torch.bfloat16):
            loss = function(point).sum()
        assert torch.autograd.grad(loss, point)[0].dtype == dtype


class Potential(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Sequential(
            torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1)
        ).double()

    def energies(self, positions, samples):
        block = TensorBlock(self.network(positions), samples, [], Labels.single())
        x = TensorMap(Labels.single(), [block])
        return blockmap.sum_over_samples(x * x, "atom").block().values

    def forward(self, positions, samples):
        return -torch.func.grad(lambda at: self.energies(at, samples).square().sum())(positions)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo's, at a graph break.
def test_training_on_forces_under_compile_gives_the_gradients_of_eager(backend):
    model = Potential()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    if TORCH == (2, 11):  # It has no sizes that depend on data inside `torch.func.grad`.
        with pytest.raises(AssertionError, match="Expected FakeTensor"):
            compiled(torch.ones(5, 3, dtype=torch.float64), sample(0)[0].samples)
        torch.compiler.reset()
        compiled = torch.compile(model, dynamic=True, backend=backend)
    for seed, count in enumerate([6, 11]):
        samples = sample(seed, (count, 2, 2))[0].samples
        positions = torch.randn(count, 3, dtype=torch.float64, requires_grad=True)
        energy = model.energies(positions, samples).square().sum()
        forces = -torch.autograd.grad(energy, positions, create_graph=True)[0]
        expected = torch.autograd.grad(forces.square().sum(), list(model.parameters()))
        loss = compiled(positions.detach(), samples).square().sum()
        assert_same(torch.autograd.grad(loss, list(model.parameters())), expected, **CLOSE)


def test_a_second_backward_pass_through_a_compiled_graph_raises():
    model, samples = Potential(), sample(0)[0].samples
    positions = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    energy = torch.compile(model.energies, fullgraph=True, backend="aot_eager")(positions, samples)
    with pytest.raises(RuntimeError, match=r"double backward|create_graph"):  # noqa: PT012
        forces = torch.autograd.grad(energy.sum(), positions, create_graph=True)[0]
        forces.square().sum().backward()


def test_transforms_and_checkpoints_inside_a_compiled_graph():
    def inner(scale, x):
        block = TensorBlock(x[0].values * scale, x[0].samples, x[0].components, x[0].properties)
        return blockmap.mean_over_samples_block(block, ["system", "atom"]).values.sin().sum()

    def function(scales, x):
        batched = torch.vmap(lambda scale: inner(scale, x))(scales)
        with torch.autocast("cpu", torch.bfloat16):
            return batched + checkpoint(inner, scales[0], x, use_reentrant=False)

    scales, x = torch.rand(3, dtype=torch.float64, requires_grad=True), sample(0)
    actual = torch.compile(function, fullgraph=True, backend="aot_eager")(scales, x)
    expected = function(scales, x)
    assert_same(actual, expected, **CLOSE)
    assert_same(*(torch.autograd.grad(one.sum(), scales) for one in [actual, expected]), **CLOSE)
    with torch.inference_mode():
        compiled = torch.compile(
            lambda x: x.keys_to_samples("a") * 2, fullgraph=True, backend="aot_eager"
        )
        assert_same(compiled(x), x.keys_to_samples("a") * 2)
