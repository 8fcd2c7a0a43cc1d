"""Both executors give what the CPU gives, and never make the host wait."""

import pytest
import torch
from calls import MAPS, placed
from devices import delay, no_synchronisation
from support import DTYPES, assert_same, block_of, build, labels, map_of, random_map
from test_operations import CLOSE, CURVED, LINEAR, small_spec

import blockmap
from blockmap import Labels, TensorBlock, TensorMap


def arrays(tensor):
    return [block.values for block in tensor] + [g.values for b in tensor for _, g in b.gradients()]


@pytest.mark.parametrize("name", MAPS)
def test_results_match_the_cpu_without_synchronisation(name, cuda, executor):
    for seed in range(6):
        spec = random_map(seed, nested=seed == 5 and name in LINEAR)
        tensor, _ = placed(spec, cuda)
        with no_synchronisation():
            result = MAPS[name](blockmap, tensor)
        assert result.device == cuda
        assert_same(result.to("cpu"), MAPS[name](blockmap, build(blockmap, spec)), **CLOSE)
        assert_same(tensor.to("cpu"), spec)


@pytest.mark.parametrize("name", [name for name in MAPS if name not in ("zeros", "ones", "detach")])
def test_derivatives_match_the_cpu_without_synchronisation(name, cuda, executor):
    def derivatives(tensor, inputs):
        def gradient(outputs):
            loss = sum(output.sin().sum() for output in outputs)
            return torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)

        first = gradient(arrays(MAPS[name](blockmap, tensor)))
        return [*first, *gradient(first)]

    spec = small_spec(1, gradients={"positions": {}})
    on_device = placed(spec, cuda, requires_grad=True)
    with no_synchronisation():
        found = derivatives(*on_device)
    assert_same([one.cpu() for one in found], derivatives(*placed(spec, "cpu", True)), **CLOSE)


@pytest.mark.parametrize("name", ["keys_to_properties", "sort", "mean", "multiply", "affine"])
@pytest.mark.parametrize("where", ["cuda", "second"])
def test_a_side_stream_of_any_device(name, where, executor, request):
    device, spec = request.getfixturevalue(where), small_spec(3, dtype=torch.float32)
    tensor, inputs = placed(spec, device)
    MAPS[name](blockmap, tensor)
    contents = [one.clone() for one in inputs]
    for one in inputs:
        one.zero_()
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        delay()
        for one, content in zip(inputs, contents, strict=True):
            one.copy_(content)
        with torch.cuda.device(0):
            result = MAPS[name](blockmap, tensor)
            assert torch.cuda.current_device() == 0
        expected = MAPS[name](blockmap, build(blockmap, spec))
        assert_same(result.to("cpu"), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_moves_bit_for_bit(dtype, cuda, executor):
    generator = torch.Generator().manual_seed(0)
    top = 2 if dtype == torch.bool else 256
    bits = torch.randint(top, (2, 3, 2, 5 * dtype.itemsize), generator=generator).byte()

    def merged(bits):
        blocks = [
            block_of(bits[0].view(dtype), [4, 0, 2]),
            block_of(bits[1].view(dtype), [1, 2, 9]),
        ]
        fill = 1 if dtype in (torch.int16, torch.bfloat16, torch.complex128, torch.bool) else 0
        result = map_of(*blocks).keys_to_properties("k", fill)
        return blockmap.slice(result, "properties", [1, 4, 8])[0].values.view(torch.uint8).cpu()

    assert torch.equal(merged(bits.to(cuda)), merged(bits))


@pytest.mark.parametrize("dtype", [torch.int32, torch.float16, torch.complex64], ids=str)
def test_arithmetic_in_other_dtypes(dtype, cuda, executor):
    tensor = map_of(block_of(torch.arange(12).reshape(4, 3).to(dtype)))
    found, expected = (
        blockmap.sum_over_samples(one * one - one, "s") for one in (tensor.to(cuda), tensor)
    )
    assert_same(found.to("cpu"), expected)


def test_lazy_and_expanded_values(cuda, executor):
    def results(device):
        values = torch.tensor([[1 + 2j, 3 - 4j, 5j]], device=device).expand(4, 3)
        maps = [map_of(block_of(one)) for one in (values, values.conj(), values.conj().imag)]
        moved = [blockmap.sort(one, descending=True) for one in maps]
        return [one.to("cpu") for one in [*moved, blockmap.mean_over_samples(maps[2] * 2, "s")]]

    assert_same(results(cuda), results("cpu"))


@pytest.mark.parametrize("entries", [[(1,), (7,), (0,)], [(7,)]])
def test_keys_that_no_block_has_are_filled(entries, cuda, executor):
    tensor = map_of(block_of(torch.rand(2, 3), [0, 1]), block_of(torch.rand(2, 3), [2, 1]))
    found = tensor.to(cuda).keys_to_properties(labels("k", entries), 9)
    assert_same(found.to("cpu"), tensor.keys_to_properties(labels("k", entries), 9))


def long_groups(dtype):
    """Groups of 1, 2, 3 ... samples and one of thousands, in arrays of many thread blocks."""
    generator = torch.Generator().manual_seed(0)
    systems = torch.cat([torch.arange(30).repeat_interleave(torch.arange(1, 31))] * 2)
    systems = torch.cat([systems, torch.full([20_000], 7)])
    rows = torch.stack([systems, torch.arange(len(systems))], 1)
    samples = Labels(["system", "atom"], rows[torch.randperm(len(rows), generator=generator)])
    blocks = []
    for width in [1, 3]:
        values = torch.rand(len(rows), width, 2, generator=generator, dtype=dtype)
        blocks.append(
            TensorBlock(values, samples, [Labels.range("m", width)], Labels.range("n", 2))
        )
    return map_of(*blocks)


@pytest.mark.parametrize("name", ["mean", "sum", "sum of all", "sort", "multiply", "var"])
def test_large_arrays_and_long_groups(name, cuda, executor):
    tensor = long_groups(torch.float64)
    assert_same(
        MAPS[name](blockmap, tensor.to(cuda)).to("cpu"), MAPS[name](blockmap, tensor), **CLOSE
    )


@pytest.mark.parametrize("executor", ["fused"], indirect=True)
def test_fused_sums_are_accurate_and_repeatable(cuda, executor):
    tensor = long_groups(torch.float32)
    results = [blockmap.sum_over_samples(tensor.to(cuda), "atom").to("cpu") for _ in range(3)]
    exact = blockmap.sum_over_samples(tensor.to(torch.float64), "atom").to(torch.float32)
    assert_same(results[0], exact, rtol=2e-7, atol=0)
    assert_same(results[1:], results[:-1])


def test_the_absolute_value_of_complex_gradients(cuda, executor):
    spec = small_spec(0, dtype=torch.complex128, gradients={"positions": {}})
    expected = CURVED["abs"](blockmap, build(blockmap, spec))
    assert_same(blockmap.abs(placed(spec, cuda)[0]).to("cpu"), expected, **CLOSE)


def test_transforms(cuda, executor):
    def loss(values):
        blocks = [
            TensorBlock(one, rows.to(one.device), [], columns.to(one.device))
            for one, rows in zip(values, samples, strict=True)
        ]
        tensor = map_of(*blocks)
        return blockmap.mean_over_samples(tensor.keys_to_properties("k"), "s")[0].values.sin().sum()

    samples, columns = [labels("s", [3, 0, 2]), labels("s", [0, 1, 3])], Labels.range("p", 2)
    values, gradient = torch.rand(4, 2, 3, 2), torch.func.vmap(torch.func.grad(loss))
    moved = values.to(cuda)
    with no_synchronisation():
        found = gradient(moved)
    torch.testing.assert_close(found.cpu(), gradient(values))


def test_operations_that_return_no_map(cuda, executor):
    spec = small_spec(2)
    tensor, reference = placed(spec, cuda)[0], build(blockmap, spec)
    systems = blockmap.unique_metadata(reference, "samples", "system")
    with no_synchronisation():
        found = blockmap.unique_metadata(tensor, "samples", "system")
        hot = blockmap.one_hot(tensor[0].samples, found)
        assert blockmap.equal_metadata(tensor, blockmap.empty_like(tensor))
        random = blockmap.random_uniform_like(tensor)
        block = blockmap.block_from_array(torch.ones(2, 3, 2, device=cuda))
    assert (found, found.device, block.samples.device) == (systems, cuda, cuda)
    assert torch.equal(hot.cpu(), blockmap.one_hot(reference[0].samples, systems))
    assert blockmap.equal(tensor, tensor.copy())
    assert not blockmap.allclose(tensor, random)


def test_solving(cuda):
    matrix = map_of(block_of(torch.eye(3, dtype=torch.float64) + 0.1)).to(cuda)
    expected = map_of(block_of(torch.rand(2, 3, dtype=torch.float64)))
    targets = matrix @ expected.to(cuda)
    assert_same(blockmap.solve(matrix, targets).to("cpu"), expected, **CLOSE)
    assert_same(blockmap.lstsq(matrix, targets, None).to("cpu"), expected, **CLOSE)


def test_constructors_do_not_synchronise(cuda):
    rows, values = torch.arange(4, device=cuda).int()[:, None], torch.ones(4, 4, device=cuda)
    with no_synchronisation():
        samples, properties, keys = (Labels(name, rows, assume_unique=True) for name in "spk")
        block = TensorBlock(values, samples, [], properties)
        moved = Labels.range("sample", 4).to(cuda)
        block.add_gradient("g", TensorBlock(values, moved, [], properties))
        TensorMap(keys, [block] * 4)
    with pytest.raises(RuntimeError, match="synchronizing"), no_synchronisation():
        samples.position([1])
    assert samples.position([1]) == 1
    with no_synchronisation():
        assert samples.position([2]) == 2


@pytest.mark.parametrize("name", ["keys_to_properties", "mean", "multiply"])
def test_the_host_runs_ahead_of_the_device(name, gpu, executor):
    tensor, _ = placed(small_spec(1), gpu)
    # Two calls in flight leave torch's allocators with enough memory for one.
    delay()
    [MAPS[name](blockmap, tensor) for _ in range(2)]
    torch.cuda.synchronize()
    delay()
    MAPS[name](blockmap, tensor)
    assert not torch.cuda.current_stream().query()


def test_a_captured_graph(gpu, executor):
    def run():
        return blockmap.mean_over_samples(tensor.keys_to_properties(["a", "b"]), "atom")

    (tensor, inputs), graph = placed(small_spec(1), gpu), torch.cuda.CUDAGraph()
    run()
    with torch.cuda.graph(graph):
        result = run()
    for one in inputs:
        one.add_(1)
    expected = run().to("cpu")
    graph.replay()
    assert_same(result.to("cpu"), expected, **CLOSE)
