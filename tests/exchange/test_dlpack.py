import ctypes as c
import gc
import itertools
import threading
import weakref

import numpy as np
import pytest
import torch
from producers import Deleter, Legacy, Producer, Versioned, capsule_name, new_capsule, struct_in
from support import DTYPES, block_of, run_python

import blockmap
from blockmap import Labels, TensorBlock, from_dlpack, to_dlpack

ROWS = [[0, 1, 2], [3, 4, 5]]


def test_the_array_describes_the_memory():
    source = np.arange(24, dtype=np.int16).reshape(2, 3, 4)[:, ::2, 1:]
    array = from_dlpack(source)
    assert isinstance(array, blockmap.Array)
    assert (array.shape, array.strides, array.dtype) == ((2, 2, 3), (12, 8, 1), torch.int16)
    assert (array.device, array.__dlpack_device__()) == (torch.device("cpu"), (1, 0))
    assert array.data_ptr() == source.ctypes.data == np.asarray(array).ctypes.data
    assert repr(array) == "Array(shape=(2, 2, 3), dtype=torch.int16, device='cpu')"


@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a.T, lambda a: a[1:, ::2], lambda a: a[1, 2, ...], lambda a: a[:0]],
)
@pytest.mark.parametrize("library", [np, torch])
def test_layouts_cross_without_a_copy(library, view):
    source = view(library.arange(12.0).reshape(3, 4))
    array = from_dlpack(source)
    for result in [np.from_dlpack(array), torch.from_dlpack(array), array.to_torch()]:
        assert (result.tolist(), tuple(result.shape)) == (source.tolist(), tuple(source.shape))
        result += 1
        assert result.tolist() == source.tolist()


@pytest.mark.filterwarnings("ignore:.*(ComplexHalf|BComplex32).*")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_crosses_or_is_refused(dtype):
    source = torch.zeros(2, dtype.itemsize, dtype=torch.uint8).view(dtype)
    name = str(dtype).removeprefix("torch.")
    if (
        name.startswith("bits")
        or name in [f"{u}int{n}" for u in ("", "u") for n in range(8)]
        or "e5m3" in name
    ):
        with pytest.raises(BufferError, match=name):
            from_dlpack(source)
        return
    result = from_dlpack(to_dlpack(source)).to_torch()
    assert (result.dtype, result.data_ptr()) == (dtype, source.data_ptr())
    if name != "bcomplex32":
        assert torch.from_dlpack(from_dlpack(source)).dtype == dtype
        assert from_dlpack(source.__dlpack__()).dtype == dtype
    if hasattr(np, name):
        assert np.from_dlpack(from_dlpack(source)).dtype == name


@pytest.mark.parametrize("form", [Legacy, Versioned])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_the_deleter_runs_once_after_the_last_user(order, form):
    producer = Producer(form)
    array = from_dlpack(producer)
    block = TensorBlock(array, Labels.range("s", 2), [], Labels.range("p", 3))
    users = [
        np.asarray(np.from_dlpack(array)[1:]),
        block.values.detach()[:1],
        to_dlpack(array),
        array,
    ]
    assert users[1].data_ptr() == producer.data.ctypes.data
    del array, block
    for index in order:
        assert producer.deletions == 0
        users[index] = None
    assert producer.deletions == 1


@pytest.fixture(scope="module")
def jax():
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    return jax


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_jax_shares_memory_and_ownership(jax, order):
    producer = Producer()
    producer_address = producer.data.ctypes.data
    users = [from_dlpack(producer)]
    users.append(jax.numpy.from_dlpack(users[0]))
    # JAX 0.12 exports its arrays as read-only, which NumPy can share and torch cannot.
    array = from_dlpack(users[1])
    users.append((np if array.read_only else torch).from_dlpack(array))
    del array
    address = from_dlpack(users[2]).data_ptr()
    assert users[1].unsafe_buffer_pointer() == address == producer_address
    for index in order:
        assert producer.deletions == 0
        users[index] = None
        gc.collect()
    assert producer.deletions == 1


def test_jax_takes_what_it_would_refuse_or_abort_on(jax):
    frozen = np.arange(6.0).reshape(2, 3)
    frozen.flags.writeable = False
    undeletable = Producer()
    undeletable.struct.deleter = Deleter()
    for source in [frozen, undeletable]:
        assert jax.numpy.from_dlpack(from_dlpack(source)).tolist() == ROWS
    assert jax.numpy.from_dlpack(from_dlpack(torch.zeros(0, 2))).shape == (0, 2)
    gc.collect()
    labels = Labels("a", jax.numpy.arange(3).reshape(3, 1))
    values = jax.numpy.ones((3, 3), jax.numpy.bfloat16)
    tensor = TensorBlock(values, labels, [], labels).values
    assert torch.equal(tensor, torch.ones(3, 3, dtype=torch.bfloat16))
    is_shared = tensor.data_ptr() == values.unsafe_buffer_pointer()
    assert is_shared != from_dlpack(values).read_only


def test_a_capsule_is_consumed_once():
    capsule = to_dlpack(np.ones(2))
    from_dlpack(capsule)
    assert capsule_name(capsule) == b"used_dltensor"
    with pytest.raises(ValueError, match="consumed already"):
        from_dlpack(capsule)
    with pytest.raises(ValueError, match="expected a DLPack capsule"):
        from_dlpack(torch.Tensor.__dlpack_c_exchange_api__)
    with pytest.raises(AttributeError, match="__dlpack__"):
        from_dlpack([1.0])


@pytest.mark.parametrize("hold", [to_dlpack, from_dlpack])
def test_an_unused_export_is_freed_with_an_exception_pending(hold):
    producer = Producer()
    with pytest.raises(ZeroDivisionError):
        _ = hold(producer), 1 / 0
    assert producer.deletions == 1


@pytest.mark.parametrize("form", [Legacy, Versioned])
def test_either_form_serves_either_consumer(form):
    array = from_dlpack(Producer(form))
    for version, expected in [
        (None, Legacy),
        ((0, 8), Legacy),
        ((1, 0), Versioned),
        ((7, 0), Versioned),
    ]:
        for capsule in [
            array.__dlpack__(max_version=version),
            to_dlpack(array, max_version=version),
        ]:
            assert type(struct_in(capsule)) is expected
            assert struct_in(capsule).tensor.data == array.data_ptr()


def test_a_producer_without_keywords_and_one_that_fails():
    class Old:
        def __dlpack__(self, stream=None):
            return np.ones(2).__dlpack__()

    class Broken:
        def __dlpack__(self, **_):
            raise KeyError("broken")

    assert from_dlpack(Old()).shape == (2,)
    with pytest.raises(KeyError, match="broken"):
        from_dlpack(Broken())


def test_the_exchange_table_is_preferred():
    producer = Producer()

    @c.CFUNCTYPE(c.c_int, c.c_void_p, c.POINTER(c.c_void_p))
    def export(_, out):
        out[0] = c.addressof(producer.struct)
        return 0

    known = (c.c_uint64 * 7)(1 | 3 << 32, 0, 0, c.cast(export, c.c_void_p).value)
    newer = (c.c_uint64 * 2)(2, c.addressof(known))

    class Fast:
        __dlpack_c_exchange_api__ = new_capsule(c.addressof(newer), b"dlpack_exchange_api", None)

    assert np.from_dlpack(from_dlpack(Fast())).tolist() == ROWS
    assert producer.deletions == 1


def test_options_of_an_export():
    array = from_dlpack(np.arange(6.0).reshape(2, 3).T)
    capsule = array.__dlpack__(max_version=(1, 0), copy=True, dl_device=(1, 0))
    assert struct_in(capsule).flags == 2
    assert struct_in(capsule).tensor.data != array.data_ptr()
    assert torch.from_dlpack(capsule).T.tolist() == ROWS
    assert struct_in(array.__dlpack__(copy=False)).tensor.data == array.data_ptr()
    with pytest.raises(BufferError, match=r"to \(2, 0\)"):
        array.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="no stream, got 1"):
        array.__dlpack__(stream=1)
    pinned = from_dlpack(Producer(device_type=3))
    assert pinned.__dlpack_device__() == (3, 0)
    assert struct_in(pinned.__dlpack__(dl_device=(1, 0), copy=False)).tensor.device_type == 1


def test_alignment_copies_only_when_needed():
    source = torch.arange(32.0)
    assert struct_in(to_dlpack(source, 64)).tensor.data == source.data_ptr()
    capsule = to_dlpack(source[1:], 4096, (1, 0))
    assert (struct_in(capsule).tensor.data % 4096, struct_in(capsule).flags) == (0, 2)
    assert torch.equal(torch.from_dlpack(capsule), source[1:])
    for alignment in [3, -1, 2**40]:
        with pytest.raises(ValueError, match=f"got {alignment}"):
            to_dlpack(source, alignment)


def test_offsets_and_missing_or_negative_strides():
    assert np.from_dlpack(from_dlpack(Producer(strides=None))).tolist() == ROWS
    array = from_dlpack(Producer(strides=(-3, 1), byte_offset=24))
    assert np.from_dlpack(array).ctypes.data == array.data_ptr()
    for result in [np.from_dlpack(array), torch.from_dlpack(array), array.to_torch()]:
        assert result.tolist() == ROWS[::-1]


def test_lazy_tensors_are_exported_as_they_read():
    conjugated = torch.tensor([1 + 2j]).conj()
    for source in [conjugated, conjugated.imag, torch._efficientzerotensor(1)]:
        expected = [0.0] if source._is_zerotensor() else source.tolist()
        assert np.from_dlpack(from_dlpack(source)).tolist() == expected


def test_an_export_is_not_disturbed_by_its_tensor():
    source = torch.arange(6.0).reshape(2, 3)
    capsule = to_dlpack(source)
    with pytest.raises(RuntimeError, match="not resizable"):
        source.view(-1).resize_(10**6)
    source.t_().set_(torch.zeros(9))
    assert torch.from_dlpack(capsule).tolist() == ROWS


def test_writing_through_an_export_does_not_change_labels():
    labels = Labels.range("a", 5000)
    np.from_dlpack(from_dlpack(labels.values))[:] = 0
    assert labels.values[7] == 7


def test_tensors_that_cannot_be_shared():
    shrunk = torch.ones(9)
    shrunk.untyped_storage().resize_(4)
    owner = torch.ones(4)
    storage = torch._C._construct_storage_from_data_pointer(owner.data_ptr(), owner.device, 16)
    for source, cause in [
        (torch.ones(1, requires_grad=True), "detached"),
        (torch.ones(1, device="meta"), "got meta"),
        (torch.eye(2).to_sparse(), "sparse"),
        (shrunk, "bytes of storage"),
        (torch.empty(0).set_(storage), "owner cannot be kept alive"),
    ]:
        with pytest.raises(BufferError, match=cause):
            to_dlpack(source)


def test_read_only_memory_is_never_handed_out_writable():
    producer = Producer(flags=1)
    array = from_dlpack(producer)
    assert array.read_only
    assert not np.from_dlpack(array).flags.writeable
    assert from_dlpack(to_dlpack(array, max_version=(1, 0))).read_only
    with pytest.raises(BufferError, match="read-only"):
        array.__dlpack__(copy=False)
    block = TensorBlock(array, Labels.range("s", 2), [], Labels.range("p", 3))
    for tensor in [
        array.to_torch(),
        torch.from_dlpack(array),
        torch.from_dlpack(to_dlpack(array)),
        block.values,
    ]:
        assert tensor.tolist() == ROWS
        tensor.zero_()
    assert producer.data[5] == 5


@pytest.mark.parametrize(
    "fields",
    [
        {"major": 2},
        {"ndim": -1},
        {"shape": None},
        {"shape": (2, -3)},
        {"shape": (2**62, 4)},
        {"strides": (2**60, 1)},
        {"data": None},
        {"code": 99},
        {"bits": 24},
        {"lanes": 2},
        {"device_type": 4},
        {"device_type": 77},
    ],
    ids=str,
)
def test_malformed_structs_are_refused_and_freed(fields):
    producer = Producer(**fields)
    with pytest.raises(BufferError):
        from_dlpack(producer)
    assert producer.deletions == 1


def test_a_failed_constructor_frees_the_producer():
    producer = Producer()
    with pytest.raises(ValueError, match="shape"):
        TensorBlock(producer, Labels.single(), [], Labels.single())
    assert producer.deletions == 1


def test_a_deleter_runs_on_another_thread_without_the_gil():
    source = np.ones((2, 3))
    block = block_of(torch.ones(2, 3))
    values = TensorBlock(source, block.samples, [], block.properties).values
    capsule = to_dlpack(values, max_version=(1, 0))
    struct = struct_in(capsule)
    c.pythonapi.PyCapsule_SetName(c.py_object(capsule), b"used_dltensor_versioned")
    gone = threading.Event()
    watcher = weakref.ref(source, lambda _: gone.set())
    del source, values
    thread = threading.Thread(target=struct.deleter, args=[c.addressof(struct)])
    assert watcher() is not None
    thread.start()
    thread.join()
    assert gone.is_set()


def test_exit_with_live_arrays():
    source = """
        import ctypes, numpy as np, torch, blockmap
        labels = blockmap.Labels.range("a", 2)
        block = blockmap.TensorBlock(np.ones((2, 2)), labels, [], labels)
        kept = [block, blockmap.to_dlpack(block.values), blockmap.from_dlpack(torch.ones(2))]
        kept.append(kept)
        # C frees this one after the interpreter is gone.
        free = ctypes.CDLL(blockmap.utils.library_path).blockmap_free
        ctypes.CDLL(None).__cxa_atexit(free, ctypes.c_void_p(blockmap.data.to_c(block)), None)
    """
    run_python(source)
