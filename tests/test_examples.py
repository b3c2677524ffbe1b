import re
from pathlib import Path

import pytest

from examples import train_while_simulating

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]
pytestmark = pytest.mark.slow


def test_one_program_simulates_and_learns_with_no_host_transfer():
    losses = train_while_simulating.main()
    assert losses[-1] < losses[0] / 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = (
        re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL),
        {"__name__": "__main__"},
    )
    assert blocks
    for block in blocks:
        exec(compile(block, page.name, "exec"), names)
