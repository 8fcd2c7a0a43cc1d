"""Times every case beside metatensor-torch, after checking that the two agree."""

import argparse
import json
import multiprocessing
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from cases import CASES, Case, Work
from content import assert_agree
from inputs import LABELS, MAPS, Descriptor, Rows
from interfaces import INTERFACES, Trial, applies, quiet
from report import Result, summary

import blockmap

WARM_UP = 2
"""Rounds for TorchScript's profiler, and for the allocators, to settle."""
PATIENCE = 0.06
"""A case that takes more seconds than this is timed only twice in the peer."""


def plan() -> Iterator[tuple[Case, Rows | Descriptor, str]]:
    """Each case with its inputs and interfaces, one input after another."""
    for specs in [LABELS, MAPS]:
        for index, spec in enumerate(specs):
            interfaces = [name for name in INTERFACES if index < 2 or name == "eager"]
            for case in [case for case in CASES if case.is_of_labels == (specs is LABELS)]:
                if (
                    isinstance(spec, Descriptor)
                    and spec.groups > 100
                    and re.search(r"block\b", case.expression)
                ):
                    continue  # One block of many small ones is no new input.
                if case.work != Work.NONE or index == 0:
                    yield from ((case, spec, name) for name in interfaces if applies(case, name))


def start_drop_in() -> None:
    """Prepares the second process: the drop-in mode cannot share one with metatensor-torch."""
    quiet()
    torch.set_num_threads(1)
    blockmap.compat.install()


def measure(ours: Trial, theirs: Trial, runs: int, call: Callable[..., Any]) -> list[float]:
    """Our time, the peer's and the floor. `call` runs a method of `ours` where it belongs."""
    (_, actual, floor), (slow, expected, _) = call(ours.result), theirs.result()
    assert_agree(actual, expected)
    del actual, expected
    if slow * ours.loops > PATIENCE:
        slow = min(slow, theirs.seconds())  # A first call may have compiled something.
        if slow * ours.loops > PATIENCE:
            return [statistics.median(call(ours.seconds) for _ in range(3)), slow, floor]
    runs = runs if ours.spec.size < 10**7 else 3
    warm_up = WARM_UP if ours.interface == "script" else 0
    rounds = [[call(ours.seconds), theirs.seconds()] for _ in range(warm_up + runs)]
    return [*map(statistics.median, zip(*rounds[warm_up:], strict=True)), floor]


def main() -> int:
    """Prints each case and then a summary. Fails if any results disagree."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the names of the cases")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--json", type=Path, help="where to write the results, for report.py")
    options = parser.parse_args()
    quiet()
    threads, results, failures = torch.get_num_threads(), [], 0
    second = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_drop_in)

    print(f"{'ours µs':>11}{'peer µs':>12}{'floor µs':>11}{'speed-up':>9}  case")
    for case, spec, interface in plan():
        name = f"{interface} | {case.group} | {case.expression} | {spec}"
        if not re.search(options.only, name) or (interface == "one thread" and spec.size < 10**6):
            continue
        # The idle threads of one process would take the cores from those of the other.
        torch.set_num_threads(1 if interface in ("one thread", "drop-in") else threads)
        trials = (Trial(case, spec, interface, is_ours) for is_ours in (True, False))

        def call(method: Callable[[], Any], is_apart: bool = interface == "drop-in") -> Any:
            return second.submit(method).result() if is_apart else method()

        try:
            times = measure(*trials, options.runs, call)
        except Exception as error:
            failures += 1
            print(f"FAILED {name}: {type(error).__name__}: {str(error).strip()[:300]}", flush=True)
            continue
        results.append(Result(interface, case.group, case.expression, str(spec), *times))
        print(results[-1], flush=True)

    second.shutdown()
    if options.json:
        options.json.write_text(json.dumps([vars(result) for result in results]))
    print(summary(results))
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
