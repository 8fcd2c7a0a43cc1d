"""How the time and the peak memory of each bulk case grow with ten times the rows or the blocks."""

import argparse
import ctypes
import multiprocessing
import re
from dataclasses import replace
from pathlib import Path

import torch
from cases import CASES, Work
from inputs import Descriptor, Rows
from interfaces import Trial

SERIES = {
    "entries": [Rows(count, 3) for count in (10**6, 10**7)],
    "shuffled entries": [Rows(count, 3, shuffled=True) for count in (10**6, 10**7)],
    "rows": [Descriptor(1, 2, rows, 8, shuffled=True) for rows in (100_000, 10**6)],
    "blocks": [Descriptor(groups, 4, 20, 8) for groups in (250, 2500)],
}


def kibibytes(name: str) -> int:
    """A figure of this process, from the kernel."""
    return int(Path("/proc/self/status").read_text().split(name)[1].split()[0])


def cost(trial: Trial) -> tuple[float, int]:
    """The least time of a call, and the memory that the first one adds at its peak."""
    call = trial.prepared()[0]
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = kibibytes("VmRSS:")
    call()
    peak = kibibytes("VmHWM:") - before
    return min(trial.seconds() for _ in range(3)), peak


def main() -> None:
    """Prints the two ratios of each case. Each call runs in a new process, on one thread."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the names of the cases")
    only = parser.parse_args().only
    torch.set_num_threads(1)
    bulk = [
        case
        for case in CASES
        if case.work in (Work.MOVE, Work.SCAN) and "block" not in case.expression
    ]
    print(f"{'time':>7}{'memory':>8}{'large, ms':>11}  case")
    for series, specs in SERIES.items():
        for case in [case for case in bulk if case.is_of_labels == isinstance(specs[0], Rows)]:
            if not re.search(only, name := f"{series} | {case.expression}"):
                continue
            small = Trial(case, specs[0], "eager", is_ours=True)
            for trial in (trials := [small, replace(small, spec=specs[1])]):
                trial.prepared()  # The children inherit its arrays.
            with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
                (fast, least), (slow, most) = pool.map(cost, trials, chunksize=1)
            # Below a few huge pages, the growth of the memory says nothing.
            print(
                f"{slow / fast:6.1f}x{most / max(least, 4096):7.1f}x{slow * 1e3:11.1f}  {name}",
                flush=True,
            )


if __name__ == "__main__":
    main()
