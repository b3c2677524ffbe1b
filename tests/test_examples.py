import re
from pathlib import Path

import numpy as np
import pytest

from examples import attention_maps, pca_while_simulating, train_while_simulating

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


def test_one_program_simulates_and_fits_a_pca_to_each_trajectory():
    latent, kept = map(np.asarray, pca_while_simulating.main())
    assert latent.shape == (16, 300, 3)
    for components, share in zip(latent, kept, strict=True):
        np.testing.assert_allclose(np.corrcoef(components.T), np.eye(3), atol=1e-3)
        assert components.var(axis=0).sum() / 5 == pytest.approx(share, abs=1e-3)


def test_a_pulse_attends_to_earlier_pulses(tmp_path):
    pulse, *_ = attention_maps.main("distilbert/distilgpt2", str(tmp_path / "maps.png"))
    np.testing.assert_allclose(pulse.sum(axis=1), 1, atol=1e-4)
    assert not np.triu(pulse, 1).any()
    phases = pulse[81, 20:80].reshape(3, 20).sum(axis=0)
    assert phases.argmax() < 4
    assert (tmp_path / "maps.png").read_bytes().startswith(b"\x89PNG")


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
