import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import generate
import pytest
from cmake_support import build_project, run

import blockmap

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

ELSEWHERE = {"rust-api.md": {"rust"}, "contributing.md": {"rust"}, "cpp.md": {"cmake"}}
"""Blocks that are doctests, or that a test of their own below covers."""


def blocks_in(page, language=r"\w*"):
    return re.findall(rf"^```({language})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def code_in(page, language):
    return "\n".join(code for _, code in blocks_in(page, language))


def pages_with(language, but=()):
    pages = [page for page in PAGES if code_in(page, language) and page.name not in but]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run_python_of(page, folder):
    (folder / "page.py").write_text(code_in(page, "python"), "utf-8")
    run(sys.executable, "page.py", cwd=folder)


def test_generated_files_are_current():
    stale = [
        path.name for path, text in generate.files().items() if path.read_text("utf-8") != text
    ]
    assert not stale, "run `make generate`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_is_in_a_language_that_something_runs(page):
    known = {"python", "sh", "cpp", "text"} | ELSEWHERE.get(page.name, set())
    assert {language for language, _ in blocks_in(page)} <= known


def test_the_operation_that_contributors_are_shown_is_the_real_one():
    shown = textwrap.indent(code_in(ROOT / "docs" / "contributing.md", "rust"), "    ")
    assert shown in (ROOT / "src" / "ops" / "arithmetic.rs").read_text()


def test_ci_runs_the_commands_of_the_readme():
    for line in code_in(ROOT / "README.md", "sh").splitlines():
        assert f"\n{line.split('#')[0].strip()} TORCH=2.15\n" in (ROOT / ".ci" / "run").read_text()


def test_every_operation_has_a_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benches")
    from cases import CASES

    timed = {name for case in CASES for name in re.findall(r"mts\.(\w+)", case.expression)}
    assert set(blockmap._operations.__all__) <= timed


@pages_with("python")
def test_the_python_in_a_page_runs(page, tmp_path):
    run_python_of(page, tmp_path)


@pytest.mark.docs
@pages_with("sh", but=["README.md"])
def test_the_commands_in_a_page_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    if "blockmap info" in code_in(page, "sh"):
        run_python_of(page, tmp_path)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    variables = os.environ | {"PATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    run("sh", "-e", "-c", code_in(page, "sh"), cwd=tmp_path, env=variables)


@pytest.mark.docs
@pages_with("cpp")
def test_the_cpp_in_a_page_runs(page, tmp_path):
    start = "cmake_minimum_required(VERSION 3.18)\nproject(page CXX)\n"
    start += "add_executable(program main.cpp)\n"
    (tmp_path / "CMakeLists.txt").write_text(start + code_in(ROOT / "docs" / "cpp.md", "cmake"))
    (tmp_path / "main.cpp").write_text(code_in(page, "cpp"), "utf-8")
    saved = ROOT / "tests" / "compat" / "saved" / "0.10"
    shutil.copy(saved / "model.pt", tmp_path / "old-model.pt")
    shutil.copy(ROOT / "tests" / "cpp" / "potential-torch-2.15.pt", tmp_path / "model.pt")
    shutil.copy(saved / "input.mts", tmp_path / "features.mts")
    positions = blockmap.block_from_array(
        blockmap.load(saved / "input.mts")[0].values[:, :3, None], ["atom"]
    )
    blockmap.TensorMap(blockmap.Labels.single(), [positions]).save(tmp_path / "positions.mts")
    run(build_project(tmp_path, tmp_path / "build") / "program", cwd=tmp_path)
    assert blockmap.load(tmp_path / "energy.mts").block().values.isfinite().all()
