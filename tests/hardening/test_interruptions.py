"""Saves that are killed, threads, forks, exits and long runs."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_same, build, random_map, run_python

import blockmap


def test_a_save_that_is_killed_at_any_point_leaves_the_old_file_or_the_new(tmp_path):
    source = """
        import os, pathlib, random, resource, signal, sys, time, torch, support

        path = pathlib.Path(sys.argv[1])
        old, new = (support.map_of(support.block_of(torch.full((300, 40), x))) for x in (1.0, 2.0))
        contents = [support.to_bytes(old), support.to_bytes(new)]
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        def killed_by_the_kernel(limit):
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            new.save(path)

        for limit in [*range(0, len(contents[1]), 997), len(contents[1]) - 1]:
            old.save(path)
            if os.fork() == 0:
                killed_by_the_kernel(limit)
                os._exit(0)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGXFSZ
            assert path.read_bytes() == contents[0]

        seen = set()
        for attempt in range(2000):
            if attempt >= 60 and len(seen) == 2:
                break
            if (child := os.fork()) == 0:
                while True:
                    new.save(path)
                    old.save(path)
            time.sleep(random.uniform(0, 0.03))
            os.kill(child, signal.SIGKILL)
            os.wait()
            seen.add(contents.index(path.read_bytes()))
        print(sorted(seen))
    """
    assert run_python(source, tmp_path / "map.mts") == "[0, 1]\n"


SHARED = [
    lambda x: x.keys_to_samples("a"),
    lambda x: x.keys_to_properties("b"),
    lambda x: blockmap.sum_over_samples(x * x, "atom"),
    lambda x: blockmap.sort(x).blocks(),
    lambda x: [x.keys.position(key) for key in x.keys],
    lambda x: [block.samples.values for block in x],
    lambda x: [x.block(key).samples.union(x[0].samples) for key in x.keys],
    lambda x: pickle.loads(pickle.dumps(x)),
    lambda x: x.set_info("seen", "yes"),
    lambda x: x._repr_html_()[:100],
]


def test_threads_that_share_fresh_objects_get_the_results_of_one():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            for seed in range(40):
                expected = [call(build(blockmap, random_map(seed))) for call in SHARED]
                x = build(blockmap, random_map(seed))
                assert_same(list(pool.map(lambda call, x=x: call(x), SHARED * 4)), expected * 4)
    finally:
        sys.setswitchinterval(interval)


def test_threads_that_share_large_objects_and_the_thread_pool():
    entries = torch.randperm(400_000)[:, None]
    samples, properties = blockmap.Labels("s", entries), blockmap.Labels.range("p", 4)
    block = blockmap.TensorBlock(entries.float().repeat(1, 4), samples, [], properties)

    def work(index):
        assert samples.position(entries[index]) == index
        return blockmap.sort_block(block).values[:, index % 4].equal(torch.arange(400_000.0))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(48)))


WORKING = """
    import os, sys, threading, time, numpy, torch, blockmap, support

    def work(rows):
        x = support.map_of(*[support.block_of(torch.ones(rows, 4))] * 2)
        merged = blockmap.load_buffer(x.keys_to_samples("k").save_buffer())
        total = blockmap.sum_over_samples(merged.to(array_backend="numpy"), ["s", "k"])
        return total.block().values.sum() == 8 * rows

    def keep_working(rows):
        while work(rows):
            started.set()
        os._exit(3)

    started = threading.Event()
    for rows in [3, 200_000]:
        threading.Thread(target=keep_working, args=[rows], daemon=True).start()
    started.wait()
"""


def test_forking_while_other_threads_work():
    source = f"""{WORKING}
    import signal
    assert work(200_000)
    for _ in range(40):
        if os.fork() == 0:
            signal.alarm(60)
            torch.set_num_threads(1)
            os._exit(not (work(3) and work(200_000)))
        assert os.wait()[1] == 0
    os._exit(0)
    """
    run_python(source)


@pytest.mark.parametrize("ending", ["", "sys.exit(0)"])
def test_exiting_with_live_objects_and_threads_inside_calls(ending):
    source = f"""
    import sys, threading, numpy, torch, blockmap, support

    x = support.map_of(*[support.block_of(torch.ones(100_000, 4, requires_grad=True))] * 2)
    array = numpy.ones((2, 2))
    kept = [x.keys_to_samples("k"), blockmap.block_from_array(array), blockmap.to_dlpack(array)]
    kept += [kept, x._c, blockmap.from_dlpack(torch.ones(3)), x[0].samples.values]
    started = threading.Barrier(4)

    def keep_working(call):
        started.wait()
        while True:
            call()

    # None returns a tensor: torch itself aborts at exit if a thread is freeing one.
    for call in [x.copy, lambda: x.keys_to_samples("k"), lambda: x.keys.union(x.keys)]:
        threading.Thread(target=keep_working, args=[call], daemon=True).start()
    started.wait()
    {ending}
    """
    for _ in range(3):
        run_python(source)


def test_a_million_mixed_calls_leave_the_memory_flat():
    source = """
        import pickle, resource, numpy, torch, blockmap, support
        from blockmap import Labels, TensorBlock, TensorMap

        block = support.block_of(torch.ones(3, 2, 2, requires_grad=True))
        block.add_gradient("g", support.gradient_of(block))
        x, array = support.map_of(block, block), numpy.ones((2, 2))
        entries = torch.tensor([[1], [2]])
        buffer, repeated = x.save_buffer(), torch.tensor([[1], [1]])
        passing = [
            lambda i: Labels(f"name_{i}", entries).values,
            lambda i: Labels.range("n", i % 100).union_and_mapping(Labels("n", entries)),
            lambda i: TensorMap(x.keys, x.blocks()).items(),
            lambda i: x.set_info("step", str(i)),
            lambda i: x.keys_to_samples("k").block().values.sum().backward(),
            lambda i: blockmap.sum_over_samples(x, "s").block(k=1).gradient("g").samples[0],
            lambda i: blockmap.block_from_array(array).copy().values,
            lambda i: blockmap.from_dlpack(blockmap.to_dlpack(array)),
            lambda i: blockmap.to_dlpack(entries),
            lambda i: blockmap.load_buffer(buffer),
            lambda i: pickle.loads(pickle.dumps(x.keys)),
            lambda i: (str(x), blockmap.wrap(x._c)),
        ]
        failing = [
            lambda i: Labels("n", repeated),
            lambda i: Labels(object(), entries),
            lambda i: TensorBlock(array, x.keys, [], block.samples),
            lambda i: x.block(k=i + 2),
            lambda i: x.keys[i + 2],
            lambda i: blockmap.join([x, x], "samples"),
            lambda i: blockmap.load_buffer(buffer[: i % 1000]),
            lambda i: blockmap.load(f"/no/such/file/{i}"),
        ]

        def resident_after(rounds):
            for i in rounds:
                for call in passing:
                    call(i)
                for call in failing:
                    try:
                        call(i)
                    except (ValueError, TypeError, IndexError, OSError):
                        continue
                    raise AssertionError(failing.index(call))
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

        before = resident_after(range(5000))
        print(resident_after(range(5000, 5000 + 10**6 // len(passing + failing))) - before)
    """
    # The smallest allocation, lost by any one of the calls, would add 1.6 MB.
    assert int(run_python(source)) < 1_000_000
