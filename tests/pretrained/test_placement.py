"""Torch models on a machine with several GPUs, which is mocked."""

import numpy as np
import pytest
import torch

from fmrl_jax import InputError
from fmrl_jax.pretrained import series_loading
from fmrl_jax.pretrained.torch_series import TorchSeries


class Model(torch.nn.Module):
    def __init__(self, fits=True):
        super().__init__()
        self.fits = fits

    def to(self, device, dtype):
        if not self.fits:
            raise torch.OutOfMemoryError
        self.device = device
        return self


@pytest.fixture
def gpus(monkeypatch):
    """The thread's current GPU, and the GPUs that tensors were made for."""
    current, made, tensor = [1], [], torch.tensor

    def on_gpu(values, dtype, device):
        made.append(current[0] if device.index is None else device.index)
        return tensor(values, dtype=dtype)

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: current[0])
    monkeypatch.setattr(torch, "tensor", on_gpu)
    return current, made


def test_inputs_go_to_the_model_s_gpu_from_any_thread(gpus):
    (current, made), model = gpus, Model()
    series = TorchSeries(model, lambda rows, steps: rows, context=8, horizon=2)
    current[0] = 0
    series.read(2, np.ones((1, 8)))
    assert (model.device, made) == (torch.device("cuda:1"), [1])


def test_a_gpu_gets_larger_batches_than_a_cpu(gpus, monkeypatch):
    def forward(rows, steps):
        sizes.append(len(rows))
        return rows

    sizes, series = [], TorchSeries(Model(), forward, context=2048, horizon=2)
    monkeypatch.setattr(series_loading, "_hosted", lambda name: series)
    for rows in (512, 2048):
        series_loading.HostFamily("mock")(None, np.ones((256, rows), np.float32), 2)
    assert sizes == [256, 64, 64, 64, 64]


def test_a_model_that_does_not_fit_beside_jax_is_told_the_remedy(gpus):
    with pytest.raises(InputError, match="XLA_PYTHON_CLIENT_PREALLOCATE=false"):
        TorchSeries(Model(fits=False), None, context=8, horizon=2)
