"""Threads, forks and memory."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import block_of, gradient_of, map_of, run_python


def test_long_work_releases_the_gil():
    tensor = map_of(block_of(torch.ones(3_000_000, 2)), block_of(torch.ones(3_000_000, 2)))
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here on, this thread gives the GIL up only by choice.
    try:
        go.set()
        merged = [tensor.keys_to_samples("k") for _ in range(3)]
        assert ran == [True]
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert len(merged[0].block()) == 6_000_000


def test_no_gradient_is_lost_when_threads_add_them_together():
    block = block_of(torch.ones(1, 1))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: block.add_gradient(str(i), gradient_of(block)), range(400)))
    assert sorted(map(int, block.gradients_list())) == list(range(400))


def test_a_forked_child_does_not_wait_for_lost_threads():
    source = """
        import os, torch, support
        torch.set_num_threads(2)
        tensor = support.map_of(support.block_of(torch.ones(1_000_000, 4)))
        tensor.keys_to_samples("k")
        if os.fork() == 0:
            os._exit(len(tensor.keys_to_samples("k").block()) != 1_000_000)
        assert os.wait()[1] == 0
    """
    run_python(source)


MEASURE = """
    import sys, torch, blockmap, support

    def kib(name):
        return int(open("/proc/self/status").read().split(name)[1].split()[0])

    def peak_of(call):
        open("/proc/self/clear_refs", "w").write("5")
        before = kib("VmRSS:")
        result = call()
        return (kib("VmHWM:") - before) * 1024, result

    blocks = [support.block_of(torch.ones(20_000, 3, 256)[..., ::2]) for _ in range(4)]
    tensor = support.map_of(*blocks)
"""


@pytest.mark.parametrize(
    "call",
    [
        "tensor.keys_to_properties('k')",
        "tensor.keys_to_samples('k')",
        "tensor.components_to_properties('c0')",
        "blockmap.load(sys.argv[1])",
    ],
)
def test_peak_memory_is_close_to_the_size_of_the_result(call, tmp_path):
    if "load" in call:
        map_of(*[block_of(torch.ones(20_000, 3, 128))] * 4).save(tmp_path / "map")
    source = f"""{MEASURE}
    peak, result = peak_of(lambda: {call})
    print(peak / sum(block.values.nbytes for block in result))
    """
    assert 0.9 < float(run_python(source, tmp_path / "map")) < 1.2


def test_one_block_does_not_keep_the_memory_of_the_others():
    source = f"""{MEASURE}
    tensor = support.map_of(*[blocks[0]] * 16)
    before = kib("VmRSS:")
    kept = [tensor.copy().block(3).values for _ in range(3)]
    assert all(values.min() == 1 for values in kept)
    print((kib("VmRSS:") - before) * 1024 / sum(values.nbytes for values in kept))
    """
    assert float(run_python(source)) < 1.2
