"""The Python in the README and the docs runs, page by page."""

import doctest
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from pymc_nonempirical.model import constraint

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := BLOCK.findall(page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(PAGES[page], start=1):
        exec(compile(block, f"{page}, block {number}", "exec"), namespace)
    plt.close("all")


def test_the_example_in_the_docstring_of_constraint():
    failed, attempted = doctest.testmod(constraint)
    assert attempted and not failed
