import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from support import DTYPES, archive_of, block_of, gradient_of, labels, map_of, members, to_bytes

import blockmap
from blockmap import TensorMap
from blockmap import __main__ as command


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, and returns its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["blockmap", *arguments])
        try:
            status = command.main()
        except SystemExit as refusal:
            status = refusal.code
        return status, *capsys.readouterr()

    return run


def sample(keys=((0, 8), (1, 8)), **options):
    blocks = [block_of(torch.full((3 + key[0], 2, 1000), 0.5, **options)) for key in keys]
    for block in blocks:
        block.add_gradient("positions", gradient_of(block, [0, 1]))
    tensor = TensorMap(labels(["l", "type"], keys), blocks)
    tensor.set_info("unit", "Å")
    return tensor


def damaged(data):
    content = bytearray(to_bytes(data))
    content[content.rindex(torch.full([9], 0.5).numpy().tobytes())] ^= 1
    return content


def test_info(run):
    Path("a").write_bytes(damaged(sample()))  # The values are not read.
    assert run("info", "a") == (
        0,
        """\
TensorMap of 2 blocks: 88.0 kB of float32

values              [s] [c0] [p]
gradient positions  [sample] [c0] [p]

l  type  values        gradient positions  size
0  8     [3, 2, 1000]  [2, 2, 1000]        40.0 kB
1  8     [4, 2, 1000]  [2, 2, 1000]        48.0 kB

info
  unit: Å
""",
        "",
    )


def test_info_as_json(run):
    for name, data in {"map": sample(), "block": sample()[1], "labels": sample().keys}.items():
        data.save(name)
    found = {name: json.loads(run("info", "--json", name)[1]) for name in os.listdir()}
    common = {"dtype": "float32", "components": ["c0"], "properties": ["p"]}
    gradient = common | {
        "shape": [2, 2, 1000],
        "bytes": 16000,
        "samples": ["sample"],
        "gradients": {},
    }
    block = common | {
        "shape": [4, 2, 1000],
        "bytes": 48000,
        "samples": ["s"],
        "gradients": {"positions": gradient},
    }
    assert found["block"] == block | {"type": "TensorBlock"}
    assert found["map"].pop("blocks")[1] == block | {"key": [1, 8]}
    assert found["map"] == {
        "type": "TensorMap",
        "keys": ["l", "type"],
        "bytes": 88000,
        "info": {"unit": "Å"},
    }
    assert found["labels"] == {"type": "Labels", "names": ["l", "type"], "entries": 2}


def test_info_of_the_other_contents(run):
    for data, start in [
        (sample()[0], "TensorBlock: 40.0 kB"),
        (sample().keys, "Labels of 2"),
        (map_of(), "TensorMap of 0"),
    ]:
        data.save("a")
        assert run("info", "a")[1].startswith(start)


def test_check(run):
    sample().save("good")
    Path("deflated").write_bytes(
        archive_of(members(to_bytes(sample())), compression=zipfile.ZIP_DEFLATED)
    )
    Path("bad").write_bytes(damaged(sample()))
    assert run("check", "good", "deflated") == (0, "good: OK\ndeflated: OK\n", "")
    status, output, errors = run("check", "bad", "good")
    assert (status, output) == (1, "good: OK\n")
    assert errors.startswith(
        "blockmap: cannot load \"bad\": in 'blocks/1/values.npy': the data is damaged"
    )
    assert run("check", "absent", "bad")[0] == 2


def test_diff_names_each_difference(run):
    other = sample([(1, 8), (2, 1)], dtype=torch.float64)
    other[0].gradient("positions").values[1, 0, 7] = 3
    other.set_info("unit", "nm")
    sample().save("a")
    other.save("b")
    status, output, _ = run("diff", "a", "b")
    assert status == 1
    assert output.splitlines() == [
        "the dtypes differ: torch.float32 and torch.float64",
        'only the first has the info "unit": "Å"',
        'only the second has the info "unit": "nm"',
        "only the first has the block (l=0, type=8)",
        'in the block (l=1, type=8): in the gradient "positions": '
        "the values differ at [1, 0, 7]: 1.0 and 3.0",
        "only the second has the block (l=2, type=1)",
    ]


def test_diff_ignores_the_order_of_blocks_and_what_is_within_the_tolerance(run):
    left, right = sample(), sample([(1, 8), (0, 8)])
    left[0].values[0, 0, 0] = right[1].values[0, 0, 0] = torch.nan
    left.save("a")
    right.save("b")
    (right + 1e-3).save("c")
    assert run("diff", "a", "b") == (0, "", "")
    options = [[], ["--atol", "1e-4"], ["--atol", "1e-2"], ["--rtol", "1e-2"]]
    assert [run("diff", "a", "c", *one)[0] for one in options] == [1, 1, 0, 0]


@pytest.mark.parametrize("dtype", [d for d in DTYPES if d != torch.bool], ids=str)
def test_diff_sees_the_last_bit_of_any_dtype(run, dtype):
    for name, last in [("a", 60), ("b", 61)]:
        bits = torch.full((1, dtype.itemsize), 60, dtype=torch.uint8)
        bits[0, 0] = last
        block_of(bits.view(dtype)).save(name)
    assert [run("diff", "a", other)[0] for other in "ab"] == [0, 1]


def test_diff_of_labels_and_of_unlike_things(run):
    for name, data in {
        "a": labels("n", [1, 2]),
        "b": labels("n", [1, 3]),
        "c": sample(),
        "d": map_of(),
    }.items():
        data.save(name)
    assert run("diff", "a", "b")[:2] == (1, "the labels differ at entry 1: (n=2) and (n=3)\n")
    assert run("diff", "a", "c")[:2] == (1, "the first holds Labels, and the second a TensorMap\n")
    assert "the keys differ in their names" in run("diff", "c", "d")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info absent", 'cannot load "absent": No such file'),
        ("info .", "Is a directory"),
        ("info text", "expected a zip archive or an npy array"),
        ("diff good bad", "damaged"),
        ("diff good good --rtol nan", "invalid tolerance"),
        ("", "required"),
    ],
)
def test_trouble_is_exit_code_2(run, arguments, message):
    sample().save("good")
    Path("bad").write_bytes(damaged(sample()))
    Path("text").write_text("1, 2, 3")
    status, output, errors = run(*arguments.split())
    assert (status, output) == (2, "")
    assert message in errors


def test_text_from_a_file_cannot_steer_a_terminal(run):
    hostile = "\x1b]0;title\x07\r\x9b2J\u202e"
    for name, value in [(hostile, 0.5), ("b", 1.0)]:
        block = block_of(torch.ones(1, 9))
        block.add_gradient(hostile, gradient_of(block))
        block.gradient(hostile).values[:] = value
        tensor = map_of(block)
        tensor.set_info(hostile, name)
        tensor.save(name)
    Path("bad").write_bytes(damaged(blockmap.load(hostile)))
    for arguments in [
        ("info", hostile),
        ("info", "--json", hostile),
        ("check", hostile),
        ("check", "bad"),
        ("diff", hostile, "b"),
    ]:
        printed = "".join(run(*arguments)[1:])
        assert "title" in printed
        assert printed.replace("\n", "").isprintable()


def test_progress_is_shown_only_on_a_terminal_and_then_erased(run, monkeypatch):
    block_of(torch.ones(1000, 1000)).save("a")
    monkeypatch.setattr(command, "PATIENCE", 0)
    assert run("check", "a") == (0, "a: OK\n", "")
    screen, terminal = pty.openpty()
    with open(terminal, "w") as errors, contextlib.redirect_stderr(errors):
        assert run("check", "a")[0] == 0
    shown = b""
    with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
        while part := reader.read(1000):
            shown += part
    assert shown.startswith(b"\rchecking 'a': 26% of 4 MB")
    assert shown.endswith(b"100% of 4 MB\x1b[K\r\x1b[K")


def test_the_installed_command_reads_a_pipe_and_stops_at_a_closed_one(tmp_path):
    program = Path(sys.executable).with_name("blockmap")
    result = subprocess.run(
        [program, "check", "/dev/stdin"], input=to_bytes(sample()), capture_output=True
    )
    assert (result.returncode, result.stdout) == (0, b"/dev/stdin: OK\n")
    map_of(*[block_of(torch.ones(1, 1))] * 20_000).save(tmp_path / "a")
    result = subprocess.run(
        ["sh", "-c", '"$0" info "$1" | head -1', program, tmp_path / "a"], capture_output=True
    )
    assert (result.stdout, result.stderr) == (
        b"TensorMap of 20000 blocks: 80.0 kB of float32\n",
        b"",
    )
