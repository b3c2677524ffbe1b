import html
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from examples import (
    attention_maps,
    language_model_in_scan,
    own_dynamics,
    own_flax_model,
    own_learner,
    own_network,
    own_objective,
    pca_while_simulating,
    policy_by_gradient,
    saved_model,
    train_while_simulating,
)
from fmrl_jax.envs import collect_episodes, make_env
from tests.stored_work import ARCHIVES

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]
pytestmark = pytest.mark.slow


@pytest.mark.long
def test_one_program_simulates_and_learns_with_no_host_transfer():
    losses = train_while_simulating.main()
    assert losses[-1] < losses[0] / 3


@pytest.mark.long
def test_the_gradient_through_a_model_trains_a_policy_for_the_real_task():
    random, learned = policy_by_gradient.main()
    assert random < -1000 < -400 < learned


@pytest.mark.long
def test_one_program_simulates_and_fits_a_pca_to_each_trajectory():
    latent, kept = map(np.asarray, pca_while_simulating.main())
    assert latent.shape == (16, 300, 3)
    for components, share in zip(latent, kept, strict=True):
        np.testing.assert_allclose(np.corrcoef(components.T), np.eye(3), atol=1e-3)
        assert components.var(axis=0).sum() / 5 == pytest.approx(share, abs=1e-3)


@pytest.mark.long
def test_a_pulse_attends_to_earlier_pulses(tmp_path):
    pulse, *_ = attention_maps.main("distilbert/distilgpt2", str(tmp_path / "maps.png"))
    np.testing.assert_allclose(pulse.sum(axis=1), 1, atol=1e-4)
    assert not np.triu(pulse, 1).any()
    phases = pulse[81, 20:80].reshape(3, 20).sum(axis=0)
    assert phases.argmax() < 4
    assert (tmp_path / "maps.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.long
def test_a_user_s_network_serves_every_recipe(tmp_path):
    model, sweep, policy = own_network.main(tmp_path)
    assert model.architecture.module == own_network.Net()
    assert min(run["metrics"]["r2_mean"] for run in sweep["runs"]) > 0.5
    played = collect_episodes(make_env("pendulum"), jax.random.key(1), episodes=5, policy=policy)
    assert played["rewards"].sum() / 5 > -400


@pytest.mark.long
def test_the_loss_trains_a_user_s_flax_model():
    losses = own_flax_model.main()
    assert losses[-1] < losses[0] / 50


def test_the_planner_parks_a_user_s_cart():
    np.testing.assert_allclose(own_dynamics.main()[-1], [1, 0], atol=0.05)


@pytest.mark.long
def test_the_solver_finds_the_penalty_of_a_grid_search():
    data, penalties = own_objective.rows(), np.geomspace(0.01, 10, 400)
    x, y = data["train"]
    fits = np.linalg.solve(x.T @ x + 30 * penalties[:, None, None] * np.eye(10), x.T @ y)
    errors = ((fits @ data["validation"][0].T - data["validation"][1]) ** 2).mean(axis=1)
    assert own_objective.main() == pytest.approx(penalties[errors.argmin()], rel=0.05)


def test_a_saved_spring_moves_further_for_an_earlier_push(tmp_path):
    shutil.unpack_archive(ARCHIVES / "format-1.tar.xz", tmp_path, filter="data")
    slopes = saved_model.main(tmp_path / "fit")[..., 0]
    assert (slopes[:, 0] > np.abs(slopes[:, -1])).all()


@pytest.mark.long
def test_a_language_model_in_a_scan_flags_the_fault():
    errors = language_model_in_scan.main()
    assert np.median(errors[:5]) < 0.05 < 0.8 < errors[5] == errors.max()


def test_the_runner_sweeps_a_user_s_learner_and_task():
    np.testing.assert_allclose(own_learner.main().models, [-0.04, -0.04, -1, -1], atol=0.015)


def test_the_site_builds_strictly(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 'id="fmrl_jax.dynamics.multistep_loss"' in (tmp_path / "api/index.html").read_text()
    shown = html.unescape(re.sub("<[^>]+>", "", (tmp_path / "examples/index.html").read_text()))
    included = re.findall(r'title="(examples/\w+\.py)"', (ROOT / "docs/examples.md").read_text())
    assert len(included) >= 9
    for name in included:
        assert (ROOT / name).read_text().strip() in shown


@pytest.mark.long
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
