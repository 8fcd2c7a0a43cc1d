"""Times reshapes and operations on a device: both executors, beside metatensor-torch."""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from content import assert_agree, content
from inputs import Descriptor, Maker

import blockmap
import blockmap.cuda

MAPS = [
    Descriptor(40, 4, 24, 8),
    Descriptor(6, 4, 300, 32, gradients=True, dtype=torch.float64),
    Descriptor(1, 3, 100_000, 16),
]
CALLS: dict[str, Callable[[ModuleType, Any], Any]] = {
    "keys_to_properties": lambda _, t: t.keys_to_properties("type"),
    "keys_to_samples": lambda _, t: t.keys_to_samples("type"),
    "components_to_properties": lambda _, t: t.components_to_properties("m"),
    "join": lambda m, t: m.join([t, t], "properties", add_dimension="input"),
    "sum_over_samples": lambda m, t: m.sum_over_samples(t, "atom"),
    "multiply": lambda m, t: m.multiply(t, t),
}


def measure(name: str, lib: ModuleType, tensor: Any, runs: int) -> tuple[float, Any]:
    """The median time until the device has finished a call, and the content of its result."""
    module, times = torch.get_device_module(tensor.device), []
    result = CALLS[name](lib, tensor)
    for _ in range(runs):
        module.synchronize()
        start = time.perf_counter()
        timed = CALLS[name](lib, tensor)
        module.synchronize()
        times.append(time.perf_counter() - start)
        del timed
    return statistics.median(times), content(result)


def main() -> None:
    """Prints each case, then the geometric mean of the speed-up of each executor."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    import metatensor.torch as peer

    ratios: dict[str, list[float]] = {"aten": [], "fused": []}
    print(f"{'case':64}{'peer ms':>10}{'aten ms':>10}{'fused ms':>10}")
    for spec in MAPS:
        ours, theirs = (
            spec.build(Maker(lib)).to(device=options.device) for lib in (blockmap, peer)
        )
        for name in CALLS:
            reference, expected = measure(name, peer, theirs, options.runs)
            print(f"{f'{name}/{spec}':64}{reference * 1e3:10.3f}", end="")
            for executor, found in ratios.items():
                blockmap.cuda.set_executor(executor)
                seconds, result = measure(name, blockmap, ours, options.runs)
                assert_agree(result, expected)
                found.append(reference / seconds)
                print(f"{seconds * 1e3:10.3f}", end="")
            print(flush=True)
    print(", ".join(f"{name} {statistics.geometric_mean(r):.1f}x" for name, r in ratios.items()))


if __name__ == "__main__":
    main()
