"""The limits, in a process that has little memory and little time."""

import io
import struct
import zipfile

import numpy as np
import pytest
import torch
from support import archive_of, block_of, gradient_of, map_of, members, run_python, to_bytes

import blockmap
from blockmap import Labels

CAPPED = """
    import resource, sys, torch, blockmap

    def cap(spare):
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))
"""


def header(descr, shape):
    text = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text


def small_block():
    block = block_of(torch.ones(1, 1))
    block.add_gradient("g", gradient_of(block))
    return members(to_bytes(block))


def nested(depth):
    named = small_block()
    for level in range(2, depth + 1):
        for name in ["values.npy", "samples.npy"]:
            named["gradients/g/" * level + name] = named[f"gradients/g/{name}"]
    return archive_of(named)


def replaced(name, content):
    return archive_of(small_block() | {name: content}, compression=zipfile.ZIP_DEFLATED)


def dimensions(count):
    return replaced(
        "samples.npy", header([(f"d{i}", "<i4") for i in range(count)], (1,)) + bytes(4 * count)
    )


def claiming(length):
    """A small archive whose directory says that the values inflate to `length` bytes."""
    start = header("<u1", (1, length))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (small_block() | {"values.npy": start + bytes(1000)}).items():
            archive.writestr(name, content)
        archive.getinfo("values.npy").file_size = len(start) + length
    return buffer.getvalue()


PAST_THE_LIMIT = {
    "nested 32 deep at most": [nested(33), nested(500)],
    "limited to 1048576 bytes": [
        replaced("values.npy", b"\x93NUMPY\2\0" + struct.pack("<I", size) + b" " * 2**21)
        for size in [2**20 + 1, 2**32 - 1]
    ],
    "limited to 64 axes": [
        replaced("values.npy", header("<f4", (1,) * n) + bytes(4)) for n in [65, 10**5]
    ],
    "at most 1024 dimensions": [dimensions(1025), dimensions(40_000)],
    "cannot hold the": [claiming(10**6), claiming(2**40)],
}


def test_past_each_limit_the_refusal_is_clear_and_takes_little_memory_or_time(tmp_path):
    cases = [(message, one) for message, contents in PAST_THE_LIMIT.items() for one in contents]
    for index, (_, content) in enumerate(cases):
        (tmp_path / str(index)).write_bytes(content)
    source = f"""{CAPPED}
    cap(64 << 20)
    spent = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    resource.setrlimit(resource.RLIMIT_CPU, (spent + 5, spent + 5))
    for path in sys.argv[1:]:
        try:
            blockmap.load_block(path)
        except ValueError as error:
            print(error)
    """
    printed = run_python(source, *(tmp_path / str(index) for index in range(len(cases))))
    for line, (message, _) in zip(printed.splitlines(), cases, strict=True):
        assert message in line


def test_up_to_each_limit_a_file_loads():
    assert len(blockmap.load_block_buffer(dimensions(1024)).samples.names) == 1024
    block = blockmap.load_block_buffer(nested(32))
    for _ in range(32):
        block = block.gradient("g")
    assert blockmap.load_block_buffer(to_bytes(block_of(torch.ones([1] * 64)))).shape == [1] * 64
    zeros = members(to_bytes(block_of(torch.zeros(2000, 4000))))
    content = archive_of(zeros, compression=zipfile.ZIP_DEFLATED, compresslevel=9)
    assert len(content) < 32e6 / 500
    assert not blockmap.load_block_buffer(content).values.any()


def test_labels_are_made_with_no_more_dimensions_than_a_file_can_have():
    with pytest.raises(ValueError, match="at most 1024 dimensions, got 1025"):
        Labels.empty([f"d{i}" for i in range(1025)])


CALLS = """
    Labels("s", rows)
    Labels(["a", "b"], pairs)
    Labels.range("n", 10**9)
    samples.union_and_mapping(shuffled)
    samples.intersection_and_mapping(shuffled)
    samples.difference_and_mapping(shuffled)
    samples.append("t", column).select(shuffled)
    samples[column]
    samples[column > 0]
    samples[::-1]
    repr(samples)
    x.keys_to_samples("k")
    x.keys_to_properties("k")
    x.copy()
    x.to(torch.float64)
    blockmap.load_buffer(x.save_buffer())
    blockmap.join([x, x], "samples", add_dimension="t")
    blockmap.slice(x, "samples", column)
    blockmap.slice(x, "samples", column > 0)
    blockmap.slice(wide, "properties", column[::2])
    blockmap.sort(x)
    blockmap.std_over_samples(x, "s")
    blockmap.mean_over_samples(wide, "s")
    blockmap.append_dimension(x, "samples", "t", 1)
    blockmap.unique_metadata(x, "samples", "s")
    blockmap.one_hot(samples, samples)
    blockmap.ones_like(x)
    blockmap.allclose(x * x, x**2 / x)
    blockmap.dot(x, x)
"""


def test_an_allocation_that_cannot_be_served_is_a_memory_error():
    source = f"""{CAPPED}
    import os, signal, support
    from blockmap import Labels

    torch.set_num_threads(1)
    column = torch.randperm(2_000_000)
    rows, pairs = column[:, None], torch.stack([column * 1000, column], 1)
    samples, shuffled = Labels.range("s", len(rows)), Labels("s", rows)
    block = blockmap.TensorBlock(torch.ones(len(rows), 2), shuffled, [], Labels.range("p", 2))
    x = support.map_of(block, block)
    wide = support.map_of(support.block_of(torch.ones(2, len(rows))))
    for call in sys.argv[1].strip().splitlines():
        outcomes = set()
        for spare in [3, 6, 12, 20, 30, 45, 70]:
            if os.fork() == 0:
                signal.alarm(30)
                cap(spare << 20)
                try:
                    eval(call)
                except MemoryError:
                    os._exit(1)
                except RuntimeError as error:
                    # What torch allocates, it reports in its own way.
                    os._exit(1 if "allocate" in str(error) or "bad_alloc" in str(error) else 2)
                os._exit(0)
            outcomes.add(os.waitstatus_to_exitcode(os.wait()[1]))
        print(sorted(outcomes - {{0}}), call.strip())
    """
    # With this, the allocator keeps no large free block that would hide a request from the cap.
    lines = run_python(source, CALLS, env={"MALLOC_MMAP_THRESHOLD_": "65536"}).splitlines()
    assert lines == [f"[1] {call.strip()}" for call in CALLS.strip().splitlines()]


@pytest.mark.large
def test_a_member_of_more_than_4_gib(tmp_path):
    values = torch.zeros(2**20 + 3, 2**12, dtype=torch.uint8)
    values[:, 5] = torch.arange(len(values)) % 251
    map_of(block_of(values), block_of(values[-2:])).save(tmp_path / "large.mts")
    for mmap in [False, True]:
        first, second = blockmap.load(tmp_path / "large.mts", mmap=mmap)
        assert torch.equal(first.values, values)
        assert torch.equal(second.values, values[-2:])
    with np.load(tmp_path / "large.mts") as arrays:
        assert arrays.zip.getinfo("blocks/0/values.npy").file_size > 2**32
        assert arrays.zip.testzip() is None
        assert np.array_equal(arrays["blocks/1/values"], values[-2:])
