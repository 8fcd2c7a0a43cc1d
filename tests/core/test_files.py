import gzip
import io
import json
import os
import stat
import struct
import threading
import zipfile

import numpy as np
import pytest
import torch
from support import (
    Map,
    archive_of,
    arrays_of,
    assert_same,
    block_of,
    build,
    gradient_of,
    labels,
    map_of,
    members,
    random_map,
    run_python,
    to_bytes,
)

import blockmap
from blockmap import Labels, TensorBlock, TensorMap


def small_map(values=None, gradients=("g",)):
    block = block_of(torch.arange(6.0).reshape(2, 1, 3) if values is None else values)
    for name in gradients:
        block.add_gradient(name, gradient_of(block))
    tensor = map_of(block)
    tensor.set_info("unit", "Å")
    return tensor


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("seed", range(25))
def test_each_library_reads_what_the_other_writes(seed, peer):
    spec = random_map(seed, nested=seed % 3 == 0, dtype=[torch.float32, torch.complex128][seed % 2])
    for part, suffix in [(spec, ""), (spec.blocks[0], "_block"), (spec.keys, "_labels")]:
        buffers = []
        for writer, reader in [(blockmap, peer), (peer, blockmap)]:
            data = build(writer, part)
            if isinstance(part, Map):
                data.set_info("z", 'a "quoted"\né')
                data.set_info("a", "")
            buffers.append(data.save_buffer())
            loaded = getattr(reader, f"load{suffix}_buffer")(buffers[-1])
            assert_same(loaded, part)
            assert suffix or loaded.info() == data.info()
        ours, theirs = (buffer.numpy().tobytes() for buffer in buffers)
        if suffix == "_labels":
            assert ours == theirs
        else:
            assert list(members(ours).items()) == list(members(theirs).items())


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16])
def test_the_peer_reads_small_dtypes_and_odd_names(dtype, peer):
    tensor = small_map(torch.ones(2, 3, dtype=dtype), gradients=["", "a b", "é", "gradients"])
    assert_same(peer.load_buffer(tensor.save_buffer()), tensor)
    assert_same(blockmap.load_buffer(tensor.save_buffer()), tensor)


def test_real_files(real_files, peer):
    for path in real_files:
        names = zipfile.ZipFile(path).namelist() if zipfile.is_zipfile(path) else None
        suffix = "_labels" if names is None else "" if "keys.npy" in names else "_block"
        ours, theirs = (getattr(lib, f"load{suffix}")(str(path)) for lib in (blockmap, peer))
        assert_same(ours, theirs)
        assert_same(getattr(peer, f"load{suffix}_buffer")(ours.save_buffer()), theirs)
        if not suffix:
            for method in ["keys_to_properties", "keys_to_samples"]:
                for name in [name for name in ours.keys.names if not name.startswith("o3_")]:
                    assert_same(getattr(ours, method)(name), getattr(theirs, method)(name))
            for name in ours.component_names:
                assert_same(*(t.components_to_properties(name) for t in (ours, theirs)))


def test_numpy_reads_the_arrays_and_finds_them_aligned():
    spec = random_map(1, nested=True)
    content = to_bytes(build(blockmap, spec))
    arrays = np.load(io.BytesIO(content))
    assert arrays["keys"].tolist() == spec.keys.entries
    for i, block in enumerate(spec.blocks):
        assert np.array_equal(arrays[f"blocks/{i}/values"], block.values)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert archive.testzip() is None
        for member in archive.infolist():
            lengths = struct.unpack_from("<HH", content, member.header_offset + 26)
            start = member.header_offset + 30 + sum(lengths)
            assert (start + 10 + struct.unpack_from("<H", content, start + 8)[0]) % 64 == 0


def test_dtypes_that_npy_lacks_are_a_named_field():
    values = torch.tensor([[1.5, -2]], dtype=torch.bfloat16)
    array = np.load(io.BytesIO(to_bytes(block_of(values))))["values"]
    assert array.dtype == np.dtype([("bfloat16", "<u2")])
    assert array["bfloat16"].tolist() == [[0x3FC0, 0xC000]]


def test_paths_file_objects_and_buffers_hold_the_same_bytes(tmp_path):
    tensor = small_map()
    for data, cls in [(tensor, TensorMap), (tensor[0], TensorBlock), (tensor.keys, Labels)]:
        content, path = to_bytes(data), tmp_path / os.fsdecode(b"caf\xe9")
        for file in [path, str(path), bytes(path)]:
            data.save(file)
            assert path.read_bytes() == content
            assert_same(cls.load(file), data)
        for opener in [open, gzip.open]:
            with opener(path, "wb") as file:
                blockmap.save(file, data)
            with opener(path, "rb") as file:
                assert_same(cls.load(file), data)
        strided = data.save_buffer().repeat_interleave(2)[::2]
        for buffer in [content, bytearray(content), np.frombuffer(content, np.uint8), strided]:
            assert_same(cls.load_buffer(buffer), data)


def test_a_writer_that_takes_a_little_at_a_time():
    class Slow(io.BytesIO):
        def write(self, data):
            return super().write(data[:100])

    file = Slow()
    small_map().save(file)
    assert file.getvalue() == to_bytes(small_map())


def test_pipes(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=small_map().save, args=[tmp_path / "pipe"])
    writer.start()
    assert_same(blockmap.load(tmp_path / "pipe"), small_map())
    writer.join()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_large_members(compression, tmp_path):
    tensor = map_of(*(block_of(torch.rand(rows, 17)) for rows in [100_003, 0, 5, 40_000]))
    content = archive_of(members(to_bytes(tensor)), compression=compression, compresslevel=1)
    (tmp_path / "big").write_bytes(content)
    assert_same(blockmap.load(tmp_path / "big"), tensor)
    damaged = bytearray(content)
    damaged[len(damaged) // 2] ^= 4
    with pytest.raises(ValueError, match=r"blocks/0/values\.npy.*damaged"):
        blockmap.load_buffer(damaged)


def test_many_blocks():
    tensor = map_of(*[block_of(torch.ones(1, 1))] * 22_000)
    content = to_bytes(tensor)
    assert len(zipfile.ZipFile(io.BytesIO(content)).namelist()) == 66_001
    assert len(blockmap.load_buffer(content)) == 22_000


def test_a_loaded_map_owns_its_memory(tmp_path):
    buffer = small_map().save_buffer()
    small_map().save(tmp_path / "map")
    loaded = [blockmap.load_buffer(buffer), blockmap.load(tmp_path / "map")]
    buffer.zero_()
    os.truncate(tmp_path / "map", 0)
    assert_same(loaded, [small_map()] * 2)


def test_values_are_saved_as_they_read():
    lazy = torch.tensor([[1 + 2j]]).conj()
    for values in [lazy, lazy.imag, torch.ones(1, 1, requires_grad=True).expand(2, 3)]:
        loaded = blockmap.load_block_buffer(block_of(values).save_buffer()).values
        assert loaded.tolist() == values.tolist()
        assert not loaded.requires_grad


def test_gradients_and_info_load_sorted_whatever_the_order_of_members():
    tensor = small_map(gradients="dbca")
    tensor.set_info("a\0b", "c\0d")
    shuffled = archive_of(dict(reversed(members(to_bytes(tensor)).items())))
    for loaded in [blockmap.load_buffer(tensor.save_buffer()), blockmap.load_buffer(shuffled)]:
        assert loaded[0].gradients_list() == list("abcd")
        assert list(loaded.info().items()) == [("a\0b", "c\0d"), ("unit", "Å")]


def test_long_names_and_empty_maps():
    for data in [TensorMap(Labels.empty("a" * 70_000), []), map_of(block_of(torch.ones(0, 0)))]:
        assert_same(blockmap.load_buffer(data.save_buffer()), data)


REWRITES = {
    "unchanged": lambda array: array,
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "int64 labels": lambda a: a.astype([(n, "<i8") for n in a.dtype.names]) if a.dtype.names else a,
}


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float64, torch.complex64])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_files_rewritten_by_numpy(rewrite, save, dtype):
    tensor = small_map(torch.arange(24).reshape(2, 3, 4).remainder(5).to(dtype))
    arrays = dict(np.load(io.BytesIO(to_bytes(tensor))))
    arrays = {k: v if k == "info.json" else REWRITES[rewrite](v) for k, v in arrays.items()}
    buffer = io.BytesIO()
    save(buffer, **arrays)
    loaded = blockmap.load_buffer(buffer.getvalue())
    assert_same(loaded, tensor)
    assert loaded[0].values.is_contiguous()
    assert loaded.info() == tensor.info()


def test_files_zipped_again_by_hand():
    extra = {"blocks/": b"", "notes.txt": b"hi", "__MACOSX/blocks/0/._values.npy": b"\0"}
    content = archive_of(extra | members(to_bytes(small_map())))
    assert_same(blockmap.load_buffer(content), small_map())


@pytest.mark.parametrize("data", [small_map(), small_map()[0]], ids=["map", "block"])
@pytest.mark.parametrize("compression", [None, zipfile.ZIP_DEFLATED])
def test_any_flipped_bit_or_truncation_gives_an_error_or_the_same_data(compression, data):
    original = to_bytes(data)
    content = archive_of(members(original), compression=compression) if compression else original
    damaged = [content[:end] for end in range(len(content))]
    for i in range(8 * len(content)):
        damaged.append(bytearray(content))
        damaged[-1][i // 8] ^= 1 << i % 8
    refused = 0
    for candidate in damaged:
        try:
            loaded = type(data).load_buffer(candidate)
        except ValueError:
            refused += 1
        else:
            assert to_bytes(loaded) == original
    assert refused > len(damaged) / 2


def changed(**replacements):
    named = members(to_bytes(small_map()))
    named |= {name.replace("__", "/") + ".npy": value for name, value in replacements.items()}
    return archive_of({name: value for name, value in named.items() if value is not None})


def huge_header():
    buffer = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 1, 10**6)}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()


def labels_npy(name, values, dtype="<i4"):
    return npy(np.array([(value,) for value in values], dtype=[(name, dtype)]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "got 0 bytes"),
        (b"version https://git-lfs", 'start with "versio"'),
        (archive_of({"folder/keys.npy": b""}), "at the top of the archive"),
        (to_bytes(Labels.single()), "holds Labels: use `load_labels`"),
        (to_bytes(small_map()[0]), "holds a TensorBlock: use `load_block`"),
        (changed(blocks__0__samples=None), "no member 'blocks/0/samples.npy'"),
        (changed(blocks__0__gradients__g__values=None), "incomplete gradient"),
        (changed(blocks__1__values=b""), "has no key"),
        (changed(blocks__0__values=huge_header()), "takes 8000000000000 bytes, but 0 are present"),
        (changed(blocks__0__values=npy(np.zeros((2, 1, 3))) + b"x"), "48 bytes, but 49"),
        (changed(blocks__0__values=npy(np.zeros((3, 1, 3)))), "in block 0: expected .* shape"),
        (changed(blocks__0__values=npy(np.zeros((2, 1, 3), np.longdouble))), "no dtype"),
        (changed(blocks__0__values=npy(np.zeros((2, 1, 3), object))), "unsupported"),
        (changed(blocks__0__samples=labels_npy("s", [1, 1])), "unique"),
        (changed(blocks__0__samples=labels_npy("s s", [0, 1])), "not a valid dimension name"),
        (changed(blocks__0__samples=labels_npy("s", [0, 2**32], "<i8")), "32 bits"),
        (changed(blocks__0__samples=npy(np.zeros((2, 1), np.int32))), "one integer field"),
        (changed(blocks__0__gradients__g__samples=labels_npy("sample", [9])), "sample 9"),
        (archive_of(members(changed()) | {"info.json": json.dumps({"a": 1})}), "of strings"),
        (archive_of(members(changed()), compression=zipfile.ZIP_BZIP2), "compression method"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(content, message):
    with pytest.raises(ValueError, match=message):
        blockmap.load_buffer(content)


def test_bad_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.mts"):
        blockmap.load(tmp_path / "absent.mts")
    with pytest.raises(FileNotFoundError, match=r"absent/x\.mts"):
        small_map().save(tmp_path / "absent" / "x.mts")
    for use in [blockmap.load, small_map().save]:
        with pytest.raises(IsADirectoryError):
            use(tmp_path)
        with pytest.raises(ValueError, match="NUL"):
            use(f"{tmp_path}/a\0b")
        with pytest.raises(TypeError, match="expected a path or a binary file object, got int"):
            use(3)
    with pytest.raises(TypeError, match="binary mode"):
        blockmap.load(io.StringIO("text"))
    with pytest.raises(TypeError, match=r"uint8, got torch\.float32"):
        blockmap.load_buffer(torch.zeros(3))
    with pytest.raises(TypeError, match="`data`: expected Labels, a TensorBlock or a TensorMap"):
        blockmap.save(tmp_path / "x", torch.zeros(3))
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    "bad",
    [
        *(small_map(gradients=[name]) for name in ["a/b", "a\0b", "..", "é\\", "x" * 70_000]),
        small_map().to("meta"),
        labels("a", [0, 0], assume_unique=True),
        Labels.empty("a" * 2**20),
    ],
    ids=lambda _: "",
)
def test_what_cannot_be_saved_is_refused_before_writing(bad, tmp_path):
    (tmp_path / "good").write_bytes(b"old")
    file = io.BytesIO()
    for target in [tmp_path / "good", tmp_path / "new", file]:
        with pytest.raises(ValueError, match="cannot save"):
            bad.save(target)
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {"good": b"old"}
    assert file.getvalue() == b""


def test_a_disk_that_fills_in_the_last_byte(tmp_path):
    (tmp_path / "good").write_bytes(b"old")
    source = """
        import resource, sys, torch, support
        block = support.block_of(torch.ones(50, 50))
        limit = len(block.save_buffer()) - 1
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        for path in sys.argv[1:]:
            try:
                block.save(path)
            except OSError as error:
                print(error.errno)
    """
    assert run_python(source, tmp_path / "good", tmp_path / "new").split() == ["27", "27"]
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {"good": b"old"}


def test_saving_keeps_permissions_and_links(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("folder")
    os.symlink("target", "folder/inner")
    os.symlink("folder/inner", "link")
    previous = os.umask(0o027)
    try:
        Labels.single().save("link")
    finally:
        os.umask(previous)
    assert stat.S_IMODE(os.stat("folder/target").st_mode) == 0o640

    os.chmod("folder/target", 0o604)
    small_map().save("link")
    assert stat.S_IMODE(os.stat("folder/target").st_mode) == 0o604
    assert os.path.islink("link")
    assert sorted(os.listdir("folder")) == ["inner", "target"]
    assert_same(blockmap.load("folder/target"), small_map())


def test_a_strided_map_round_trips():
    spec = random_map(5, nested=True)
    assert not all(block.values.is_contiguous() for block in arrays_of(spec))
    assert_same(blockmap.load_buffer(build(blockmap, spec).save_buffer()), spec)
