"""What the optional packages are needed for, and how a model is named to them."""

import hashlib
import importlib.util
import os
from pathlib import Path

from fmrl_jax.errors import InputError

_PACKAGES = {
    "arrow": ("pyarrow",),
    "atari": ("ale_py", "cv2"),
    "dmc": ("dm_control",),
    "finetune": ("torch", "trl", "peft"),
    "onnx": ("jax2onnx", "onnxruntime"),
    "playground": ("mujoco_playground",),
    "pretrained": ("torch", "transformers"),
    "tensorboard": ("tensorboard",),
    "video": ("imageio", "imageio_ffmpeg"),
    "wandb": ("wandb",),
    "warp": ("warp",),
}
_AFTERWARDS = {"onnx": " && pip install --no-deps jax2onnx==0.20.0"}
"""Its own pins cannot live beside ours."""
_MODEL_FILES = (".safetensors", ".json", ".txt", ".model", ".jinja")


def require_extra(extra: str, users: str) -> None:
    """Refuse, with the command that installs it, if an extra that ``users`` need is missing."""
    if not all(map(importlib.util.find_spec, _PACKAGES[extra])):
        raise InputError(
            f"{users} need the extra '{extra}'. In a checkout of fmrl-jax, run: "
            f'pip install ".[{extra}]"{_AFTERWARDS.get(extra, "")}'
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


def local_files(name: str | os.PathLike[str]) -> list[Path]:
    """The weights, settings and tokenizer in a model's folder. A name on Hugging Face has none."""
    folder = located(name)
    files = Path(folder).iterdir() if is_folder(folder) else ()
    return sorted(path for path in files if path.suffix in _MODEL_FILES and path.is_file())


def local_digest(name: str | os.PathLike[str]) -> str | None:
    """The fingerprint of those files, or None if there are none."""
    digest, files = hashlib.sha256(), local_files(name)
    for path in files:
        with path.open("rb") as file:
            digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest() if files else None
