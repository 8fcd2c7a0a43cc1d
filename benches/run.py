"""Times blockmap beside metatensor-torch in one process, after checking that the two agree."""

import argparse
import gc
import statistics
import time
import warnings
from collections import defaultdict
from types import ModuleType
from typing import Any

import torch
from cases import Case, all_cases

import blockmap


def content(result: Any) -> Any:
    """A result of either library as tensors in nested lists and dicts."""
    if isinstance(result, list | tuple):
        return [content(item) for item in result]
    if hasattr(result, "keys_to_samples"):
        return content([result.keys, result.blocks()])
    if hasattr(result, "add_gradient"):
        axes = content([result.samples, result.components, result.properties])
        return [result.values, axes, {name: content(block) for name, block in result.gradients()}]
    if hasattr(result, "union"):
        return {" ".join(result.names): result.values}
    return result


def seconds(case: Case, lib: ModuleType) -> float:
    """The time of one call on fresh objects. Freeing its result is not counted."""
    call = case(lib)
    gc.disable()
    start = time.perf_counter()
    result = call()
    elapsed = time.perf_counter() - start
    gc.enable()
    del result
    return elapsed


def main() -> None:
    """Prints each case, then the geometric mean and the worst case of each group."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the cases whose name contains one of these")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    warnings.simplefilter("ignore", FutureWarning)
    import metatensor.torch as peer

    groups: dict[str, dict[str, float]] = defaultdict(dict)
    print(f"{'case':72}{'ours ms':>10}{'peer ms':>10}{'speed-up':>10}")
    for name, case in all_cases():
        if options.only and not any(word in name for word in options.only):
            continue
        results = [content(case(lib)()) for lib in (blockmap, peer)]
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3, equal_nan=True)
        del results
        runs = [[seconds(case, lib) for lib in (blockmap, peer)] for _ in range(options.runs)]
        ours, theirs = map(statistics.median, zip(*runs, strict=True))
        groups[name.split("/")[0]][name] = theirs / ours
        print(f"{name:72}{ours * 1e3:10.3f}{theirs * 1e3:10.3f}{theirs / ours:9.1f}x", flush=True)

    for group, ratios in groups.items():
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        print(f"{group}: {mean:.1f}x; worst {ratios[worst]:.1f}x, {worst}")


if __name__ == "__main__":
    main()
