import pickle

import numpy as np
import pytest
import torch
from models import SYSTEMS, TRACEABLE, gradients_of, rebuilt, sample
from support import assert_same, block_of, build, labels, map_of, random_map, run_python, script
from torch._dynamo.testing import CompileCounterWithBackend

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

CLOSE = {"rtol": 1e-6, "atol": 1e-9}


def whole(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


@pytest.mark.parametrize("name", TRACEABLE)
def test_one_graph_serves_any_samples_with_the_values_and_gradients_of_eager(name):
    function, counter = TRACEABLE[name], CompileCounterWithBackend("aot_eager")
    compiled = whole(function, counter, dynamic=True)
    for seed, counts in enumerate([(3, 3, 3), (7, 4, 12), (2, 9, 5)]):
        x = sample(seed, counts, requires_grad=True)
        actual, expected = compiled(x), function(x)
        assert_same(actual, expected, **CLOSE)
        assert_same(gradients_of(actual, x), gradients_of(expected, x), **CLOSE)
    assert counter.frame_count == 1


@pytest.mark.parametrize("seed", range(6))
def test_random_maps_with_empty_blocks_and_nested_gradients(seed):
    def function(x):
        merged = x.keys_to_samples("b", 2.0, seed < 3).keys_to_properties("a", -1.0, seed % 3 == 0)
        return blockmap.mean_over_samples(2 * merged - merged, "atom")

    x = build(blockmap, random_map(seed, nested=seed % 3 == 0))
    assert_same(whole(function, "eager")(x), function(x), **CLOSE)


def test_one_source_runs_eagerly_scripted_and_under_inductor():
    compiled, scripted = whole(rebuilt, "inductor", dynamic=True), script(rebuilt)
    for seed, counts in enumerate([(4, 4, 4), (9, 3, 6)]):
        x = sample(seed, counts, requires_grad=True)
        expected = rebuilt(x)
        gradients = gradients_of(rebuilt(x), x)
        for actual in [compiled(x), blockmap.wrap(scripted(x))]:
            assert type(actual) is TensorMap
            assert actual.info() == {"unit": "eV"}
            assert_same(actual, expected, **CLOSE)
            assert_same(gradients_of(actual, x), gradients, **CLOSE)


def test_other_keys_compile_again():
    def function(x):
        return x.block(l=0, a=6).values + len(x[0]) * len(x[1].samples)

    counter = CompileCounterWithBackend("eager")
    compiled = whole(function, counter, dynamic=True)
    for count, keys in enumerate([[(0, 1), (0, 6)], [(0, 6), (0, 1)]], start=1):
        x = sample(0, (4, 5), keys)
        assert_same(compiled(x), function(x))
        assert counter.frame_count == count


def test_a_change_to_an_input_is_seen():
    compiled = whole(lambda x: x[0].values * float(x.get_info("scale")), "eager")
    x = sample(0)
    for scale in [2, 3]:
        x.set_info("scale", str(scale))
        assert_same(compiled(x), x[0].values * scale)


def test_labels_in_a_module_serve_as_keys_and_as_axes():
    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.keys, self.properties = labels(["l", "a"], [[1, 6], [0, 1]]), labels("out", [3, 9])
            self.layers = torch.nn.ModuleList(torch.nn.Linear(3, 2).double() for _ in range(2))

        def forward(self, x):
            blocks = []
            for key, layer in zip(self.keys, self.layers, strict=True):
                block = x.block(key)
                values = layer(block.values)
                blocks.append(TensorBlock(values, block.samples, block.components, self.properties))
            return TensorMap(self.keys, blocks).keys_to_samples("a")

    head, x = Head(), sample(0)
    assert_same(whole(head)(x), head(x), **CLOSE)


def test_results_are_ordinary_objects_and_feed_other_graphs():
    x, counter = sample(0), CompileCounterWithBackend("eager")
    double = whole(lambda x: x * 2, counter)
    assert_same(double(double(x)), x * 4)
    assert counter.frame_count == 1
    assert_same(pickle.loads(pickle.dumps(double(x))), x * 2)
    assert_same(torch.ops.blockmap.abs(double(x)), abs(x * 2))
    assert repr(double(x)) == repr(x)


def test_writing_to_label_values_changes_no_labels():
    def function(x):
        return x[0].samples.values.zero_(), x[0].samples

    x = sample(0)
    compiled = whole(function)
    for _ in range(2):
        assert compiled(x)[1] == sample(0)[0].samples


def test_moving_to_a_device():
    result = whole(lambda x: x.to("meta").keys_to_samples("a"))(sample(0))
    assert result.device == result[0].values.device == torch.device("meta")
    assert result[0].samples.to("cpu") == sample(0).keys_to_samples("a")[0].samples


def test_long_float32_sums_are_as_accurate_as_eager():
    x = map_of(block_of(torch.full((200_000, 2), 0.1)))
    assert_same(
        whole(lambda x: blockmap.sum_over_samples(x, "s"))(x), blockmap.sum_over_samples(x, "s")
    )


def set_note(x):
    x.set_info("note", "seen")
    return x


BREAKING = {
    "sort": blockmap.sort,
    "std": lambda x: blockmap.std_over_samples(x, "atom"),
    "dot": lambda x: blockmap.dot(
        x, blockmap.remove_gradients(blockmap.slice(x, "samples", SYSTEMS))
    ),
    "select": lambda x: x[0].samples.select(SYSTEMS),
    "entry": lambda x: x[0].values * x[0].samples[1]["atom"],
    "file": lambda x: blockmap.load_buffer(x.save_buffer()),
    "numpy": lambda x: (x.to(array_backend="numpy") * 2).to(array_backend="torch"),
    "loop": lambda x: [blockmap.sort_block(block).values * 2 for block in x],
}


@pytest.mark.parametrize("name", BREAKING)
def test_other_operations_break_the_graph(name):
    def function(x):
        return BREAKING[name](x.components_to_properties("m") * 2), x + 1

    x = sample(0)
    assert_same(torch.compile(function, backend="aot_eager")(x), function(x), **CLOSE)
    torch.compiler.reset()
    with pytest.raises(torch._dynamo.exc.Unsupported, match="blockmap cannot trace"):
        whole(function)(x)


def test_everything_works_without_fullgraph_too():
    x = sample(0)
    for name in ["rebuilt", "slice"]:
        assert_same(torch.compile(TRACEABLE[name], backend="eager")(x), TRACEABLE[name](x), **CLOSE)
    assert torch.compile(set_note, backend="eager")(x) is x
    assert x.info() == {"note": "seen"}


def test_numpy_blocks_stay_numpy():
    x = sample(0).to(array_backend="numpy")
    result = torch.compile(lambda x: x * 2, backend="eager")(x)
    assert type(result[0].values) is np.ndarray
    assert np.array_equal(result[0].values, 2 * x[0].values)


def repeated_samples(values, entries):
    return TensorBlock(values, Labels("s", entries), [], Labels.range("p", 2)).values.sum()


def gradient_of_no_sample(values, entries):
    block = TensorBlock(values, Labels.range("s", 3), [], Labels.range("p", 2))
    block.add_gradient("g", TensorBlock(values, Labels("sample", entries), [], block.properties))
    return block.gradient("g").values.sum()


def sum_of_other_samples(values, entries):
    left, right = (
        TensorMap(Labels.single(), [TensorBlock(values, samples, [], Labels.range("p", 2))])
        for samples in [Labels.range("s", 3), Labels("s", entries)]
    )
    return (left + right).block().values.sum()


def keys_in_another_order(values, entries):
    block = TensorBlock(values, Labels.range("s", 3), [], Labels.range("p", 2))
    left = TensorMap(Labels.range("k", 3), [block] * 3)
    return (left * TensorMap(Labels("k", entries), [block] * 3))[0].values.sum()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize(
    ("function", "entries", "message"),
    [
        (repeated_samples, [0, 1, 1], "more than once|twice|repeat|unique"),
        (repeated_samples, [0, 1, 2**40], "32 bits"),
        (gradient_of_no_sample, [0, 1, 3], "refers to sample 3"),
        (sum_of_other_samples, [0, 2, 1], "the samples differ at entry 1"),
        (keys_in_another_order, [0, 2, 1], "in the same order"),
    ],
)
def test_invalid_labels_raise_even_if_only_the_values_are_used(function, entries, message, backend):
    compiled, values = whole(function, backend), torch.ones(3, 2)
    valid = torch.tensor([[0], [1], [2]])
    assert compiled(values, valid) == function(values, valid)
    with pytest.raises(ValueError, match=message):
        compiled(values, torch.tensor(entries).unsqueeze(1))


def test_an_invalid_shape_raises_as_it_does_eagerly():
    compiled = torch.compile(repeated_samples, backend="eager", dynamic=True)
    assert compiled(torch.ones(3, 2), torch.arange(3).unsqueeze(1)) == 6
    with pytest.raises(ValueError, match="expected values of shape"):
        compiled(torch.ones(4, 2), torch.arange(3).unsqueeze(1))


def test_a_size_that_only_the_plan_knows_is_checked_too():
    def function(x, values):
        block = blockmap.sum_over_samples_block(x[0], "atom")
        return TensorBlock(values, block.samples, [], Labels.single()).values.sum()

    x = sample(0)
    count = len(blockmap.sum_over_samples_block(x[0], "atom"))
    assert whole(function)(x, torch.ones(count, 1)) == count
    with pytest.raises(RuntimeError):
        whole(function)(x, torch.ones(count + 1, 1))


@pytest.mark.parametrize("first", ["", "import torch._dynamo"])
def test_importing_leaves_dynamo_alone_and_either_order_works(first):
    printed = run_python(f"""
        import sys, torch
        {first}
        import blockmap
        print("torch._dynamo" in sys.modules)
        function = lambda values: blockmap.Labels("a", values).values + 1
        print(torch.compile(function, fullgraph=True, backend="eager")(torch.tensor([[4]])).item())
    """)
    assert printed.split() == [str(bool(first)), "5"]


def test_an_input_that_was_reshaped_in_place_is_refused():
    x = sample(0)
    x[0].values.transpose_(0, 2)
    with pytest.raises((ValueError, RuntimeError), match="expected values of shape"):
        torch.compile(lambda x: x[0].values * 2, backend="eager")(x)
