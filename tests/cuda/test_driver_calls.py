"""Which calls reach the driver, and in what order. Only the stand-in can tell."""

import collections
import ctypes as c
import gc

import pytest
import torch
from calls import MAPS, placed
from devices import eventually
from producers import Producer, new_capsule
from standin import recording
from support import block_of, map_of
from test_cuda_exchange import CUDA, MANAGED, Foreign, through_c
from test_operations import CURVED, small_spec

import blockmap
from blockmap import Labels, from_dlpack

LEGACY, PER_THREAD, ALL = 1, 2, "all"


@pytest.fixture(autouse=True)
def _quiet(driver):
    """Nothing from another test is released during this one."""
    gc.collect(1)
    gc.disable()
    yield
    gc.enable()


def waits(calls):
    """Each stream that was made to wait, with what for. The host must not have waited."""
    assert not {"synchronize", "wait_on_host"} & {name for name, *_ in calls}
    events, found = {}, []
    for name, *numbers in calls:
        if name in ("record", "record_all"):
            events[numbers[1]] = numbers[2] if name == "record" else ALL
        elif name == "wait":
            found.append((numbers[2], events[numbers[1]]))
    return found


def counts(calls):
    return collections.Counter(name for name, *_ in calls)


def foreign(memory, kind=CUDA):
    return Producer(data=memory.data_ptr(), device_type=kind)


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
@pytest.mark.parametrize(
    "export", [lambda x, stream: from_dlpack(x).__dlpack__(stream=stream), through_c]
)
def test_an_export_makes_the_consumer_wait(device, export):
    source, ours, theirs = torch.ones(2, device=device), *map(torch.cuda.Stream, [device] * 2)
    handle = theirs.cuda_stream
    cases = {None: LEGACY, 1: LEGACY, 2: PER_THREAD, handle: handle, -1: None}
    for asked, waiter in (cases | {ours.cuda_stream: None}).items():
        with torch.cuda.stream(ours), torch.cuda.device(0), recording() as calls:
            from_dlpack(export(source, asked))
        assert waits(calls) == ([(waiter, ours.cuda_stream)] if waiter else [])
        assert {numbers[0] for _, *numbers in calls} == {source.device.index}


def test_an_array_remembers_the_stream_that_made_it():
    source, (first, later, theirs) = (
        torch.ones(2, device="cuda"),
        [torch.cuda.Stream() for _ in "abc"],
    )
    with recording() as calls:
        with torch.cuda.stream(first):
            array = from_dlpack(source)
            array.to_torch()
        with torch.cuda.stream(later):
            array.to_torch()
            array.__dlpack__(stream=theirs.cuda_stream)
    first, later, theirs = (stream.cuda_stream for stream in (first, later, theirs))
    assert waits(calls) == [(later, first), (theirs, first), (theirs, later)]


def test_what_an_import_waits_for():
    source, ours, theirs = torch.ones(6, device="cuda").double(), *map(torch.cuda.Stream, [0, 0])

    @c.CFUNCTYPE(c.c_int, c.c_void_p, c.POINTER(c.c_void_p))
    def export(_, out):
        out[0] = c.addressof(foreign(source).struct)
        return 0

    @c.CFUNCTYPE(c.c_int, c.c_int, c.c_int, c.POINTER(c.c_void_p))
    def work_stream(kind, index, out):
        out[0] = theirs.cuda_stream
        return 0

    functions = [c.cast(function, c.c_void_p).value for function in (export, work_stream)]
    table = (c.c_uint64 * 7)(1 | 3 << 32, 0, 0, functions[0], 0, 0, functions[1])

    class Fast:
        __dlpack_c_exchange_api__ = new_capsule(c.addressof(table), b"dlpack_exchange_api", None)

    for producer, expected in [
        (Foreign(source), []),
        (Fast(), [(ours.cuda_stream, theirs.cuda_stream)]),
        (torch.utils.dlpack.to_dlpack(source), [(ours.cuda_stream, ALL)]),
    ]:
        with torch.cuda.stream(ours), recording() as calls:
            from_dlpack(producer).to_torch()
        assert waits(calls) == expected


def test_the_host_waits_for_managed_memory_if_no_stream_is_named():
    array = from_dlpack(foreign(memory := torch.ones(6).double(), MANAGED))
    for options, expected in [({}, 1), ({"stream": 1}, 0), ({"stream": -1}, 0)]:
        with recording() as calls:
            array.__dlpack__(**options)
        assert counts(calls)["wait_on_host"] == expected
    assert array.data_ptr() == memory.data_ptr()


def test_exported_memory_outlives_the_work_and_the_stream_of_its_consumer(driver):
    stream, allocated = c.c_uint64(), torch.cuda.memory_allocated()
    driver.cudaStreamCreateWithPriority(c.byref(stream), 0, 0)
    capsule = from_dlpack(torch.ones(99, device="cuda")).__dlpack__(stream=stream.value)
    assert driver.cudaStreamDestroy(stream) == 0
    driver.standin_set_busy(True)
    del capsule
    assert torch.cuda.memory_allocated() > allocated
    driver.standin_set_busy(False)
    eventually(lambda: torch.cuda.memory_allocated() <= allocated)


def test_memory_that_stays_on_its_stream_is_freed_at_once(driver):
    allocated = torch.cuda.memory_allocated()
    driver.standin_set_busy(True)
    torch.from_dlpack(from_dlpack(torch.ones(99, device="cuda")))
    assert torch.cuda.memory_allocated() == allocated


@pytest.mark.parametrize("is_capturing", [False, True])
def test_a_deleter_runs_after_the_work_that_was_queued(is_capturing, driver):
    memory = torch.ones(6, device="cuda").double()
    producer = foreign(memory)
    tensor = from_dlpack(producer).to_torch()
    driver.standin_set_busy(True)
    driver.standin_set_capturing(c.c_uint64(LEGACY), is_capturing)
    with recording() as calls:
        del tensor
    driver.standin_set_capturing(c.c_uint64(LEGACY), False)
    assert (producer.deletions, counts(calls)["record_all"]) == (0, 0 if is_capturing else 1)
    driver.standin_set_busy(False)
    from_dlpack(foreign(memory)).to_torch()
    eventually(lambda: producer.deletions == 1)


def test_events_are_destroyed(driver):
    before, side = driver.standin_live_events(), torch.cuda.Stream()
    array = from_dlpack(Foreign(torch.ones(2, device="cuda")))
    array.__dlpack__(stream=side.cuda_stream)
    assert driver.standin_live_events() > 0
    del array
    eventually(lambda: driver.standin_live_events() <= before)


def test_a_device_that_does_not_exist():
    producer = Producer(device_type=CUDA, device_id=5)
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        from_dlpack(producer).to_torch()
    assert producer.deletions == 1


def test_labels_are_uploaded_once_when_they_are_asked_for():
    with recording() as calls:
        subject = Labels.range("a", 1000).to("cuda")
        subject.union(subject).position([5])
    assert calls == []
    with recording() as calls:
        subject.values, subject.column("a")
    assert [call for call in calls if call[0] != "aten"] == [("upload", 4000)]


def test_labels_that_were_never_read_order_their_streams():
    rows, side = torch.ones(1, 1, device="cuda").int(), torch.cuda.Stream()
    subject = Labels("a", rows, assume_unique=True)
    with torch.cuda.stream(side), recording() as calls:
        assert subject.values.shape == (1, 1)
    assert waits(calls) == [(side.cuda_stream, LEGACY), (LEGACY, side.cuda_stream)]


SEVERAL_CALLS = {"affine", "subtract", "reflected", "matmul"}
CASES = {name: call for name, call in MAPS.items() if name not in SEVERAL_CALLS} | {
    "add": lambda m, t: t + t,
    "scale": lambda m, t: t / 3,
    "multiply": lambda m, t: t * t,
    "divide": lambda m, t: t / t,
    "join samples": lambda m, t: m.join([t, t], "samples", add_dimension="i"),
    "sort samples": lambda m, t: m.sort(t, "samples", descending=True),
}
PARTLY_ATEN = {*CURVED, "sort", "dot", "zeros", "ones", "contiguous"} - {"multiply"}


@pytest.mark.parametrize("name", CASES)
def test_one_upload_and_few_launches_for_a_call(name, executor):
    side = torch.cuda.Stream()
    for seed in range(4):
        tensor, _ = placed(small_spec(seed, gradients={"positions": {}, "scale": {}}), "cuda")
        with torch.cuda.stream(side), recording() as calls:
            CASES[name](blockmap, tensor)
        found = counts(calls)
        assert set(found) <= {"upload", "aten", "launch"}
        assert {call[2] for call in calls if call[0] == "launch"} <= {side.cuda_stream}
        if executor == "aten":
            assert (found["upload"] <= 1, found["launch"]) == (True, 0)
        elif name not in PARTLY_ATEN:
            assert (found["upload"] <= 1, found["launch"] <= 2, found["aten"]) == (True, True, 0)


def test_complex_gradients_take_one_upload():
    tensor, _ = placed(small_spec(0, dtype=torch.complex128, gradients={"a": {}, "b": {}}), "cuda")
    with recording() as calls:
        blockmap.abs(tensor)
    assert (counts(calls)["upload"], counts(calls)["pageable_upload"]) == (1, 0)


@pytest.mark.parametrize("executor", ["fused"], indirect=True)
@pytest.mark.parametrize(
    "function",
    [
        lambda t: t.keys_to_properties("k"),
        lambda t: blockmap.slice(t, "samples", [2, 0]),
        lambda t: blockmap.slice(t, "properties", [1]),
        lambda t: blockmap.mean_over_samples(t, "s"),
    ],
)
def test_backward_takes_one_launch_for_an_array(function, executor):
    inputs = [torch.ones(300, 2, device="cuda", requires_grad=True) for _ in range(3)]
    blocks = [block_of(one, range(i, 900, 3)) for i, one in enumerate(inputs)]
    outputs = [block.values for block in function(map_of(*blocks))]
    seeds = [torch.ones_like(output) for output in outputs]
    with recording() as calls:
        torch.autograd.grad(outputs, inputs, seeds)
    assert counts(calls) == {"upload": len(outputs), "launch": len(outputs)}
