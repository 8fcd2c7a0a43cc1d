"""Each way to install, with pip's default isolation. It takes minutes: `make test-packaging`."""

import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cmake_support import EXAMPLES, build_project

ROOT = Path(__file__).parents[2]
SERIES = ".".join(importlib.metadata.version("torch").split(".")[:2])


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def checkout(tmp_path):
    """A repository of the working tree, in a folder whose name has a space."""
    copy = tmp_path / "a checkout"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in [name for name in listed.split("\0") if (ROOT / name).is_file()]:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "commit",
        "-qm.",
        cwd=copy,
    )
    return copy


@pytest.mark.parametrize("way", ["folder", "wheel", "git"])
def test_the_result_runs_without_the_checkout(way, checkout, tmp_path):
    pip, site = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "site"
    source = f"git+{checkout.as_uri()}" if way == "git" else checkout
    if way == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, checkout)
        (source,) = tmp_path.glob("*.whl")
    run(*pip, "install", "--no-deps", "--no-cache-dir", "--target", site, source)
    shutil.rmtree(checkout)

    (metadata,) = site.glob("blockmap-*.dist-info/METADATA")
    assert f"Requires-Dist: torch=={SERIES}.*" in metadata.read_text()
    script = "import blockmap as b; print(b.utils.library_path, len(b.Labels.range('a', 3)))"
    assert run(sys.executable, "-c", script, cwd=site) == f"{site}/blockmap/lib/libblockmap.so 3\n"
    assert (site / "blockmap/lib/cmake/blockmap/blockmap-config.cmake").exists()


def test_a_program_builds_against_a_prefix(checkout, tmp_path):
    # The folder of the Python package has the layout of a libtorch.
    libtorch, prefix = Path(importlib.util.find_spec("torch").origin).parent, tmp_path / "a prefix"
    run(
        "make",
        "install",
        f"PREFIX={prefix}",
        f"LIBTORCH={libtorch}",
        f"TORCH={SERIES}",
        cwd=checkout,
    )
    shutil.rmtree(checkout)
    program = build_project(EXAMPLES / "dynamics", tmp_path / "build", prefix) / "dynamics"
    assert f"{prefix}/lib/libblockmap.so" in run("ldd", program)
    assert "step 1000" in run(program, ROOT / "tests/cpp/potential-torch-2.15.pt", "1000")
