"""Peers need other versions than we do, so each has an environment of its own.

It falls back on ours for the rest. So a peer runs on the same builds of JAX and torch as we do,
with their support for the accelerator.
"""

import hashlib
import site
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from fmrl_jax.backend.process import cache_folder

Packages = Sequence[Sequence[str]]
"""The arguments of each ``pip install``."""

TORCH = (
    ("torch==2.13.0", "hydra-core==1.3.2", "omegaconf==2.3.0", "termcolor", "tqdm", "packaging"),
    # Its own pins no longer install, and its models need only the packages above and ours.
    ("--no-deps", "mbrl==0.2.0"),
)
BASELINES = (("torch==2.13.0", "stable-baselines3", "sbx-rl"),)
REJAX = (("rejax", "gymnax==0.0.9"),)
GRANITE = (
    ("torch==2.13.0", "transformers==5.27.1", "pandas", "scikit-learn", "deprecated", "einops"),
    ("datasets",),
    # It asks for an older torch, and runs on this one.
    ("--no-deps", "granite-tsfm==0.3.12"),
)


def python_with(packages: Packages) -> Path:
    """The interpreter of an environment with these packages, set up when first needed."""
    if not packages:
        return Path(sys.executable)
    ours = site.getsitepackages()
    name = hashlib.sha256(repr((packages, sys.version, ours)).encode()).hexdigest()[:12]
    folder = cache_folder() / "peers" / name
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"Setting up the peers in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        theirs = sysconfig.get_path("purelib", "venv", {"base": str(folder)})
        Path(theirs, "ours.pth").write_text("\n".join(ours))
        for arguments in packages:
            pip = ["-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"]
            subprocess.run([python, *pip, *arguments], check=True, stdout=sys.stderr)
        ready.touch()
    return python
