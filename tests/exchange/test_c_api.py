import ctypes as c
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
from producers import Producer, Versioned
from support import assert_same, block_of, gradient_of, labels, map_of

import blockmap
from blockmap import Labels, data, utils

ROOT = Path(__file__).parents[2]
LIBRARY = c.CDLL(utils.library_path)
LIBRARY.blockmap_last_error.restype = c.c_char_p
VALUE, INDEX, TYPE, IO, MEMORY, BUFFER = range(1, 7)


def test_the_example(tmp_path):
    folder, torch_folder = Path(utils.library_path).parent, Path(torch.__file__).parent
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{utils.include_path}"]
    flags += [
        f"-isystem{torch_folder}/include",
        f"-L{folder}",
        f"-Wl,-rpath,{folder}",
        "-lblockmap",
    ]
    subprocess.run(
        ["cc", ROOT / "examples/c/simulation.c", *flags, "-o", tmp_path / "run"], check=True
    )
    runner = shlex.split(os.environ.get("BLOCKMAP_TEST_RUNNER", ""))
    output = subprocess.run(
        [*runner, tmp_path / "run"], check=True, stdout=subprocess.PIPE, text=True
    )
    assert "expected labels with no entries" in output.stdout
    assert "charges: -0.9 0.4 0.5 e" in output.stdout


def call(name, *arguments, result=c.c_void_p):
    """Calls a function whose last argument is its result."""
    out = result()
    status = getattr(LIBRARY, f"blockmap_{name}")(*arguments, c.byref(out))
    if status != 0:
        raise RuntimeError(status, LIBRARY.blockmap_last_error().decode())
    return out


@pytest.fixture
def handle():
    made = []
    yield lambda value: made.append(c.c_void_p(data.to_c(value))) or made[-1]
    for one in made:
        LIBRARY.blockmap_free(one)


def taken(pointer):
    value = data.from_c(pointer.value)
    LIBRARY.blockmap_free(pointer)
    return value


def test_memory_from_c_reaches_python_through_its_wrapper(handle):
    origin = call("register_origin", b"test-c", result=c.c_uint32)
    assert call("origin_name", origin, result=c.c_char_p).value == b"test-c"
    data.register_external_data_wrapper("test-c", data.ExternalCpuArray)
    producer = Producer()
    axes = (c.c_void_p * 2)(handle(Labels.range("s", 2)), handle(Labels.range("p", 3)))
    made = call("block_new", c.byref(producer.struct), origin, axes, c.c_size_t(2))
    assert call("origin", made, result=c.c_uint32).value == origin.value
    values = taken(made).values
    assert (values.ctypes.data, producer.deletions) == (producer.data.ctypes.data, 0)
    del values
    assert producer.deletions == 1


def test_reading_labels_and_blocks(handle):
    subject = handle(labels(["a", "b"], [[1, 2], [3, 4]]))
    assert call("len", subject, result=c.c_size_t).value == 2
    assert call("labels_name", subject, c.c_size_t(1), result=c.c_char_p).value == b"b"
    for entry, expected in [((3, 4), 1), ((4, 3), -1)]:
        arguments = subject, (c.c_int32 * 2)(*entry), c.c_size_t(2)
        assert call("labels_position", *arguments, result=c.c_int64).value == expected
    managed = Versioned.from_address(call("values", subject).value)
    assert (managed.flags, list((c.c_int32 * 4).from_address(managed.tensor.data))) == (
        1,
        [1, 2, 3, 4],
    )
    managed.deleter(c.addressof(managed))

    block = block_of(torch.rand(2, 3))
    pointer = handle(block)
    assert LIBRARY.blockmap_block_add_gradient(pointer, b"g", handle(gradient_of(block))) == 0
    names = [
        call("block_parameter", pointer, c.c_size_t(i), result=c.c_char_p).value for i in (0, 1)
    ]
    assert names == [b"g", None]
    assert_same(taken(call("block_gradient", pointer, b"g")), gradient_of(block))
    assert taken(call("block_labels", pointer, c.c_int64(-1))) == block.properties


def test_reshapes_and_files_match_python(handle, tmp_path):
    tensor = map_of(block_of(torch.rand(2, 2, 3), [4, 1]), block_of(torch.rand(1, 2, 3)))
    pointer, path = handle(tensor), bytes(tmp_path / "map")
    merged = call("keys_to_properties", pointer, handle(Labels.empty("k")), c.c_double(7), 0)
    assert_same(taken(merged), tensor.keys_to_properties("k", 7, sort_samples=False))
    moved = call("components_to_properties", pointer, (c.c_char_p * 1)(b"c0"), c.c_size_t(1))
    assert_same(taken(moved), tensor.components_to_properties("c0"))
    assert taken(call("map_keys", pointer)) == tensor.keys
    assert LIBRARY.blockmap_save(path, pointer) == 0
    assert_same(taken(call("load", path, 2, 0, None, None)), blockmap.load(path))


def test_failures_have_a_status_and_a_message(handle, tmp_path):
    tensor, malformed, orphan = map_of(block_of(torch.ones(1, 1))), Producer(code=99), Producer()
    tensor.save(tmp_path / "map")
    refuse = c.CFUNCTYPE(c.c_void_p)(lambda: None)
    name = (c.c_char_p * 1)(b"a")
    for arguments, status, message in [
        (("map_keys", None), VALUE, "NULL"),
        (("map_keys", handle(tensor.keys)), TYPE, "expected a TensorMap, got Labels"),
        (("map_block", handle(tensor), c.c_int64(1)), INDEX, "out of range"),
        (("load", b"/absent", 2, 0, None, None), IO, "absent"),
        (("load", bytes(tmp_path / "map"), 2, 0, refuse, None), MEMORY, "allocated no array"),
        (("labels_new", name, c.c_size_t(1), c.byref(malformed.struct)), BUFFER, "code 99"),
        (("labels_new", None, c.c_size_t(1), c.byref(orphan.struct)), VALUE, "NULL"),
    ]:
        with pytest.raises(RuntimeError, match=message) as caught:
            call(*arguments)
        assert caught.value.args[0] == status
    assert malformed.deletions == orphan.deletions == 1
    assert LIBRARY.blockmap_map_keys(handle(tensor), None) == VALUE


def test_the_library_exports_the_functions_of_the_header_and_no_others():
    header = Path(utils.include_path, "blockmap.h").read_text()
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", utils.library_path], text=True)
    exported = set(re.findall(r" (?!_Z)(\w+)$", symbols, re.M))
    assert exported == set(re.findall(r"[ *](blockmap_\w+)\(", header))
