"""Which device a torch model lives on."""

from typing import Any

import torch

from fmrl_jax.errors import InputError


def torch_device() -> Any:
    """The current accelerator with its index, or else the CPU.

    Without the index, a tensor goes to the calling thread's current device. JAX calls back from a
    thread for each of its devices, so inputs would miss the model wherever there are several.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return torch.device("cpu")
    return torch.device(accelerator.type, torch.accelerator.current_device_index())


def move(model: Any, device: Any, dtype: Any = None) -> Any:
    """The model on a device, ready for inference. One that does not fit there is refused."""
    try:
        return model.to(device, dtype).eval()
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"The model does not fit in the free memory of {device}. JAX takes three quarters of "
            "a GPU at its start, unless fmrl_jax.configure_process() or "
            "XLA_PYTHON_CLIENT_PREALLOCATE=false comes first. Use one, or choose a smaller model."
        ) from error
