import copy
import gc
import io
import pickle
import weakref

import numpy as np
import pytest
import torch
from producers import Producer
from support import arrays_of, assert_same, block_of, build, map_of, random_map, script, to_bytes

import blockmap
from blockmap import Labels, TensorBlock, TensorMap, data
from blockmap.io import create_numpy_array, create_torch_array

S, P = Labels.range("s", 2), Labels.range("p", 3)


def block(values):
    return TensorBlock(values, S, [], P)


def matrix(dtype=np.float64):
    return np.arange(6).astype(dtype).reshape(2, 3)


def test_a_numpy_array_comes_back_as_the_same_object_and_is_then_released():
    for source in [
        matrix(),
        matrix(np.uint16),
        np.asfortranarray(matrix()),
        np.broadcast_to(1.0, (2, 3)),
    ]:
        tensor = map_of(block(source))
        assert (
            tensor[0].values is tensor.to("cpu")[0].values is copy.copy(tensor)[0].values is source
        )
    watcher = weakref.ref(source)
    del source, tensor
    assert watcher() is None


def misaligned():
    source = np.zeros(49, np.uint8)[1:].view(np.float64).reshape(2, 3)
    source[:] = matrix()
    return source


def field_of_a_record():
    source = np.zeros((2, 3), [("x", "f8"), ("flag", "u1")])["x"]
    source[:] = matrix()
    return source


@pytest.mark.parametrize(
    "source", [matrix()[::-1], matrix(">f8"), misaligned(), field_of_a_record()]
)
def test_a_layout_that_torch_cannot_view_is_copied_once(source):
    subject = block(source)
    assert subject.values is subject.values
    assert np.array_equal(subject.values, source)
    assert not np.shares_memory(subject.values, source)
    subject.values[0, 0] = 42
    assert subject.copy().values[0, 0] == 42


TRANSFORMS = [
    lambda t: t.keys_to_properties("a", 1.5),
    lambda t: t.keys_to_samples(["b", "a"]),
    lambda t: t.components_to_properties("m"),
    lambda t: t.copy(),
    lambda t: t.to(torch.float32),
    copy.deepcopy,
]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("origin", ["numpy", "test-transforms"])
def test_transforms_keep_the_origin_and_give_the_same_numbers(origin, transform):
    data.register_external_data_wrapper("test-transforms", data.ExternalCpuArray)
    seed = next(s for s in range(99) if len(random_map(s).blocks[0].components) == 2)
    spec = random_map(seed, nested=True)
    expected = transform(build(blockmap, spec))
    for one in arrays_of(spec):
        one.values = blockmap.from_dlpack(one.values).with_origin(origin)
    result = transform(build(blockmap, spec))
    assert data.data_origin_name(data.data_origin(result)) == origin
    assert isinstance(result[0].gradient("positions").gradient("cell").values, np.ndarray)
    assert_same(result.to(array_backend="torch"), expected)


def test_backends_share_memory_both_ways():
    values = torch.ones(2, 3)
    tensor = map_of(block(values)).to(array_backend="numpy")
    assert tensor[0].values.ctypes.data == values.data_ptr()
    assert type(tensor.keys.values) is type(tensor[0].samples.values) is np.ndarray
    back = tensor.to(arrays="torch")
    assert back[0].values.data_ptr() == values.data_ptr()
    assert type(back.keys.values) is torch.Tensor
    conjugated = block(torch.full((2, 3), 1j).conj()).to(array_backend="numpy")
    assert conjugated.values[0, 0] == -1j


def test_numpy_labels():
    source = np.array([[3, 1], [2, 0]])
    labels = Labels(np.array(["a", "b"]), source)
    source[:] = 0
    assert labels == labels.to("cpu", array_backend="torch")
    results = [labels.values, labels["a"], labels[1].values, labels.select(labels[::-1])]
    results += labels.union_and_mapping(labels)[1:]
    assert {type(result) for result in results} == {np.ndarray}
    assert [r.tolist() for r in results] == [
        [[3, 1], [2, 0]],
        [3, 2],
        [2, 0],
        [1, 0],
        [0, 1],
        [0, 1],
    ]
    with pytest.raises(ValueError, match="read-only"):
        labels.values[0] = 9
    assert labels.append("c", np.arange(2)).values.shape == (2, 3)
    assert Labels.range("a", 0, "numpy").values.shape == (0, 1)
    assert type(Labels.single().values) is torch.Tensor


def test_files_and_pickles_of_numpy_blocks():
    tensor = map_of(block(matrix()))
    for result in [
        pickle.loads(pickle.dumps(tensor)),
        blockmap.load_buffer(tensor.save_buffer(), "numpy"),
    ]:
        assert type(result[0].values) is np.ndarray
        assert np.array_equal(result[0].values, matrix())


def test_a_read_only_numpy_array_reaches_torch_only_as_a_copy():
    @script
    def values_of(block: TensorBlock) -> torch.Tensor:
        return block.values

    source = matrix()
    source.flags.writeable = False
    subject = block(source)
    assert subject.values is source
    for tensor in [
        subject.to(array_backend="torch").values,
        values_of(subject),
        subject.copy().values,
    ]:
        tensor[:] = 0
    assert np.array_equal(source, matrix())
    assert values_of(block(matrix())).tolist() == matrix().tolist()


def test_numpy_labels_follow_their_values_with_a_warning():
    numpy_labels = Labels("s", np.array([[0], [1]]))
    with pytest.warns(blockmap.DeviceWarning, match=r"\[s\] were moved to meta"):
        moved = TensorBlock(torch.ones(2, 3, device="meta"), numpy_labels, [], P.to("meta"))
    with pytest.warns(blockmap.DeviceWarning):
        assert TensorMap(numpy_labels, [moved, moved]).keys.device == moved.samples.device
    assert TensorBlock(torch.ones(2, 3), numpy_labels, [], P).samples.values.shape == (2, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: block(matrix()).to("meta"), ValueError, "only be on the CPU"),
        (lambda: S.to("meta", array_backend="numpy"), ValueError, "only be on the CPU"),
        (
            lambda: block(torch.ones(2, 3, requires_grad=True)).to(arrays="numpy"),
            ValueError,
            "detach",
        ),
        (lambda: block(matrix()).to(torch.bfloat16), ValueError, "NumPy has no dtype"),
        (
            lambda: map_of(block(matrix()), block(torch.ones(2, 3))),
            ValueError,
            'origin "numpy", got "torch"',
        ),
        (lambda: block(matrix(object)), BufferError, "DLPack"),
        (lambda: block(np.ma.masked_equal(matrix(), 1)), TypeError, "mask"),
        (lambda: TensorBlock(matrix(), S.to("meta"), [], P), ValueError, "one device"),
        (lambda: data.data_origin_name(10**6), ValueError, "no origin"),
        (lambda: data.register_origin(""), ValueError, "name of an origin"),
        (lambda: data.register_external_data_wrapper("numpy", print), ValueError, "foreign"),
        (lambda: data.ExternalCudaArray(matrix(), None), ValueError, "cuda device, got cpu"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def foreign(producer, name):
    return block(blockmap.from_dlpack(producer).with_origin(data.register_origin(name)))


def test_an_origin_needs_a_wrapper_that_returns_an_array():
    subject = foreign(Producer(), "test-wrappers")
    assert data.register_origin("test-wrappers") == data.data_origin(subject)
    with pytest.raises(ValueError, match="origin 'test-wrappers', which has no wrapper"):
        subject.values  # noqa: B018
    data.register_external_data_wrapper("test-wrappers", lambda array, parent: [parent])
    with pytest.raises(TypeError, match="got list"):
        subject.values  # noqa: B018
    parents = []
    data.register_external_data_wrapper(
        data.data_origin(subject), lambda array, parent: parents.append(parent) or array.to_torch()
    )
    assert subject.values.sum() == 15
    assert parents[0] is subject


def test_views_of_an_external_array_keep_its_owner_and_copies_do_not():
    data.register_external_data_wrapper("test-views", data.ExternalCpuArray)
    producer = Producer()
    subject = foreign(producer, "test-views")
    watcher, values = weakref.ref(subject), subject.values
    assert type(values) is data.ExternalCpuArray
    assert values.ctypes.data == producer.data.ctypes.data
    view, copies = np.asarray(values)[1].reshape(3, 1), [values.copy(), values + 1, values.sum()]
    del subject, values
    gc.collect()
    assert (producer.deletions, watcher() is None, view.sum()) == (0, False, 12)
    del view
    assert (producer.deletions, watcher(), copies[2]) == (1, None, 15)
    assert not foreign(Producer(flags=1), "test-views").values.flags.writeable


@pytest.mark.parametrize("create", [create_numpy_array, create_torch_array])
def test_loading_into_the_callers_arrays(create, tmp_path):
    tensor = build(blockmap, random_map(7, nested=True))
    for saved, suffix in [(tensor, ""), (tensor[0], "_block")]:
        saved.save(tmp_path / "file")
        for form, source in [
            ("", tmp_path / "file"),
            ("", io.BytesIO(to_bytes(saved))),
            ("_buffer", saved.save_buffer()),
        ]:
            made = []

            def record(shape, dtype, made=made):
                made.append(create(shape, dtype))
                return made[-1]

            loaded = getattr(blockmap.io, f"load{suffix}{form}_custom_array")(source, record)
            assert (loaded if suffix else loaded[0]).values is made[0]
            assert_same(loaded.to(array_backend="torch"), saved)


def frozen(array):
    array.flags.writeable = False
    return array


SHARED = torch.zeros(2, 2)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (torch.zeros(4, 1), r"shape \[2, 2\], got \[4, 1\]"),
        (np.zeros((2, 2)), "expected torch.float32, got torch.float64"),
        (torch.zeros(2, 2, device="meta"), "got meta"),
        (torch.zeros(2, 2).T, "contiguous"),
        (torch._neg_view(torch.zeros(2, 2)), "plain"),
        (np.zeros((2, 2), "f4")[::-1], "contiguous"),
        (np.zeros((2, 2), ">f4"), "byte order"),
        (frozen(np.zeros((2, 2), "f4")), "read-only"),
        (torch.zeros(2, 2, requires_grad=True), "require grad"),
        (SHARED, "share memory"),
        (None, "expected an array, got None"),
    ],
)
def test_what_a_callback_returns_is_checked_before_any_write(second, message):
    arrays = iter([SHARED, second])
    buffer = map_of(*[block_of(torch.ones(2, 2))] * 2).save_buffer()
    with pytest.raises((ValueError, TypeError), match=message):
        blockmap.io.load_buffer_custom_array(buffer, lambda *_: next(arrays))
    assert SHARED.sum() == 0


def test_an_exception_in_a_callback_reaches_the_caller_unchanged():
    error = KeyboardInterrupt("stop")

    def fail(shape, dtype):
        raise error

    with pytest.raises(KeyboardInterrupt) as caught:
        blockmap.io.load_block_buffer_custom_array(block(matrix()).save_buffer(), fail)
    assert caught.value is error
    with pytest.raises(IndexError):
        S[5]
