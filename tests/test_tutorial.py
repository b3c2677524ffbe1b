"""The tutorial's page is the source of its notebook, and the notebook runs.

After a change to the page, ``python -m tests.test_tutorial`` writes the notebook again.
"""

import json
import os
import re
import sys
from pathlib import Path

import jupytext
import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

from fmrl_jax.backend.process import cache_folder

ROOT = Path(__file__).parents[1]
PAGE, NOTEBOOK = ROOT / "docs/tutorial.md", ROOT / "examples/tutorial.ipynb"
FINDINGS = """
found = {"fit": result, "sweep": sweep, "scores": scores, "interval": [float(low), float(high)]}
found |= {"before": np.asarray(before).tolist(), "after": np.asarray(after).tolist()}
Path("found.json").write_text(json.dumps(found))
"""


def notebook_of_the_page():
    """Blocks of ``py`` and ``bash`` become cells, and those of ``console`` stay text."""
    # The page avoids ``python`` blocks, which test_examples.py would run a second time.
    text = PAGE.read_text(encoding="utf-8").replace("```py\n", "```python\n")
    notebook = jupytext.reads(re.sub(r"\]\((?=[\w-]+\.md)", "](../docs/", text), "md")
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    notebook.metadata = nbformat.from_dict({"kernelspec": kernel})
    for number, cell in enumerate(notebook.cells):
        cell.id, cell.metadata = f"cell-{number}", nbformat.NotebookNode()
    return notebook


def true_level(pump):
    """The lower tank's level after these settings, without noise."""
    upper = lower = 1.0
    for setting in pump:
        between = 0.15 * upper**0.5
        upper = max(upper + 0.3 * setting - between, 0)
        lower = max(lower + between - 0.15 * lower**0.5, 0)
    return lower


def test_the_notebook_is_the_page_and_has_no_outputs():
    stored = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(stored)
    assert stored.cells == notebook_of_the_page().cells, "Run python -m tests.test_tutorial."


@pytest.mark.slow
@pytest.mark.long
def test_the_notebook_runs_and_shows_what_its_text_says(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "tests"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(FINDINGS))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    found = json.loads((tmp_path / "found.json").read_text())

    fit, metrics = found["fit"], found["fit"]["runs"][0]["metrics"]
    assert fit["verdict"].startswith("The ensemble beats every baseline")
    assert fit["baselines"]["persistence"]["r2_mean"] < 0 < 0.98 < metrics["r2_mean"]
    assert metrics["coverage_90"] == pytest.approx(0.9, abs=0.08)
    assert metrics["free_run_rmse"]["level"] < 0.06

    written, tuesday = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("forecast", "tuesday"))
    np.testing.assert_allclose(written["level"], tuesday["level"][100:150], atol=0.1)
    low, high = found["interval"]
    assert high - low < 0.2
    assert low < true_level([*tuesday["pump"][:99], *[0.7] * 50]) < high

    runs = found["sweep"]["runs"]
    assert len(runs) == len(pd.read_csv(tmp_path / "runs/sweep/runs.csv")) == 4
    assert [runs[index]["hparams"]["beta"] for index in found["sweep"]["best_runs"]] == [1, 1]

    assert found["scores"]["mlp"]["r2_mean"] > found["scores"]["own"]["r2_mean"] > 0.98
    assert found["after"] == found["before"]


if __name__ == "__main__":
    nbformat.write(notebook_of_the_page(), NOTEBOOK)
