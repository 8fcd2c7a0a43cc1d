"""Each way to install, with pip's default isolation. It takes minutes: `make test-packaging`."""

import importlib.metadata
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
