"""Times `blockmap.from_dlpack` beside the same exchange done by torch and by NumPy."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import blockmap


def microseconds(function: Callable[[Any], Any], array: Any) -> float:
    """The best time of one call, including freeing its result."""
    timer = timeit.Timer("function(array)", globals={"function": function, "array": array})
    return min(timer.repeat(7, 20_000)) / 20_000 * 1e6


if __name__ == "__main__":
    print(f"{'from':8}{'elements':>12}{'blockmap µs':>14}{'other µs':>12}{'speed-up':>10}")
    for library, other in [(np, torch), (torch, np)]:
        for size in [10, 10**4, 10**8]:
            array = library.empty((size // 10, 10))
            ours, theirs = (microseconds(lib.from_dlpack, array) for lib in (blockmap, other))
            print(f"{library.__name__:8}{size:12}{ours:14.2f}{theirs:12.2f}{theirs / ours:9.1f}x")
