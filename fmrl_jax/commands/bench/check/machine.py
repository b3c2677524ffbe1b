"""What a bug report needs to know of the machine. Run as a module, it describes JAX's devices.

The check asks another process for them, because the one that has used a TPU keeps it.
"""

import json
import os
import platform
from pathlib import Path
from typing import Any

import jax

from fmrl_jax.backend.process import configure_process
from fmrl_jax.commands.bench.device import hardware
from fmrl_jax.runs.versions import versions_of

PACKAGES = (
    *("fmrl-jax", "jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda13-plugin", "libtpu", "flax"),
    *("optax", "orbax-checkpoint", "numpy", "mujoco", "mujoco-mjx", "warp-lang", "pgx", "jaxopt"),
    *("torch", "transformers", "chronos-forecasting", "trl", "peft"),
)
VARIABLES = ("JAX_", "XLA_", "LIBTPU_", "CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE")
"""How the names begin of those that are reported."""


def software() -> dict[str, str]:
    """The system, the packages that are installed, and the variables that steer JAX."""
    found = {"system": platform.platform(), "python": platform.python_version()}
    found |= {name: version for name, version in versions_of(PACKAGES).items() if version}
    home = str(Path.home())
    return found | {
        name: os.environ[name].replace(home, "~")
        for name in sorted(os.environ)
        if name.startswith(VARIABLES)
    }


def devices() -> dict[str, Any]:
    runtime = " ".join(jax.devices()[0].client.platform_version.split())
    return hardware() | {"platform": jax.default_backend(), "runtime": runtime}


if __name__ == "__main__":
    configure_process()
    print(json.dumps(devices()))
