import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import InputError, jobs, registry
from fmrl_jax.data import Schema
from fmrl_jax.extras import local_digest
from fmrl_jax.incontext import ContextKernel, ContextLinear, ContextMean, make_world_model
from fmrl_jax.incontext.context_fit import follows_plans
from fmrl_jax.incontext.fingerprints import forecast_fingerprint
from fmrl_jax.incontext.named import is_built_in

SCHEMA = Schema(observations=("x", "phase"), angles=("phase",), actions=("u",), num_actions=3)
MINE = """
from fmrl_jax.incontext import ContextMean

made = ContextMean(angle_indices=[1])
def factory(): return made
def entry(request): return ContextMean(num_actions=request.schema.num_actions)
number = 3
"""


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry.WORLD_MODELS, "_entries", dict(registry.WORLD_MODELS._entries))


def test_a_built_in_name_gets_the_schema_s_angles_and_choices():
    assert make_world_model(" Kernel", SCHEMA) == ContextKernel(angle_indices=(1,), num_actions=3)
    assert is_built_in("kernel")


def test_a_registered_entry_is_told_what_it_is_made_for():
    requests = []
    fmrl_jax.register("world-model", "Mine:", lambda x: requests.append(x) or ContextLinear())
    fmrl_jax.register("world-model", "plain", ContextMean)
    make_world_model("Mine:a/b:c", SCHEMA, context=40, horizon=5, network="gru", digits=3)
    (seen,) = requests
    assert (seen.identifier, seen.schema, seen.context, seen.horizon) == ("a/b:c", SCHEMA, 40, 5)
    assert (seen.network, seen.settings.digits) == ("gru", 3)
    assert make_world_model("plain", SCHEMA) == ContextMean()
    assert not is_built_in("plain")
    assert not is_built_in("Mine:a")


def test_a_module_s_model_is_an_object_a_factory_or_an_entry(tmp_path):
    (path := tmp_path / "named_models.py").write_text(MINE)
    for name in ("made", "factory"):
        assert make_world_model(f"{path}:{name}", SCHEMA).angle_indices == (1,)
    assert make_world_model(f"{path}:entry", SCHEMA).num_actions == 3
    with pytest.raises(InputError, match="not a world model"):
        make_world_model(f"{path}:number", SCHEMA)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("lineal", {}, "Choose from persistence, mean"),
        ("dicl:gpt2", {}, "cannot be imported.*dicl-s:ID"),
        ("dicl:openai-community/gpt2", {}, "neither a model nor"),
        ("x" * 5000, {}, "neither a model nor"),
        (".", {}, r"fmrl_jax\.load"),
        ("ensemble", {"context": 8}, "`context` of 16"),
        ("dicl-s:gpt2", {"components": 4}, "`components` is 4.*3 features"),
        ("vicl:gpt2", {"digit": 3}, "Did you mean 'digits'"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_refusals_name_arguments(name, settings, message):
    with pytest.raises(InputError, match=message):
        make_world_model(name, SCHEMA, **settings)


def test_a_model_follows_plans_unless_it_says_that_it_does_not():
    assert [*map(follows_plans, (ContextLinear(), ContextMean(), object()))] == [True, False, True]


def test_a_forecast_s_fingerprint_tells_two_models_apart():
    class Constant(float):
        def forecast(self, key, observations, actions=None, *, horizon, num_samples=32):
            assert set(actions.ravel()) == {0, 1, 2}
            mean = np.tile(self * observations[-1], (horizon, 1))
            return fmrl_jax.Forecast(mean, mean[None])

    once, twice = (forecast_fingerprint(Constant(x), SCHEMA) for x in (1, 2))
    np.testing.assert_allclose(twice, 2 * np.array(once))
    assert np.all(once)


def test_a_folder_s_digest_follows_its_weights_and_not_its_readme(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"1")
    first = local_digest(tmp_path)
    (tmp_path / "README.md").write_text("Notes")
    assert local_digest(tmp_path) == first
    (tmp_path / "model.safetensors").write_bytes(b"2")
    assert local_digest(tmp_path) != first
    assert local_digest("amazon/chronos-2") is None


@pytest.mark.slow
@pytest.mark.long
def test_a_registered_model_and_a_saved_one_plan_as_the_built_in_one_does(tmp_path):
    def entry(request):
        return make_world_model("linear", request.schema)

    fmrl_jax.register("world-model", "mine", entry)
    fmrl_jax.save(ContextLinear(), tmp_path / "saved")
    sizes = {"steps": 60, "horizon": 3, "candidates": 8, "rounds": 1, "test_episodes": 1}

    def train(model, out, **more):
        config = jobs.MpcConfig("pendulum", model=model, out=tmp_path / out, **sizes, **more)
        return jobs.train(config)["runs"][0]["metrics"]["return"]

    assert train("mine", "a") == train(str(tmp_path / "saved"), "b") == train("linear", "c")
    with pytest.raises(InputError, match="--network applies to"):
        train(str(tmp_path / "saved"), "d", network="gru")
