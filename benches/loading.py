"""Times a plain DataLoader beside metatensor-learn's loader, each with its own library's maps.

Both read the same files, and must give the same batches. Then it times `mmap` and `keys`.
"""

import argparse
import functools
import statistics
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from content import assert_agree, content
from torch.utils.data import DataLoader, Dataset

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

ITEMS, BATCH = 512, 32


def item(system: int, atoms: int, properties: int, gradients: bool) -> TensorMap:
    """A descriptor of one system in 20 blocks: 5 angular orders for each of 4 atom types."""
    keys = torch.cartesian_prod(torch.arange(5), torch.arange(4))
    columns, blocks = Labels.range("n", properties), []
    for order, atom_type in keys.tolist():
        rows = torch.cartesian_prod(torch.tensor([system]), torch.arange(atom_type, atoms, 4))
        samples, mu = Labels(["system", "atom"], rows), Labels.range("mu", 2 * order + 1)
        block = TensorBlock(torch.rand(len(rows), len(mu), properties), samples, [mu], columns)
        if gradients:
            moved = Labels(
                ["sample", "atom"], torch.cartesian_prod(torch.arange(len(rows)), torch.arange(3))
            )
            values = torch.rand(len(moved), 3, len(mu), properties)
            axes = [Labels.range("xyz", 3), mu]
            block.add_gradient("positions", TensorBlock(values, moved, axes, columns))
        blocks.append(block)
    return TensorMap(Labels(["order", "type"], keys), blocks)


class Items(Dataset):
    """The item that a function gives for each index."""

    def __init__(self, get: Callable[[int], Any]) -> None:
        self.get = get

    def __len__(self) -> int:
        return ITEMS

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"x": self.get(index)}


def epoch(loader: DataLoader) -> float:
    """The time to get every batch."""
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start


def compare_loaders(name: str, paths: list[str], runs: int) -> None:
    """Prints one line for each way to hold the items. Starting the workers is not counted."""
    import metatensor.torch as peer
    from metatensor.torch.learn import data as learn

    def join_to_dict(items: list[Any]) -> dict[str, Any]:
        # The peer's default, but for the type of its batch, which a worker cannot pickle.
        return {"x": learn.group_and_join(items).x}

    for place, workers in [("files", 0), ("memory", 0), ("files", 2)]:
        getters = [
            functools.partial(lambda lib, i: lib.load(paths[i]), lib) for lib in (blockmap, peer)
        ]
        if place == "memory":
            getters = [list(map(get, range(ITEMS))).__getitem__ for get in getters]
        options: dict[str, Any] = {"batch_size": BATCH, "num_workers": workers}
        if workers:
            options |= {
                "persistent_workers": True,
                "multiprocessing_context": "fork",
                "timeout": 60,
            }
        loaders = [
            DataLoader(Items(getters[0]), **options),
            learn.DataLoader(learn.Dataset(size=ITEMS, x=getters[1]), join_to_dict, **options),
        ]
        for ours, theirs in zip(*loaders, strict=True):
            assert_agree(content(ours["x"]), content(theirs["x"]), tolerance=0)
        times = [[epoch(loader) for loader in loaders] for _ in range(runs)]
        ours, theirs = (
            statistics.median(column) * 1e3 * BATCH / ITEMS for column in zip(*times, strict=True)
        )
        case = f"{name}, from {place}, {workers} workers"
        print(f"{case:56}{ours:10.2f}{theirs:10.2f}{theirs / ours:9.1f}x", flush=True)


def time_partial_loads(path: Path) -> None:
    """Prints the time to open a file of 20 blocks in each way, as its values grow."""
    print(f"\n{'values, MB':>10}{'load ms':>10}{'mmap ms':>10}{'one key ms':>12}")
    for properties in [100, 10_000, 100_000]:
        tensor = item(0, 64, properties, False)
        tensor.save(path)
        ways = [{}, {"mmap": True}, {"keys": {"order": 2, "type": 0}}]
        calls = [functools.partial(blockmap.load, path, **options) for options in ways]
        whole, mapped, one = (min(timeit.repeat(call, number=1)) * 1e3 for call in calls)
        size = sum(block.values.nbytes for block in tensor) / 1e6
        print(f"{size:10.1f}{whole:10.2f}{mapped:10.2f}{one:12.2f}")


def main() -> None:
    """Prints the median time of a batch, over alternating epochs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    warnings.simplefilter("ignore", FutureWarning)
    cases = {
        "12 atoms": (12, 16, False),
        "12 atoms, gradients": (12, 16, True),
        "64 atoms": (64, 64, False),
    }
    title = f"batches of {BATCH} items of 20 blocks"
    print(f"{title:56}{'ours ms':>10}{'peer ms':>10}{'speed-up':>10}")
    for name, sizes in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = [f"{folder}/{system}.mts" for system in range(ITEMS)]
            for system, path in enumerate(paths):
                item(system, *sizes).save(path)
            compare_loaders(
                f"{name} ({Path(paths[0]).stat().st_size // 1000} kB)", paths, options.runs
            )
    with tempfile.TemporaryDirectory() as folder:
        time_partial_loads(Path(folder) / "large.mts")


if __name__ == "__main__":
    main()
