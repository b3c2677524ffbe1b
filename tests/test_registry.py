import pkgutil
import sys

import pytest

from fmrl_jax import InputError, registry
from fmrl_jax.dynamics import GRU
from fmrl_jax.dynamics.networks import make_network


@pytest.mark.parametrize("table", [registry.NETWORKS, registry.CLASSES, registry.FUNCTIONS])
def test_each_built_in_is_found_by_its_name_and_has_that_name(table):
    assert [table.name_of(table[name]) for name in table] == list(table)


def test_every_public_model_and_policy_can_be_stored():
    packages = ("adapters", "agents", "dynamics", "imitation", "incontext", "planning")
    modules = [pkgutil.resolve_name(f"fmrl_jax.{name}") for name in packages]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    models = [x for x in public if hasattr(x, "forecast") or hasattr(x, "act")]
    assert len(models) > 10
    assert [x for x in models if not registry.CLASSES.name_of(x)] == []


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """Installs a package with these entry points."""
    monkeypatch.setattr(registry.NETWORKS, "_entries", dict(registry.NETWORKS._entries))
    (tmp_path / "wide_nets.py").write_text(
        "import fmrl_jax\n"
        "def add(): fmrl_jax.register('network', 'wide', fmrl_jax.dynamics.GRU(hidden=99))\n"
    )
    (info := tmp_path / "wide_nets-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: wide-nets\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[fmrl_jax.plugins]\nbroken = absent_module\nwide = wide_nets:add\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry._load_plugins.cache_clear()
    yield
    sys.modules.pop("wide_nets", None)


def test_an_installed_package_adds_names_and_a_broken_one_stops_nothing(plugins):
    assert make_network("gru") == GRU()
    assert "wide_nets" not in sys.modules
    with pytest.warns(UserWarning, match="plugin broken did not load"):
        assert make_network("wide") == GRU(hidden=99)


def test_an_unknown_kind_is_refused():
    with pytest.raises(InputError, match="Choose from network, task"):
        registry.register("net", "mine", GRU)
