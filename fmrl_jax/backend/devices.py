"""Which kind of device programs are compiled for."""

import jax


def platform() -> str:
    """``cpu``, ``gpu`` or ``tpu``: that of the default device, which a caller may have chosen."""
    chosen = jax.default_device.value
    if chosen is None:
        return jax.default_backend()
    return chosen if isinstance(chosen, str) else chosen.platform


def on_cpu() -> bool:
    """Whether the default device is a CPU."""
    return platform() == "cpu"
