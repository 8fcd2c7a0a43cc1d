"""The C++ API, its CMake package and its examples."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cmake_support import EXAMPLES, build_project, configure_command, run
from modules import Outer, assert_is_moved
from support import assert_same, block_of, jit_load, jit_save, map_of, script

import blockmap
from blockmap import Labels, TensorBlock, TensorMap, utils

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return build_project(HERE, tmp_path_factory.mktemp("a build"))


@pytest.fixture(scope="module")
def dynamics(tmp_path_factory):
    return build_project(EXAMPLES / "dynamics", tmp_path_factory.mktemp("dynamics")) / "dynamics"


@pytest.mark.parametrize("part", ["labels", "blocks", "maps", "operations", "errors"])
def test_the_api(programs, part):
    run(programs / "api", part)


def test_python_reads_what_cpp_saves(programs, tmp_path):
    run(programs / "api", "files", tmp_path / "map")
    assert blockmap.load(tmp_path / "map").block(a=1).values.flatten().tolist() == [*range(6, 12)]


def test_moving_a_module(programs, tmp_path):
    jit_save(script(Outer()), tmp_path / "before")
    run(programs / "api", "move", tmp_path / "before", tmp_path / "after")
    assert_is_moved(jit_load(tmp_path / "after"))


def test_threads_share_one_module(programs):
    stored = HERE.parent / "stored" / "1"
    run(programs / "api", "threads", stored / "model.pt", stored / "map.mts")


@pytest.mark.parametrize("release", ["0.9", "0.10"])
def test_a_model_from_metatensor_runs(programs, release, tmp_path):
    saved = HERE.parent / "compat" / "saved" / release
    run(programs / "api", "drop_in", saved / "model.pt", saved / "input.mts", tmp_path / "energy")
    expected = blockmap.load(saved / "energy.mts").to(torch.float64)
    assert_same(blockmap.load(tmp_path / "energy"), expected, rtol=1e-5, atol=1e-5)


def test_the_drop_in_mode_is_refused_beside_metatensor(programs, peer):
    loaded = re.findall(r"/.*libmetatensor\w*\.so", Path("/proc/self/maps").read_text())
    run(programs / "api", "too_late", *sorted(set(loaded), key=lambda path: "_torch" in path))


def test_linking_is_enough_to_register_the_classes(programs):
    run(programs / "bare")
    needed = run("ldd", programs / "bare")
    assert not re.search("libpython|libtorch_python|libtorch_cuda|not found", needed)


def test_only_the_public_apis_are_exported():
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", utils.library_path)
    exported = {re.findall(r"\w+|operator==", line.split("(")[0].split("[")[0])[-1]
                for line in symbols.splitlines()}  # fmt: skip
    headers = "".join(path.read_text() for path in Path(utils.include_path).rglob("*.h*"))
    declared = set(re.findall(r"(\w+)(?:==)?\(", headers))
    assert {name.removesuffix("==") for name in exported} <= declared
    assert {"blockmap_free", "make_map", "join", "move_module", "install"} <= exported
    assert not re.search(r"blockmap::(detail|table)|rust|cxxbridge", symbols + headers)


def test_another_libtorch_is_refused(tmp_path):
    header = tmp_path / "include" / "torch" / "headeronly" / "version.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR 3\n")
    command = [*configure_command(HERE, tmp_path / "build"), f"-DBLOCKMAP_TORCH_ROOT={tmp_path}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert "but found 2.3" in " ".join(result.stderr.split())


def columns(output, first_word):
    rows = [line.split()[1::2] for line in output.splitlines() if line.startswith(first_word)]
    return torch.tensor([[float(cell) for cell in row] for row in rows], dtype=torch.float64).T


def assert_the_forces_are_those_of_python(output):
    positions, forces = columns(output, "position")
    positions = positions.reshape(8, 3, 1).requires_grad_()
    axes = Labels.range("atom", 8), [Labels.range("xyz", 3)], Labels.single()
    potential = runpy.run_path(EXAMPLES / "dynamics" / "potential.py")["LennardJones"]().double()
    energies = potential(TensorMap(Labels.single(), [TensorBlock(positions, *axes)]))
    energies.block().values.sum().backward()
    assert forces.abs().max() > 0.1
    torch.testing.assert_close(forces, -positions.grad.flatten(), rtol=0, atol=1e-11)


def test_dynamics_conserves_energy_in_constant_memory(dynamics, tmp_path):
    run(sys.executable, EXAMPLES / "dynamics" / "potential.py", tmp_path / "potential.pt")
    output = run(dynamics, tmp_path / "potential.pt", 100_000)
    step, kinetic, total, peak_kib = columns(output, "step")
    assert step[-1] == 100_000
    assert kinetic.max() > 1
    assert (total - total[0]).abs().max() < 0.005
    # The smallest allocation, lost at every step, would add 3,000 KiB.
    assert peak_kib[-1] - peak_kib[1] < 1000
    assert_the_forces_are_those_of_python(output)


def test_dynamics_runs_an_archive_from_torch_2_15(dynamics):
    assert_the_forces_are_those_of_python(run(dynamics, HERE / "potential-torch-2.15.pt", 200))


def test_an_operator_of_ones_own(tmp_path):
    library = build_project(EXAMPLES / "operator", tmp_path) / "libnormalize.so"
    output = run(sys.executable, EXAMPLES / "operator" / "use.py", library)
    assert output == "normalized: 0.600 0.800\nderivative: 0.128 -0.096\n"

    def scripted(tensor: TensorMap) -> TensorMap:
        return torch.ops.example.normalize(tensor)

    torch.ops.load_library(library)
    assert script(scripted)(map_of(block_of(torch.tensor([[-2.0]])))).block().values == -1


def test_an_exported_potential_runs_on_systems_of_other_sizes(tmp_path):
    program = build_project(EXAMPLES / "exported", tmp_path / "build") / "exported"
    files = [tmp_path / name for name in ["potential.pt2", "positions.mts", "results.mts"]]
    run(sys.executable, EXAMPLES / "exported" / "potential.py", *files[:2])
    run(program, *files)

    model = runpy.run_path(EXAMPLES / "exported" / "potential.py")["model"]()
    atoms, results = blockmap.load(files[1]).block(), blockmap.load(files[2]).block()
    energies = model.energies(atoms.values.requires_grad_(), atoms)
    (gradient,) = torch.autograd.grad(energies.values.sum(), atoms.values)
    assert results.samples == energies.samples
    torch.testing.assert_close(results.values, energies.values)
    torch.testing.assert_close(results.gradient("positions").values, gradient)

    blockmap.rename_dimension(blockmap.load(files[1]), "samples", "atom", "ion").save(files[1])
    refused = subprocess.run([program, *files], capture_output=True, text=True)
    assert refused.returncode == 1
    assert "the model was exported for" in refused.stderr
