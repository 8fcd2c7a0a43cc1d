import io

import pytest
import torch
from models import KEYS, TRACEABLE, gradients_of, rebuilt, sample
from support import assert_same, block_of, build, labels, map_of, random_map
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

# Torch 2.11 warns of its own code.
pytestmark = pytest.mark.filterwarnings(
    "ignore:The given buffer is not writable", "ignore:.*LeafSpec"
)

CLOSE = {"rtol": 1e-6, "atol": 1e-9}


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(function, x, **options):
    shapes = blockmap.dynamic_shapes(x)
    return torch.export.export(Module(function), (x,), dynamic_shapes=(shapes,), **options)


@pytest.mark.parametrize("name", TRACEABLE)
def test_an_exported_program_serves_any_samples(name):
    function = TRACEABLE[name]
    program = exported(function, sample(0, (3, 3, 3))).module()
    x = sample(1, (7, 4, 12), requires_grad=True)
    actual, expected = program(x), function(x)
    assert_same(actual, expected, **CLOSE)
    assert_same(gradients_of(actual, x), gradients_of(expected, x), **CLOSE)


@pytest.mark.parametrize("strict", [False, True])
def test_a_program_is_saved_and_loaded(strict):
    file = io.BytesIO()
    torch.export.save(exported(rebuilt, sample(0), strict=strict), file)
    file.seek(0)
    x = sample(1, (2, 8, 3))
    assert_same(torch.export.load(file).module()(x), rebuilt(x), **CLOSE)


def test_a_program_refuses_other_keys():
    program = exported(rebuilt, sample(0)).module()
    with pytest.raises(ValueError, match="tree spec"):
        program(sample(0, keys=KEYS[::-1]))


def test_a_program_checks_the_labels_that_it_makes():
    program = torch.export.export(
        Module(lambda x: len(Labels("a", x)) * x), (torch.arange(3)[:, None],)
    )
    with pytest.raises(ValueError, match=r"\(a=1\)"):
        program.run_decompositions().module()(torch.ones(3, 1, dtype=torch.int64))


def test_an_operation_that_cannot_be_traced_says_so():
    with pytest.raises(ValueError, match="cannot trace sort"):
        exported(blockmap.sort, sample(0))


def test_any_operation_works_on_labels_that_are_constant():
    samples, properties = labels("s", [2, 0, 1]), Labels.range("p", 2)

    def function(values):
        return blockmap.sort_block(TensorBlock(values, samples, [], properties)).values

    program, values = torch.export.export(Module(function), (torch.ones(3, 2),)), torch.rand(3, 2)
    assert_same(program.module()(values), values[[1, 2, 0]])


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_takes_no_labels_of_its_inputs_as_constants(mode):
    def function(x):
        return blockmap.sum_over_samples(x, "system") * 2

    graph = make_fx(function, tracing_mode=mode)(sample(0, gradients={}))
    x = sample(5, gradients={})
    assert_same(graph(x), function(x), **CLOSE)


@pytest.mark.parametrize("seed", range(8))
def test_objects_survive_being_taken_apart(seed):
    x = build(blockmap, random_map(seed, nested=seed % 2 == 0))
    x.set_info('a "key"', "é\n")
    for one in [x, x[0], x.keys, x[0].samples]:
        leaves, tree = pytree.tree_flatten(one)
        rebuilt = pytree.tree_unflatten(leaves, pytree.treespec_loads(pytree.treespec_dumps(tree)))
        assert type(rebuilt) is type(one)
        assert_same(rebuilt, one)
    assert pytree.tree_leaves(x)[0] is x[0].values
    assert pytree.tree_map(torch.clone, x).info() == x.info()


def test_mapping_over_leaves_moves_and_converts():
    for one in [sample(0), sample(0)[0], Labels.single(), map_of()]:
        assert pytree.tree_map(lambda leaf: leaf.to("meta"), one).device == torch.device("meta")
    halved = pytree.tree_map(
        lambda leaf: leaf.half() if leaf.is_floating_point() else leaf, sample(0)
    )
    assert_same(halved, sample(0).to(torch.float16))
    numpy = sample(0).to(array_backend="numpy")
    assert type(pytree.tree_map(torch.clone, numpy)[0].values) is type(numpy[0].values)


def test_leaves_that_do_not_fit_raise_when_the_object_is_used():
    block = block_of(torch.ones(3, 2))
    with pytest.raises(ValueError, match=r"\(s=0\)"):
        _ = pytree.tree_map(torch.zeros_like, block).values
    with pytest.raises(ValueError, match="expected values of shape"):
        TensorMap(Labels.single(), [pytree.tree_map(lambda leaf: leaf[: leaf.shape[1]], block)])
    pytree.tree_leaves(block)[1].zero_()
    assert block.samples == Labels.range("s", 3)
