import copy
import io
import itertools

import numpy as np
import pytest
import torch
from support import (
    Rows,
    arrays_of,
    assert_same,
    assert_second_derivatives,
    block_of,
    build,
    gradient_of,
    jit_load,
    jit_save,
    labels,
    map_of,
    random_map,
    script,
)

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

CLOSE = {"rtol": 1e-9, "atol": 1e-9}


def systems(m, t):
    return build(m, Rows(["system"], [(0,), (-1,), (7,)]))


def weights(m, t):
    blocks = []
    for block in t.blocks():
        shape = 2, len(block.properties)
        values = torch.ones(shape, dtype=torch.float64, device=t.device).cumsum(1)
        rows = m.Labels.range("w", 2).to(t.device)
        blocks.append(m.TensorBlock(values, rows, [], block.properties))
    result = m.TensorMap(t.keys, blocks)
    return result.to(array_backend="numpy") if type(t[0].values) is np.ndarray else result


def bare(m, t):
    return m.remove_gradients(t)


def full(m, t):
    return m.drop_empty_blocks(t)


# Each takes a library and a map. These carry gradients of gradients too.
LINEAR = {
    "join samples": lambda m, t: m.join([t, m.multiply(t, 2)], "samples", add_dimension="i"),
    "join properties": lambda m, t: m.join([t, t], "properties", add_dimension="i"),
    "join renamed": lambda m, t: m.join(
        [t, m.rename_dimension(t, "properties", "n", "q")], "properties"
    ),
    "join union": lambda m, t: m.join(
        [m.drop_blocks(t, build(m, Rows(["a"], [(0,)]))), t], "samples", "union", "i"
    ),
    "slice": lambda m, t: m.slice(t, "samples", systems(m, t)),
    "slice properties": lambda m, t: m.slice(t, "properties", m.Labels.range("n", 2)),
    "split": lambda m, t: m.split(t, "samples", [systems(m, t), m.Labels.range("atom", 2)])[1],
    "sort": lambda m, t: m.sort(t, descending=True),
    "filter": lambda m, t: m.filter_blocks(t, build(m, Rows(["l"], [(0,), (1,), (99,)])), True),
    "sum": lambda m, t: m.sum_over_samples(t, "atom"),
    "sum of all": lambda m, t: m.sum_over_samples(t, ["atom", "system"]),
    "sum properties": lambda m, t: m.sum_over_properties(t, "n"),
    "mean": lambda m, t: m.mean_over_samples(t, "system"),
    "mean properties": lambda m, t: m.mean_over_properties(t, ["n", "z"]),
    "affine": lambda m, t: m.divide(m.add(m.subtract(m.multiply(t, 3), 1), t), 7),
    "subtract": lambda m, t: m.subtract(t, m.multiply(t, 0.5)),
    "dot": lambda m, t: m.dot(t, weights(m, t)),
    "append": lambda m, t: m.append_dimension(t, "samples", "x", 3),
    "insert and remove": lambda m, t: m.remove_dimension(
        m.insert_dimension(t, "keys", 1, "x", 0), "keys", "x"
    ),
    "permute": lambda m, t: m.permute_dimensions(t, "properties", [1, 0]),
    "rename": lambda m, t: m.rename_dimension(t, "samples", "atom", "moved_atom"),
    "contiguous": lambda m, t: m.make_contiguous(t),
}
CURVED = {
    "multiply": lambda m, t: m.multiply(t, m.add(t, 1)),
    "divide": lambda m, t: m.divide(t, m.add(m.pow(t, 2), 1)),
    "abs": lambda m, t: m.abs(t),
    "var": lambda m, t: m.var_over_samples(t, "atom"),
    "std": lambda m, t: m.std_over_samples(t, ["system", "atom"]),
    "var properties": lambda m, t: m.var_over_properties(t, "z"),
    "std properties": lambda m, t: m.std_over_properties(t, ["n", "z"]),
}
OPERATORS = {
    "reflected": lambda m, t: 1 + (3 - t) * np.float64(2) + 2**t - 3 / (abs(-t) + 1) ** 2,
    "matmul": lambda m, t: (t / 2) @ weights(m, t),
}
OTHERS = {
    "zeros": lambda m, t: m.zeros_like(t),
    "ones": lambda m, t: m.ones_like(t, t[0].gradients_list()[:1] or None),
    "detach": lambda m, t: m.detach(m.requires_grad(t)),
    "unique": lambda m, t: m.unique_metadata(t, "samples", ["atom", "system"]),
    "one_hot": lambda m, t: m.one_hot(
        t.keys, build(m, Rows(["l"], [(v,) for v in (99, -7, 0, 1, 2)]))
    ),
    "compare": lambda m, t: [m.equal(t, t.copy()), m.allclose(t, m.add(t, 1)), m.is_contiguous(t)],
    "metadata": lambda m, t: [
        m.equal_metadata(t, bare(m, t), "all", flag) for flag in (True, False)
    ],
    "from array": lambda m, t: m.block_from_array(torch.ones(2, 3, 1, 2), ["a", "b"]),
}
DIFFERENTIABLE = LINEAR | CURVED | OPERATORS


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", [*LINEAR, *CURVED, *OTHERS])
def test_results_match_the_peer(name, seed, peer):
    spec = random_map(seed)
    # The peer fails on empty blocks in these, divides the gradients of a mean by their own number
    # of rows, and misplaces the divisors of a mean over properties if there are components.
    is_mean = name.split()[0] in ("mean", "var", "std")
    if is_mean or name in ("sort", "sum of all", "sum properties", "divide", "multiply", "abs"):
        kept = [i for i, block in enumerate(spec.blocks) if block.values.numel()]
        spec.keys.entries = [spec.keys.entries[i] for i in kept]
        spec.blocks = [spec.blocks[i] for i in kept]
        if not kept:
            pytest.skip("every block is empty")

    def result(lib):
        tensor = build(lib, spec)
        tensor = bare(lib, tensor) if is_mean else tensor
        if is_mean and "properties" in name and tensor.component_names:
            tensor = tensor.components_to_properties(tensor.component_names)
        return (LINEAR | CURVED | OTHERS)[name](lib, tensor)

    assert_same(result(blockmap), result(peer), **CLOSE)


def test_real_files_match_the_peer(real_files, peer):
    for path in [path for path in real_files if path.stem not in ("block", "keys")]:

        def results(m, path=path):
            t = m.load(str(path))
            first = m.Labels.range(t.sample_names[0], 2)
            joined = m.join([t, t], "properties", add_dimension="i")
            summed = m.sum_over_samples(t, t.sample_names[-1])
            return [joined, summed, m.slice(t, "samples", first), m.multiply(t, t), m.sort(t)]

        assert_same(results(blockmap), results(peer), **CLOSE)


def small_spec(seed, **options):
    while True:
        spec = random_map(seed, **options)
        if 40 < sum(block.values.numel() for block in arrays_of(spec)) < 400:
            return spec
        seed += 100


def moved(spec, step):
    """The values after a step along the `moved = 1` rows of the gradient `scale`."""
    spec = copy.deepcopy(spec)
    for block in spec.blocks:
        gradient = block.gradients.pop("scale")
        for row, (sample, which) in enumerate(gradient.samples.entries):
            block.values[sample] += step * (which == 1) * gradient.values[row]
    return build(blockmap, spec)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_stored_gradients_match_finite_differences(name, seed):
    spec, operation = small_spec(seed, gradients={"scale": {}}), DIFFERENTIABLE[name]
    ends = [operation(blockmap, moved(spec, step)) for step in (1e-6, -1e-6)]
    for block, after, before in zip(operation(blockmap, build(blockmap, spec)), *ends, strict=True):
        gradient = block.gradient("scale")
        rows = gradient.samples["moved"] == 1
        dense = torch.zeros_like(block.values)
        dense.index_add_(0, gradient.samples["sample"][rows], gradient.values[rows])
        torch.testing.assert_close(
            dense, (after.values - before.values) / 2e-6, rtol=1e-5, atol=1e-6
        )


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_autograd_to_second_order(name):
    spec = small_spec(1, gradients={"positions": {}})
    blocks = arrays_of(spec)

    def function(*arrays):
        for block, array in zip(blocks, arrays, strict=True):
            block.values = array
        result = DIFFERENTIABLE[name](blockmap, build(blockmap, spec))
        parts = [part for block in result for part in (block, block.gradient("positions"))]
        return torch.cat([part.values.flatten() for part in parts]).sin()

    arrays = [block.values.detach().requires_grad_() for block in blocks]
    assert torch.autograd.gradcheck(function, arrays, fast_mode=True, check_forward_ad=True)
    assert_second_derivatives(function, arrays)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_numpy_meta_and_float32_agree_and_inputs_do_not_change(name):
    spec, operation = small_spec(2, nested=name in LINEAR), DIFFERENTIABLE[name]
    tensor = build(blockmap, copy.deepcopy(spec))
    expected = operation(blockmap, tensor)
    result = operation(blockmap, tensor.to(array_backend="numpy"))
    assert all(type(block.values) is np.ndarray for block in result)
    assert_same(result.to(array_backend="torch"), expected)
    assert_same(tensor, spec)
    if name not in ("dot", "matmul"):
        assert repr(operation(blockmap, tensor.to("meta"))) == repr(expected)
        single = operation(blockmap, tensor.to(torch.float32))
        assert_same(single.to(torch.float64), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", CURVED)
def test_curved_operations_refuse_nested_gradients(name):
    with pytest.raises(ValueError, match="gradients of gradients work only in linear"):
        CURVED[name](blockmap, build(blockmap, random_map(0, nested=True)))


@pytest.mark.parametrize(
    "name", ["slice", "split", "sort", "sum", "abs", "std", "append", "filter"]
)
def test_info_is_kept_and_empty_maps_work(name):
    for tensor in [build(blockmap, random_map(0)), TensorMap(Labels.empty(["a", "l", "b"]), [])]:
        tensor.set_info("a", "b")
        assert DIFFERENTIABLE[name](blockmap, tensor).info() == {"a": "b"}


def test_variance_is_accurate_with_a_large_mean():
    values = 1e4 + torch.randn(200_000, 2, generator=torch.Generator().manual_seed(0))
    expected = values.double().var(0, correction=0).float()[None]
    result = blockmap.var_over_samples_block(block_of(values), "s").values
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("columns", [[0], [2], [1, 2], [0, 2]])
def test_slicing_columns_of_every_layout(columns):
    cube = torch.arange(27.0).reshape(3, 3, 3)
    for order in itertools.permutations(range(3)):
        for values in [cube.permute(order), cube.permute(order)[0], cube.permute(order)[:1, :1]]:
            result = blockmap.slice_block(block_of(values), "properties", columns)
            assert torch.equal(result.values, values[..., columns])


def test_a_missing_block_counts_as_zero():
    def numbered(keys):
        return TensorMap(labels("k", keys), [block_of(torch.full((1, 1), float(k))) for k in keys])

    result = blockmap.subtract(numbered([1, 2]), 2 * numbered([3, 2]), "union")
    assert [(key["k"], block.values.item()) for key, block in result.items()] == [
        (1, 1),
        (2, -2),
        (3, -6),
    ]


def test_solving_recovers_the_weights():
    matrix = map_of(block_of(torch.eye(3, dtype=torch.float64) + 0.1))
    expected = map_of(block_of(torch.rand(2, 3, dtype=torch.float64)))
    targets = matrix @ expected
    assert_same(blockmap.solve(matrix, targets), expected, **CLOSE)
    assert_same(blockmap.lstsq(matrix, targets, 1e-12), expected, **CLOSE)


class Model(torch.nn.Module):
    def forward(self, tensor: TensorMap) -> TensorMap:
        joined = blockmap.join([tensor, blockmap.multiply(tensor, 2)], "samples", add_dimension="i")
        blockmap.allclose_raise(joined, joined, atol=1e-3)
        parts = blockmap.split(blockmap.sort(joined), "samples", [Labels.range("i", 2)])
        return blockmap.add(blockmap.sum_over_samples(parts[0] + parts[0], ["i", "atom"]), 0.5)


def test_scripted_operations_survive_saving():
    buffer, tensor = io.BytesIO(), build(blockmap, random_map(3))
    jit_save(script(Model()), buffer)
    assert_same(jit_load(io.BytesIO(buffer.getvalue()))(tensor), Model()(tensor))
    assert_same(torch.ops.blockmap.sort(tensor), blockmap.sort(tensor))


@pytest.mark.parametrize("name", blockmap._operations.__all__)
def test_each_function_can_itself_be_scripted(name):
    assert f"blockmap::{name}(" in str(script(getattr(blockmap, name)).graph)


ONE = map_of(block_of(torch.ones(2, 2)))
OTHER = map_of(block_of(torch.ones(2, 2), [0, 5]))
NO_PROPERTY = TensorBlock(torch.ones(2, 0), Labels.range("s", 2), [], Labels.empty("p"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: ONE + OTHER,
            blockmap.NotEqualError,
            r"block 0 \(k=0\): the samples differ at entry 1: \(s=1\) and \(s=5\)",
        ),
        (lambda: ONE * map_of(ONE[0], ONE[0]), ValueError, r"only one of the maps has \(k=1\)"),
        (
            lambda: blockmap.equal_raise(ONE, 2 * ONE),
            ValueError,
            r"differ at \[0, 0\]: 1.0 and 2.0",
        ),
        (lambda: blockmap.join([ONE, ONE], "samples"), ValueError, "add_dimension"),
        (lambda: blockmap.join([ONE, OTHER], "rows"), ValueError, "`axis`: expected one of"),
        (lambda: blockmap.join([ONE, OTHER.to(torch.float64)], "samples"), ValueError, "one dtype"),
        (lambda: blockmap.join_blocks([ONE[0], NO_PROPERTY], "samples"), ValueError, "in length"),
        (lambda: blockmap.slice_block(ONE[0], "samples", [0, 0]), ValueError, "unique"),
        (lambda: blockmap.slice_block(ONE[0], "samples", [2]), IndexError, "out of range"),
        (lambda: blockmap.sum_over_samples(ONE, "x"), ValueError, "no dimension 'x'"),
        (lambda: blockmap.solve(ONE, ONE), ValueError, "singular"),
        (lambda: blockmap.add(ONE, "1"), TypeError, "`B`: expected a TensorMap or a real number"),
        (lambda: ONE + "1", TypeError, "unsupported operand"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.complex64])
@pytest.mark.parametrize("equal_nan", [False, True])
def test_comparisons_agree_with_torch_on_special_values(dtype, equal_nan):
    numbers = [0.0, -0.0, 1.0, 1.0625, 1.25, -1.0, torch.inf, -torch.inf, torch.nan]
    for a, b in itertools.product(numbers, repeat=2):
        arrays = [torch.tensor([[2.0, number]], dtype=dtype) for number in (a, b)]
        blocks = [block_of(array) for array in arrays]
        assert blockmap.equal_block(*blocks) == torch.equal(*arrays)
        for rtol, atol in [(0, 0), (0.21, 0), (0, 0.1), (0, torch.inf)]:
            expected = torch.allclose(*arrays, rtol, atol, equal_nan)
            assert blockmap.allclose_block(*blocks, rtol, atol, equal_nan) == expected, (a, b)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_the_first_of_many_differences_is_named(dtype):
    left = torch.full((300_000, 2, 3), 2**24, dtype=dtype)
    right = left.clone()
    right[170_001, 1, 2:] = right[170_002:] = 2**24 - 1
    with pytest.raises(
        blockmap.NotEqualError, match=r"at \[170001, 1, 2\]: 16777216.* and 16777215"
    ):
        blockmap.allclose_block_raise(block_of(left), block_of(right), 0, 0)


@pytest.mark.parametrize(
    "call", [lambda x: x + 1, lambda x: x * 2, lambda x: x / 2, lambda x: x**3, lambda x: 3**x]
)
def test_what_torch_cannot_compute_is_its_own_error_and_no_panic(call, capfd):
    tensor = map_of(block_of(torch.zeros(1, 1, dtype=torch.uint8).view(torch.bits8)))
    with pytest.raises(RuntimeError) as caught:
        call(tensor)
    assert "bug in blockmap" not in str(caught.value)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("dtypes", [(torch.float32, torch.float64), (torch.float64, torch.float32)])
def test_changing_the_precision_rounds_as_torch_does(dtypes):
    special = torch.tensor([1e300, -1e-300, 1e-40, torch.nan, -0.0], dtype=torch.float64)
    values = torch.cat([torch.randn(300_000, dtype=torch.float64), special])[:, None].to(dtypes[0])
    block = block_of(values)
    block.add_gradient("g", gradient_of(block))
    converted = map_of(block, block).to(dtypes[1])[1]
    assert_same(converted.values, values.to(dtypes[1]))
    assert_same(converted.gradient("g").values, torch.ones(1, 1, dtype=dtypes[1]))


def test_constants_do_not_depend_on_what_their_memory_held():
    tensor = map_of(*[block_of(torch.full((300_000, 4), 7.0))] * 2)
    for create, value in [(blockmap.ones_like, 1), (blockmap.zeros_like, 0)] * 2:
        assert all(block.values.eq(value).all() for block in create(tensor))


def test_long_sums_of_wide_rows():
    values = torch.rand(40, 5000)
    total = blockmap.sum_over_samples_block(block_of(values), "s").values
    assert_same(total, values.double().sum(0, keepdim=True).float(), rtol=1e-7, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rows", [0, 100_000])
@pytest.mark.parametrize("call", [lambda x, y: abs(x), lambda x, y: x**2, lambda x, y: x / y])
def test_functions_of_each_element_give_the_bits_of_torch(call, rows, dtype):
    special = torch.tensor([0.0, -0.0, 1e-40, -1e30, torch.inf, -torch.inf, torch.nan])
    pairs = torch.cat([torch.randn(rows, 2), torch.cartesian_prod(special, special)[:rows]])
    arrays = [column[:, None].to(dtype).contiguous() for column in pairs.T]
    actual, expected = call(*(map_of(block_of(one)) for one in arrays))[0].values, call(*arrays)
    assert_same(actual, expected)
    assert torch.equal(actual.signbit() | actual.isnan(), expected.signbit() | expected.isnan())
