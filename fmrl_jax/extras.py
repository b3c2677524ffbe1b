"""What the optional packages are needed for, and how a model is named to them."""

import importlib.util
import os
from pathlib import Path

from fmrl_jax.errors import InputError

_PACKAGES = {
    "atari": ("ale_py", "cv2"),
    "finetune": ("torch", "trl", "peft"),
    "pretrained": ("torch", "transformers"),
    "tensorboard": ("tensorboard",),
    "wandb": ("wandb",),
}


def require_extra(extra: str, users: str) -> None:
    if not all(map(importlib.util.find_spec, _PACKAGES[extra])):
        raise InputError(
            f"{users} need the extra '{extra}'. In a checkout of fmrl-jax, run: "
            f'pip install ".[{extra}]"'
        )


def model_file(name: str, file: str) -> Path:
    """One file of a model, from its folder or from Hugging Face."""
    if Path(name).is_dir():
        Path(name, file).stat()
        return Path(name, file)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, file))


def located(name: str | os.PathLike[str]) -> str:
    """A folder's full path, or else the name on Hugging Face as it is."""
    folder = Path(name).expanduser()
    return os.fspath(folder.resolve() if folder.is_dir() else name)


def is_folder(name: str) -> bool:
    """Whether a model's name is the path of a folder."""
    return os.path.isdir(name)  # noqa: PTH112  Unlike Path.is_dir, it takes a name of any length.
