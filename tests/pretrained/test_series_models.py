"""TTM and Chronos-Bolt have their published weights. The other families are small and random."""

import json
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from fmrl_jax import InputError
from fmrl_jax.incontext import TSFM
from fmrl_jax.pretrained import SeriesModel, load_series_model

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
TTM, BOLT = "ibm-granite/granite-timeseries-ttm-r2", "amazon/chronos-bolt-tiny"
STEPS = np.arange(512)
SERIES = (np.sin(STEPS / 5) + 0.3 * np.cos(STEPS**2) + STEPS / 200).astype(np.float32)
T5 = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2, "num_layers": 1, "vocab_size": 2}
MOIRAI = {
    "d_model": 64,
    "num_layers": 1,
    "max_seq_len": 64,
    "attn_dropout_p": 0.0,
    "dropout_p": 0.0,
}


def chronos_2(folder):
    from chronos import Chronos2Model
    from chronos.chronos2.config import Chronos2CoreConfig

    sizes = {
        "context_length": 128,
        "quantiles": [level / 10 for level in range(1, 10)],
        "max_output_patches": 2,
    }
    sizes |= dict.fromkeys(("input_patch_size", "input_patch_stride", "output_patch_size"), 8)
    config = Chronos2CoreConfig(**T5, initializer_factor=0.3)
    config.chronos_config = sizes | {"use_reg_token": True, "use_arcsinh": True}
    Chronos2Model(config).save_pretrained(folder)


def timesfm(folder):
    from transformers import TimesFm2_5Config, TimesFm2_5ModelForPrediction

    sizes = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
    config = TimesFm2_5Config(**sizes, horizon_length=16, output_quantile_len=16)
    TimesFm2_5ModelForPrediction(config).save_pretrained(folder)


def moment(folder):
    from momentfm import MOMENTPipeline

    config = {"task_name": "reconstruction", "seq_len": 64, "patch_len": 8, "patch_stride_len": 8}
    config |= {"transformer_type": "encoder_only", "transformer_backbone": "google/flan-t5-small"}
    config |= {"d_model": None, "t5_config": T5}
    MOMENTPipeline(config, model_kwargs={}).save_pretrained(folder, config=config)


def moirai_1(folder):
    from uni2ts.distribution import MixtureOutput, NormalOutput, StudentTOutput
    from uni2ts.model.moirai import MoiraiModule

    output = MixtureOutput([StudentTOutput(), NormalOutput()])
    MoiraiModule(distr_output=output, patch_sizes=(8, 16), **MOIRAI).save_pretrained(folder)


def moirai_2(folder):
    from uni2ts.model.moirai2 import Moirai2Module

    Moirai2Module(d_ff=32, patch_size=8, num_predict_token=2, **MOIRAI).save_pretrained(folder)


MAKERS = {maker.__name__: maker for maker in (chronos_2, timesfm, moment, moirai_1, moirai_2)}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    @cache
    def of(name):
        if name not in MAKERS:
            return name
        torch.manual_seed(0)
        MAKERS[name](folder := tmp_path_factory.mktemp(name))
        return folder

    return of


@pytest.mark.parametrize("name", [pytest.param(TTM, marks=pytest.mark.long), BOLT, *MAKERS])
def test_gradients_match_finite_differences_and_stay_finite_for_a_constant(place, name):
    model = load_series_model(place(name))
    rows = SERIES if name == TTM else SERIES[-60:]

    @jax.jit
    @jax.vmap
    @jax.value_and_grad
    def summary(series):
        forecast, features = model.read(series, 20)
        return forecast @ jnp.sin(jnp.arange(20.0)) + forecast.mean() + features[:20].sum()

    direction = np.cos(np.arange(len(rows)) / 3, dtype=np.float32)
    batch = [rows, rows + 0.003 * direction, rows - 0.003 * direction, np.full_like(rows, 2)]
    values, gradients = summary(np.stack(batch))
    difference = float(values[1] - values[2]) / 0.006
    assert abs(difference) > 0.02
    assert float(gradients[0] @ direction) == pytest.approx(difference, rel=0.03, abs=0.003)
    assert np.isfinite(values).all()
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("name", [BOLT, "chronos_2"])
def test_chronos_gives_the_median_of_its_pipeline(place, name):
    from chronos import Chronos2Pipeline, ChronosBoltPipeline

    pipeline = (ChronosBoltPipeline if name == BOLT else Chronos2Pipeline).from_pretrained(
        str(place(name))
    )
    theirs, _ = pipeline.predict_quantiles([torch.tensor(SERIES[-50:])], 12, quantile_levels=[0.5])
    ours = load_series_model(place(name))(SERIES[-50:], 12)
    np.testing.assert_allclose(ours, theirs[0].numpy().ravel(), rtol=1e-4, atol=1e-4)


def test_chronos_2_reads_covariates_as_its_pipeline_does(place):
    from chronos import Chronos2Pipeline

    table, known = SERIES[:100].reshape(2, 50), SERIES[200:262]
    given = {
        "target": table,
        "past_covariates": {"u": known[:50]},
        "future_covariates": {"u": known[50:]},
    }
    pipeline = Chronos2Pipeline.from_pretrained(str(place("chronos_2")))
    theirs, _ = pipeline.predict_quantiles([given], 12, quantile_levels=[0.5])
    model = load_series_model(place("chronos_2"))
    ours = jax.vmap(model.continue_table, (0, None))(np.stack([table.T, -table.T]), known[:, None])
    np.testing.assert_allclose(ours[0].T, theirs[0][..., 0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "chronos_2",
        *(pytest.param(x, marks=pytest.mark.long) for x in (BOLT, "moirai_1", "moirai_2")),
    ],
)
def test_a_plan_moves_the_forecast_of_the_families_that_take_covariates(place, name):
    model, table = TSFM(load_series_model(place(name))), SERIES[:120].reshape(2, 60).T
    plans = np.stack([SERIES[:79], np.append(SERIES[:59], -SERIES[59:79])])[..., None]
    first, second, _ = (
        model.forecast(jax.random.key(0), table, actions, horizon=20).mean
        for actions in (*plans, None)
    )
    assert model.follows_plans == (name in ("chronos_2", "moirai_1"))
    assert (np.abs(first - second).max() > 1e-4) == model.follows_plans


def test_ttm_gives_the_figures_of_its_makers_package():
    """Steps 1, 48 and 96 from granite-tsfm 0.3.12, for a whole context and a short one."""
    model = jax.jit(load_series_model(TTM).__call__, static_argnums=1)
    published = {512: [3.47825, 1.91304, 2.22139], 100: [3.59576, 3.31965, 2.97707]}
    for rows, theirs in published.items():
        np.testing.assert_allclose(
            model(SERIES[-rows:], 96)[np.array([0, 47, 95])], theirs, atol=1e-4
        )


def test_a_long_horizon_reads_the_models_own_forecasts():
    model = SeriesModel.of(lambda x: jnp.stack([x[-2] + x[-1], x[-2] + 2 * x[-1]]))
    assert model(jnp.ones(2), 5).tolist() == [2, 3, 5, 8, 13]
    total = SeriesModel(lambda _, x, horizon: (x.sum(1, keepdims=True), x[:, :0]), None, context=3)
    assert total(jnp.ones(1), 5).tolist() == [1, 2, 4, 7, 13]


def test_a_folder_names_no_code_and_no_pickle_is_read(place, tmp_path):
    config = json.loads((place("moirai_1") / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(InputError, match=r"model\.safetensors"):
        load_series_model(tmp_path)
    config["distr_output"]["components"][0]["_target_"] = "builtins.print"
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="names the code"):
        load_series_model(tmp_path)
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match="no known family"):
        load_series_model(tmp_path)


@pytest.mark.long
def test_moment_gets_a_head_before_it_forecasts(place, tmp_path):
    from fmrl_jax import load
    from fmrl_jax.jobs import ForecastConfig, forecast

    wave = {"x": np.sin(np.arange(500) / 3)}
    config = ForecastConfig(horizon=6, model=str(place("moment")), adapter="identity", steps=40)
    result = forecast(ForecastConfig(**vars(config) | {"out": tmp_path / "run"}), wave)
    assert result["runs"][0]["name"] == "identity, head tuned"
    assert result["baselines"]["identity"]["mse"] < 0.1  # the context's mean scores 1
    found = load(result["out"]).forecast(jax.random.key(0), wave["x"][:100, None], horizon=6)
    np.testing.assert_allclose(found.mean[:, 0], wave["x"][100:106], atol=0.3)
