"""Times the C++ APIs of both libraries, and a scripted step of molecular dynamics in each.

metatensor has no operations in C++. Those of blockmap are the functions that scripted code calls.
"""

import argparse
import json
import math
import subprocess
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import metatensor
import metatensor.torch as peer
import torch
from inputs import LABELS, MAPS, SCRATCH, Maker
from interfaces import compiled, quiet
from report import Result

import blockmap

FOLDER = Path(SCRATCH.name)

# Atoms of four types, with radial features for each type of neighbour, and a linear model of those.
# It uses no static method of Labels, because metatensor could not save it then.
POTENTIAL = """
def call(positions: TensorMap) -> TensorMap:
    atoms = positions.block()
    squares = (atoms.values[:, None] - atoms.values).square().sum(2)
    radial = torch.exp(-squares * torch.arange(1, 9))
    columns = Labels(["n"], torch.arange(8, dtype=torch.int32)[:, None])
    blocks: list[TensorBlock] = []
    for centre in range(4):
        samples = Labels(["atom"], atoms.samples.values[centre::4])
        for neighbour in range(4):
            values = radial[centre::4, neighbour::4].sum(1)
            blocks.append(TensorBlock(values, samples, [], columns))
    keys = Labels(["centre", "neighbour"], torch.cartesian_prod(torch.arange(4), torch.arange(4)))
    merged = TensorMap(keys, blocks).keys_to_properties("neighbour").keys_to_samples("centre")
    energies = merged.block().values.tanh().sum(1, keepdim=True)
    block = TensorBlock(energies, merged.block().samples, [], merged.keys)
    return mts.sum_over_samples(TensorMap(merged.keys, [block]), ["atom", "centre"])
"""


def build(lib: ModuleType) -> Path:
    """Compiles native.cpp for one library."""
    torch_root = Path(torch.__file__).parent
    packages = [blockmap] if lib is blockmap else [metatensor, peer]
    prefixes = {}
    for package in packages:
        start = Path(package.utils.cmake_prefix_path)
        folders = (folder for folder in [start, *start.parents] if (folder / "include").exists())
        prefixes[package.__name__.replace(".", "_")] = next(folders)
    command = [
        "c++",
        "-std=c++20",
        "-O2",
        Path(__file__).with_suffix(".cpp"),
        *["-DPEER"] * (lib is peer),
    ]
    command += [
        f"-isystem{torch_root}/include/torch/csrc/api/include",
        "-Wl,--no-as-needed",
        "-o",
        FOLDER / lib.__name__,
    ]
    for name, prefix in (prefixes | {"torch_cpu": torch_root, "c10": torch_root}).items():
        command += [
            f"-isystem{prefix}/include",
            f"-L{prefix}/lib",
            f"-Wl,-rpath,{prefix}/lib",
            f"-l{name}",
        ]
    subprocess.run(command, check=True)
    return FOLDER / lib.__name__


def main() -> None:
    """Prints each case. The programs check each other by their checksums."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write the results, for report.py")
    options = parser.parse_args()
    quiet()
    programs, results = {lib: build(lib) for lib in (blockmap, peer)}, []
    for lib in programs:
        compiled(POTENTIAL, lib, is_scripted=True).save(str(FOLDER / f"{lib.__name__}.pt"))
    for is_small, rows, spec in zip([True, False], LABELS, MAPS, strict=False):
        for name, one in {"a": rows, "b": replace(rows, seed=1), "x": spec}.items():
            one.build(Maker(blockmap)).save(FOLDER / f"{name}.mts")
        commands = ([path, FOLDER, *[f"{path}.pt"] * is_small] for path in programs.values())
        outputs = [subprocess.check_output(command, text=True).splitlines() for command in commands]
        for lines in zip(*outputs, strict=True):
            (ours, our_sum, group, name), (theirs, their_sum, *_) = (
                line.split("\t") for line in lines
            )
            assert math.isclose(float(our_sum), float(their_sum), rel_tol=1e-4), name
            if group == "job":
                times = float(ours) * 1e6, float(theirs) * 1e6
                print("step of molecular dynamics: ours {:.0f} µs, peer {:.0f} µs".format(*times))
            elif is_small or "accessors" not in group:
                which = str(rows if "labels" in group else spec)
                results.append(Result("C++", group, name, which, float(ours), float(theirs), 0))
                print(results[-1])
    if options.json:
        options.json.write_text(json.dumps([vars(result) for result in results]))


if __name__ == "__main__":
    main()
