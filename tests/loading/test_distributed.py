"""Two gloo processes on loopback. They are started once, and run a function for each test."""

import dataclasses
import datetime
import multiprocessing
import os
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from support import (
    DTYPES,
    assert_same,
    block_of,
    build,
    gradient_of,
    labels,
    map_of,
    random_map,
    script,
)
from torch.nn.parallel import DistributedDataParallel

import blockmap
from blockmap import Labels, NotEqualError, TensorBlock, TensorMap
from blockmap.distributed import all_gather, all_reduce, broadcast

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def serve(rank, store, connection):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=30)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    for function, arguments in iter(connection.recv, None):
        try:
            function(rank, *arguments)
            connection.send("")
        except BaseException:
            connection.send(f"On rank {rank}: {traceback.format_exc()}")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def on_both(tmp_path_factory):
    context, store = multiprocessing.get_context("spawn"), tmp_path_factory.mktemp("gloo") / "store"
    pipes = [context.Pipe() for _ in range(2)]
    ranks = [
        context.Process(target=serve, args=(i, store, pipes[i][1]), daemon=True) for i in range(2)
    ]
    for rank, (_, theirs) in zip(ranks, pipes, strict=True):
        rank.start()
        theirs.close()

    def run(function, *arguments):
        for ours, _ in pipes:
            ours.send((function, arguments))
        failures = "".join(ours.recv() for ours, _ in pipes)
        if failures:
            pytest.fail(failures, pytrace=False)

    yield run
    for ours, _ in pipes:
        ours.send(None)
    for rank in ranks:
        rank.join()


def simple(rank, keys=(0, 1), gradients="", dtype=torch.float64, samples=(0, 1)):
    """The values depend on the rank, the key and the name of the gradient."""
    blocks = []
    for key in keys:
        block = block_of(
            torch.full((len(samples), 3), 10 * key + rank + 1).to(dtype), list(samples)
        )
        for name in gradients:
            gradient = gradient_of(block)
            gradient.values.mul_(ord(name) * (key + 1))
            block.add_gradient(name, gradient)
        blocks.append(block)
    return TensorMap(labels("k", list(keys)), blocks)


def random_maps(rank):
    for seed in range(8):
        dtype = [torch.float64, torch.complex64][seed % 2]
        tensor = build(blockmap, random_map(seed, nested=seed % 3 == 0, dtype=dtype))
        both = [tensor, tensor * 2]
        for index, one in enumerate(both):
            one.set_info("unit", "eV")
            one.set_info("rank", str(index))
        before = both[rank].copy()

        received = broadcast(both[1] if rank == 1 else None, src=1)
        assert_same(received, both[1])
        assert received.info() == both[1].info()
        total = all_reduce(both[rank])
        assert_same(total, both[0] + both[1])
        assert total.info() == both[rank].info()
        joined = all_gather(both[rank], add_dimension="rank")
        assert_same(joined, blockmap.join(both, "samples", add_dimension="rank"))
        assert joined.info() == {"unit": "eV"}
        assert_same(both[rank], before)


def every_dtype(rank):
    for dtype in DTYPES:
        data = [torch.full((2 + i, 16), i, dtype=torch.uint8) for i in range(2)]
        own = map_of(block_of(data[rank].view(dtype)))
        for result, expected in [
            (broadcast(own, 1), data[1]),
            (all_gather(own, add_dimension="rank"), torch.cat(data)),
        ]:
            assert result.dtype == dtype
            assert torch.equal(result.block().values.view(torch.uint8), expected)


def different_keys_and_sizes(rank):
    both = [simple(0, (0, 1), "g", samples=[0]), simple(1, (2, 1), "g", samples=[1, 2, 3])]
    assert_same(all_gather(both[rank]), blockmap.join(both, "samples", "union"))
    assert all_gather(both[rank], "intersection").keys == labels("k", [1])
    assert_same(all_gather([map_of(), both[1]][rank]), both[1])
    for collective in [broadcast, all_reduce, all_gather]:
        assert_same(collective(map_of()), map_of())
        assert_same(collective(simple(0, samples=[])), simple(0, samples=[]))


def any_order(rank):
    both = [simple(0, (0, 1, 2), "ab"), simple(1, (2, 0, 1), "ba")]
    total = all_reduce(both[rank])
    assert_same(total, both[rank] + both[1 - rank])
    assert total[0].gradients_list() == both[rank][0].gradients_list()


def other_reductions(rank):
    assert_same(all_reduce(simple(rank), dist.ReduceOp.MAX), simple(1))
    assert_same(all_reduce(simple(rank), dist.ReduceOp(dist.ReduceOp.MIN)), simple(0))
    total = all_reduce(simple(rank, [0], dtype=torch.int64))
    assert_same(total, simple(2, [0], dtype=torch.int64))


def any_form_of_map(rank):
    lazy = map_of(block_of(torch.tensor([[1 + 2j]]).conj().expand(2, 3)))
    for collective in [broadcast, all_reduce, lambda one: all_gather(one, add_dimension="rank")]:
        expected = collective(simple(rank, gradients="g"))
        result = collective(simple(rank, gradients="g").to(array_backend="numpy"))
        assert isinstance(result[0].values, np.ndarray)
        assert_same(result.to(array_backend="torch"), expected)
        result = collective(blockmap.requires_grad(simple(rank, gradients="g"), rank == 0)._c)
        assert_same(result, expected)
        assert not result[0].values.requires_grad
        assert result[0].values.untyped_storage().nbytes() == result[0].values.nbytes
        assert_same(collective(lazy), collective(lazy.copy()))


def subgroup(rank):
    group = dist.new_group([1])
    if rank == 0:
        with pytest.raises(ValueError, match="rank 0 is not in the group"):
            all_reduce(simple(0), group=group)
        return
    for result in [broadcast(simple(1), 1, group), all_reduce(simple(1), group=group)]:
        assert_same(result, simple(1))
    joined = all_gather(simple(1), add_dimension="rank", group=group)
    assert joined[0].samples == labels(["s", "rank"], [(0, 0), (1, 0)])


@pytest.mark.parametrize(
    "on_rank",
    [
        random_maps,
        every_dtype,
        different_keys_and_sizes,
        any_order,
        other_reductions,
        any_form_of_map,
        subgroup,
    ],
)
def test_collectives(on_both, on_rank):
    on_both(on_rank)


def gather(tensor):
    return all_gather(tensor, add_dimension="rank")


def renamed(rank):
    return blockmap.rename_dimension(simple(rank), "properties", "p", "q") if rank else simple(0)


MISTAKES = {
    "keys": (lambda r: all_reduce(simple(r, range(2 + r))), NotEqualError, "0 and 1.*keys differ"),
    "samples": (lambda r: all_reduce(simple(r, samples=[0, 1 + r])), NotEqualError, "samples diff"),
    "gradients": (lambda r: all_reduce(simple(r, gradients="g" * r)), NotEqualError, "gradients"),
    "dtypes": (
        lambda r: all_reduce(simple(r, dtype=[torch.float64, torch.int64][r])),
        NotEqualError,
        "torch.float64 on rank 0, torch.int64 on rank 1",
    ),
    "ops": (
        lambda r: all_reduce(simple(r), [dist.ReduceOp.SUM, dist.ReduceOp.MAX][r]),
        NotEqualError,
        "SUM.*MAX",
    ),
    "not an op": (lambda r: all_reduce(simple(r), "sum"), TypeError, "ReduceOp, got 'sum'"),
    "greatest gradient": (
        lambda r: all_reduce(simple(r, gradients="g" * r), dist.ReduceOp.MAX),
        ValueError,
        "rank 1: the MAX of gradients",
    ),
    "calls": (lambda r: [all_reduce, broadcast][r](simple(r)), NotEqualError, "calls differ"),
    "sources": (lambda r: broadcast(simple(r), src=r), NotEqualError, "src=0.*src=1"),
    "no such source": (lambda r: broadcast(simple(r), src=2), ValueError, r"\[0, 1\] as `src`"),
    "nothing to send": (lambda r: broadcast(None), TypeError, "rank 0: expected a TensorMap"),
    "a block": (lambda r: gather([simple(0), simple(1)[0]][r]), TypeError, "rank 1.*TensorBlock"),
    "meta": (lambda r: gather(simple(r).to(["cpu", "meta"][r])), ValueError, "rank 1.*meta"),
    "unsendable": (
        lambda r: gather(simple(r, gradients="/" * r)),
        ValueError,
        'rank 1.*gradient "/"',
    ),
    "properties": (lambda r: gather(renamed(r)), NotEqualError, "properties differ"),
    "gathered dtypes": (
        lambda r: gather(simple(r, dtype=[torch.float64, torch.int8][r])),
        ValueError,
        "one dtype",
    ),
    "gathered keys": (lambda r: all_gather(simple(r, [r]), "error"), NotEqualError, "keys differ"),
    "repeated samples": (lambda r: all_gather(simple(r)), ValueError, "add_dimension"),
}


def mistake(rank, name):
    call, error, message = MISTAKES[name]
    with pytest.raises(error, match=message):
        call(rank)
    assert_same(all_reduce(simple(rank)), simple(0) + simple(1))


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_on_every_rank_and_the_group_survives(on_both, name):
    on_both(mistake, name)


class PerKey(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.ModuleList(torch.nn.Linear(3, 1).double() for _ in range(3))

    def forward(self, tensor: TensorMap) -> TensorMap:
        blocks: list[TensorBlock] = []
        for key, layer in enumerate(self.layers):
            for block in tensor.blocks({"k": key}):
                values = layer(block.values)
                blocks.append(TensorBlock(values, block.samples, [], Labels.range("out", 1)))
        return TensorMap(tensor.keys, blocks)


@dataclasses.dataclass
class Record:
    tensor: TensorMap


class Packed(torch.nn.Module):
    def __init__(self, pack):
        super().__init__()
        self.model, self.pack = PerKey(), pack

    def forward(self, tensor):
        return self.pack(self.model(tensor))


OUTPUTS = {
    "map": (PerKey, lambda output: output.blocks()),
    "scripted": (lambda: script(PerKey()), lambda output: output.blocks()),
    "blocks": (
        lambda: Packed(lambda x: {"a": x.blocks(), "b": x.keys}),
        lambda output: output["a"],
    ),
    "dataclass": (lambda: Packed(Record), lambda output: output.tensor.blocks()),
}


def gradients_match_one_process(rank, output, option):
    make, blocks_of = OUTPUTS[output]
    alone, model = make(), make()
    parallel = DistributedDataParallel(model, **({option: True} if option else {}))
    for step in range(3):
        keys = [(0, 1, 2)] * 2 if option != "find_unused_parameters" else [(0,), (step,)]
        inputs = [simple(index + step, keys[index]) for index in range(2)]
        for module, tensors in [(parallel, inputs[rank : rank + 1]), (alone, inputs)]:
            module.zero_grad()
            blocks = [block for tensor in tensors for block in blocks_of(module(tensor))]
            (sum(block.values.square().sum() for block in blocks) / len(tensors)).backward()
        for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, expected.grad)


@pytest.mark.parametrize(
    ("output", "option"),
    [
        (output, option)
        for output in OUTPUTS
        for option in [None, "find_unused_parameters", "static_graph"]
        if (output, option) != ("dataclass", "static_graph")  # Torch cannot, even with tensors.
    ],
)
def test_distributed_data_parallel(on_both, output, option):
    on_both(gradients_match_one_process, output, option)


def test_the_example_gives_the_same_on_two_processes_as_on_one(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "distributed_training.py"
    launch = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    for count in "12":
        command = [*launch, f"--nproc-per-node={count}", example, "--output", tmp_path / count]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=300, env=os.environ | LOOPBACK
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert float(result.stdout.split()[-1]) < 0.1
    assert_same(blockmap.load(tmp_path / "2"), blockmap.load(tmp_path / "1"), rtol=0, atol=1e-10)
