import jax
import pytest

from fmrl_jax import InputError
from fmrl_jax.backend import memory


@pytest.mark.parametrize(
    ("sizes", "fits"),
    [
        ({"runs": 8, "working": 900}, True),
        ({"runs": 1, "working": 1100}, False),
        ({"shared": 1100}, False),
        ({"runs": 8, "working": 600, "shared": 600}, False),
        ({"runs": 1, "working": 3900, "members": 4}, True),
        ({"runs": 1, "working": 4100, "members": 4}, False),
        ({"runs": 4, "working": 2100, "members": 4}, False),
    ],
)
def test_each_of_eight_accelerators_must_hold_its_share(sizes, fits, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [None] * 8)
    monkeypatch.setattr(memory, "device_memory", lambda device: 1000)
    if fits:
        assert memory.check_memory("less", **sizes).working == sizes["working"]
    else:
        with pytest.raises(InputError, match="on each device"):
            memory.check_memory("less", **sizes)
