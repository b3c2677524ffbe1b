import jax
import pytest


@pytest.fixture
def pretend(monkeypatch):
    """Makes the library take a platform's paths, which still run on the device at hand."""
    return lambda platform: monkeypatch.setattr(jax, "default_backend", lambda: platform)
