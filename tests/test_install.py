"""The package works away from its checkout. Its dependencies come from the tests' environment."""

import json
import os
import shutil
import subprocess
import sys

import pytest

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_in(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*.*")
        if "__pycache__" not in path.parts
    }


@pytest.mark.long
@pytest.mark.slow
def test_the_main_job_runs_from_a_wheel_and_a_git_url_installs_the_same(tmp_path, request):
    root, source = request.config.rootpath, tmp_path / "source"
    shutil.copytree(root / "fmrl_jax", source / "fmrl_jax")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(root / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
        run(*git, *arguments)

    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
    run(*PIP, "install", *OFFLINE, "--target", tmp_path / "wheel", *tmp_path.glob("*.whl"))
    run(*PIP, "install", *OFFLINE, "--target", tmp_path / "git", f"git+{source.as_uri()}")
    assert (
        files_in(tmp_path / "wheel/fmrl_jax")
        == files_in(tmp_path / "git/fmrl_jax")
        == files_in(root / "fmrl_jax")
    )

    away = {
        "cwd": tmp_path,
        "env": os.environ
        | {"PYTHONPATH": str(tmp_path / "wheel"), "XDG_CACHE_HOME": str(tmp_path)},
    }
    assert str(tmp_path) in run(
        sys.executable, "-c", "import fmrl_jax; print(fmrl_jax.__file__)", **away
    )
    result = json.loads(
        run(
            tmp_path / "wheel/bin/fmrl",
            "fit",
            "cartpole-swingup",
            "--noise",
            "0.02",
            "--json",
            **away,
        )
    )
    metrics = result["runs"][0]["metrics"]
    assert [part["episodes"] for part in result["data"]["split"].values()] == [36, 4, 10]
    assert metrics["r2_mean"] > 0.96
    assert 0.85 < metrics["coverage_90_early"] < 0.95
    assert 0.85 < metrics["coverage_90_late"] < 0.95
    assert result["verdict"].startswith("The ensemble beats every baseline: over 100 steps (1 s)")
    assert (tmp_path / result["out"] / "report.html").is_file()
