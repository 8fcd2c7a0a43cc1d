import re
import subprocess
import sys
from pathlib import Path

import generate
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def test_generated_files_are_current():
    stale = [
        path.name for path, text in generate.files().items() if path.read_text("utf-8") != text
    ]
    assert not stale, "run `make generate`"


@pytest.mark.parametrize("page", [page for page in PAGES if python_in(page)], ids=lambda p: p.name)
def test_the_python_in_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(python_in(page), "utf-8")
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()
