"""DLPack on CUDA memory: no copy, the right order between streams, and no early reuse."""

import ctypes as c
import gc

import numpy as np
import pytest
import torch
from devices import DELAY, delay, eventually, no_synchronisation, warm_up
from producers import Producer, Versioned, new_capsule, struct_in
from support import block_of, run_python
from test_c_api import LIBRARY, call

import blockmap
from blockmap import Labels, TensorBlock, data, from_dlpack

LEN = 1 << 16
CUDA, PINNED, MANAGED = 2, 3, 13
foreign_warnings = pytest.mark.filterwarnings("default")


class Foreign:
    """A producer that is not a tensor, and follows the protocol as torch does."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.tensor.__dlpack__(stream=stream)


def through_c(source, stream):
    handle = c.c_void_p(data.to_c(block_of(source[:, None])))
    pointer = call("values_on_stream", handle, c.c_void_p(stream))
    LIBRARY.blockmap_free(handle)
    return new_capsule(pointer, b"dltensor_versioned", None)


EXPORTS = {
    "array": lambda source, stream: from_dlpack(source).__dlpack__(stream=stream),
    "copy": lambda source, stream: from_dlpack(source).__dlpack__(stream=stream, copy=True),
    "c": through_c,
}


def read_after_export(export, device, is_ordered=True):
    """What a consumer sees of zeros that a delayed producer turns into ones."""
    source, seen = torch.zeros(2, LEN, device=device)
    producer, consumer = torch.cuda.Stream(device), torch.cuda.Stream(device)
    warm_up(device)
    with torch.cuda.stream(producer):
        delay()
        with no_synchronisation():
            capsule = export(source.fill_(1), consumer.cuda_stream if is_ordered else -1)
    with torch.cuda.stream(consumer):
        return seen.copy_(torch.from_dlpack(capsule).flatten()).cpu().unique().tolist()


@pytest.mark.parametrize("how", EXPORTS)
@pytest.mark.parametrize("where", ["cuda", "second"])
def test_a_consumer_waits_for_a_delayed_producer(how, where, request):
    assert read_after_export(EXPORTS[how], request.getfixturevalue(where)) == [1]


def test_without_the_ordering_the_consumer_reads_too_early(gpu):
    assert read_after_export(EXPORTS["array"], gpu, is_ordered=False) == [0]


def test_an_export_does_not_block_the_host(gpu):
    source, consumer = torch.zeros(LEN, device=gpu), torch.cuda.Stream()
    warm_up(gpu)
    delay()
    from_dlpack(Foreign(source)).__dlpack__(stream=consumer.cuda_stream)
    assert not consumer.query()


@pytest.mark.parametrize(
    "offer",
    [from_dlpack, torch.utils.dlpack.to_dlpack, lambda source: from_dlpack(Foreign(source))],
    ids=["array", "capsule", "protocol"],
)
def test_an_import_waits_for_a_delayed_producer(offer, cuda):
    source, seen = torch.zeros(2, LEN, device=cuda)
    warm_up(cuda)
    with torch.cuda.stream(torch.cuda.Stream()):
        delay()
        offered = offer(source.fill_(1))
    with torch.cuda.stream(torch.cuda.Stream()):
        with no_synchronisation():
            tensor = from_dlpack(offered).to_torch()
        assert tensor.data_ptr() == source.data_ptr()
        assert seen.copy_(tensor).cpu().unique().tolist() == [1]


def test_an_import_passes_the_current_stream(cuda):
    producer, side = Foreign(torch.ones(2, 3, device=cuda)), torch.cuda.Stream()
    from_dlpack(producer)
    with torch.cuda.stream(side):
        axes = Labels.range("s", 2).to(cuda), [], Labels.range("p", 3).to(cuda)
        assert TensorBlock(producer, *axes).values.data_ptr() == producer.tensor.data_ptr()
    assert producer.streams == [1, side.cuda_stream]


def test_special_streams(cuda):
    source = torch.arange(3.0, device=cuda)
    for stream in [None, -1, 1, 2]:
        capsule = from_dlpack(source).__dlpack__(stream=stream)
        assert struct_in(capsule).tensor.data == source.data_ptr()
    for stream in [0, -2]:
        with pytest.raises(ValueError, match=f"-1, 1, 2 or a handle, got {stream}"):
            from_dlpack(source).__dlpack__(stream=stream)
    assert np.from_dlpack(from_dlpack(source), device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="on another device"):
        from_dlpack(source).__dlpack__(dl_device=(1, 0), copy=False)


def test_memory_is_not_reused_while_a_consumer_reads_it(cuda):
    seen, consumer = torch.zeros(LEN, device=cuda), torch.cuda.Stream()
    warm_up(cuda)
    capsule = from_dlpack(torch.ones(LEN, device=cuda)).__dlpack__(stream=consumer.cuda_stream)
    with torch.cuda.stream(consumer):
        delay()
        seen.copy_(torch.from_dlpack(capsule))
    del capsule
    others = [torch.empty(LEN, device=cuda).fill_(-1) for _ in range(8)]
    consumer.synchronize()
    assert seen.cpu().unique().tolist() == [1]
    assert others[0][0] == -1


def test_a_producer_gets_its_memory_back_only_when_it_has_been_read(gpu):
    memory = torch.ones(6, dtype=torch.float64, device=gpu)
    producer = Producer(data=memory.data_ptr(), device_type=CUDA)
    tensor = from_dlpack(producer).to_torch()
    warm_up(gpu)
    delay()
    del tensor
    assert producer.deletions == 0
    eventually(lambda: producer.deletions == 1)
    assert torch.cuda.current_stream().query()


@pytest.mark.parametrize(("strides", "start"), [((-3, 1), 3), ((1, -2), 4), ((0, -1), 2)])
@pytest.mark.parametrize("misalignment", [0, 3])
def test_layouts_that_torch_cannot_view_are_copied(strides, start, misalignment, cuda):
    memory = torch.zeros(64, dtype=torch.uint8)
    memory[misalignment:][:48] = torch.arange(6.0).double().view(torch.uint8)
    memory = memory.to(cuda)
    address = memory.data_ptr() + misalignment + 8 * start
    array = from_dlpack(Producer(strides=strides, data=address, device_type=CUDA))
    expected = [[start + i * strides[0] + j * strides[1] for j in range(3)] for i in range(2)]
    assert array.to_torch().tolist() == torch.from_dlpack(array).tolist() == expected


def test_read_only_memory_is_copied_for_torch(cuda):
    memory = torch.ones(6, dtype=torch.float64, device=cuda)
    array = from_dlpack(Producer(flags=1, data=memory.data_ptr(), device_type=CUDA))
    assert array.to_torch().add_(1).sum() == torch.from_dlpack(array).add_(1).sum() == 12
    assert memory.sum() == 6


def test_pinned_and_managed_memory(cuda):
    # Both sides can reach pinned memory, so it can play the part of managed memory.
    memory = torch.arange(6.0).double().pin_memory()
    for kind, device in [(PINNED, torch.device("cpu")), (MANAGED, cuda)]:
        array = from_dlpack(Producer(data=memory.data_ptr(), device_type=kind))
        assert array.__dlpack_device__() == (kind, 0)
        assert np.from_dlpack(array).ctypes.data == memory.data_ptr()
        for tensor in [array.to_torch(), torch.from_dlpack(array)]:
            assert (tensor.device, tensor.data_ptr(), tensor.sum()) == (
                device,
                memory.data_ptr(),
                15,
            )


def test_memory_from_c_reaches_python_through_its_wrapper(cuda):
    origin = data.register_origin("test-cuda")
    data.register_external_data_wrapper(origin, data.ExternalCudaArray)
    memory, side = torch.zeros(2, 3, dtype=torch.float64, device=cuda), torch.cuda.Stream()
    producer = Producer(Versioned, data=memory.data_ptr(), device_type=CUDA)
    axes = [c.c_void_p(data.to_c(Labels.range(*axis).to(cuda))) for axis in [("s", 2), ("p", 3)]]
    memory.fill_(0)
    warm_up(cuda)
    with torch.cuda.stream(side):
        delay()
        memory.fill_(2)
    array = (c.c_void_p * 2)(*axes)
    made = call("block_new", c.byref(producer.struct), origin, array, c.c_size_t(2))
    values = data.from_c(made.value).values
    for handle in [made, *axes]:
        LIBRARY.blockmap_free(handle)
    assert (values.data_ptr(), values.cpu().sum(), producer.deletions) == (memory.data_ptr(), 12, 0)
    del values
    gc.collect()
    eventually(lambda: producer.deletions == 1)


def heap_in_use():
    class Statistics(c.Structure):
        _fields_ = (("earlier", c.c_size_t * 7), ("in_use", c.c_size_t), ("later", c.c_size_t * 2))

    return c.CFUNCTYPE(Statistics)(("mallinfo2", c.CDLL(None)))().in_use


def test_ten_thousand_exchanges_leak_nothing(cuda):
    def exchange():
        array = from_dlpack(Foreign(torch.empty(256, device=cuda)))
        array.to_torch()
        torch.from_dlpack(array.__dlpack__(stream=side.cuda_stream))
        array.__dlpack__(stream=-1)

    def run(count):
        for _ in range(count):
            exchange()
        eventually(lambda: torch.cuda.memory_allocated() <= allocated)
        return heap_in_use()

    gc.collect()
    side, allocated = torch.cuda.Stream(), torch.cuda.memory_allocated()
    before = run(10_000)
    # The smallest allocation takes 32 bytes.
    assert run(10_000) - before < 10_000 * 30


def test_a_process_can_end_while_memory_waits_for_the_device(gpu):
    source = f"""
        import torch, blockmap
        array = blockmap.from_dlpack(torch.ones(3, device="cuda"))
        torch.cuda._sleep({5 * DELAY})
        blockmap.data.ExternalCudaArray(array.__dlpack__(), object())
        print("ended")
    """
    assert run_python(source) == "ended\n"


@foreign_warnings
def test_cupy_both_ways(cupy, gpu):
    source, seen = cupy.zeros((LEN, 1), "float32"), cupy.zeros((LEN, 1), "float32")
    axes = Labels.range("s", LEN).to(gpu), [], Labels.range("p", 1).to(gpu)
    source.fill(1)
    cupy.copyto(seen, source + 0)
    warm_up(gpu)
    theirs = cupy.cuda.Stream(non_blocking=True)
    with theirs:
        with torch.cuda.stream(torch.cuda.ExternalStream(theirs.ptr)):
            delay()
        source.fill(2)
        block = TensorBlock(source, *axes)
    assert block.values.data_ptr() == source.data.ptr
    assert block.values.cpu().unique().tolist() == [2]

    delay()
    block.values.fill_(3)
    # This stream is destroyed before the array that was made on it.
    with cupy.cuda.Stream(non_blocking=True):
        back = cupy.from_dlpack(from_dlpack(block.values))
        cupy.copyto(seen, back)
        assert np.unique(seen.get()).tolist() == [3]
    assert back.data.ptr == source.data.ptr


@foreign_warnings
def test_reversed_and_managed_arrays_of_cupy(cupy, gpu):
    source = cupy.arange(6.0).reshape(2, 3)
    assert from_dlpack(source[::-1, ::-1]).to_torch().tolist() == [[5, 4, 3], [2, 1, 0]]
    managed = cupy.ndarray((2, 3), "float64", cupy.cuda.malloc_managed(48))
    managed[...] = source
    array = from_dlpack(managed)
    assert array.to_torch().data_ptr() == cupy.from_dlpack(array).data.ptr == managed.data.ptr
    assert array.to_torch().tolist() == np.from_dlpack(array).tolist() == source.tolist()


@foreign_warnings
def test_jax_both_ways(jax, gpu):
    source = jax.numpy.arange(6.0).reshape(2, 3) * 2
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = from_dlpack(source).to_torch()
        assert tensor.data_ptr() == source.unsafe_buffer_pointer()
        assert tensor.tolist() == [[0, 2, 4], [6, 8, 10]]

        result = torch.zeros(LEN, device=gpu)
        warm_up(gpu)
        delay()
        back = jax.numpy.from_dlpack(blockmap.from_dlpack(result.fill_(1)))
    assert np.unique(np.asarray(back)).tolist() == [1]
    assert back.unsafe_buffer_pointer() == result.data_ptr()
