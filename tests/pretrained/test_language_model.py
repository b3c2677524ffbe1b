import importlib.util
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
import transformers
from scipy import special, stats

from fmrl_jax import InputError, jobs
from fmrl_jax.incontext import DICL
from fmrl_jax.pretrained import LanguageModel, causal_model, language_model

GPT2, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"
MODELS = [(GPT2, 2), (SMOL, 2), ("llama3", 3), ("qwen", 2), ("sliding", 2), ("mamba", 2)]
CASES = [pytest.param(*x, marks=[pytest.mark.long] * (x[0] == SMOL)) for x in MODELS]
KEY = jax.random.key(0)
SERIES = np.array([0.0, 3.0, 1.0, 2.0, 0.0, 3.0, 1.4, 2.0])  # none on the edge of a bin
pytestmark = pytest.mark.slow


def untouched_distribution(name, language, series):
    """The next number's probabilities, from the model as its own package loads and runs it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = language.prompt(series)
    numbers = range(10 ** (language.digits - 1), 10**language.digits)
    texts = np.array([tokenizer(f"{prompt}{prompt[0]}{n}")["input_ids"] for n in numbers])
    scores = np.zeros(len(texts))
    for place in np.flatnonzero((texts != texts[0]).any(axis=0)):
        starts, which = np.unique(texts[:, :place], axis=0, return_inverse=True)
        with torch.inference_mode():
            logits = model(torch.tensor(starts)).logits[:, -1].numpy()
        allowed = special.logsumexp(logits[:, np.unique(texts[:, place])], axis=1)
        scores += logits[which, texts[:, place]] - allowed[which]
    return np.exp(scores)


@pytest.mark.parametrize(("name", "digits"), CASES)
def test_one_pass_gives_the_model_s_own_distribution_at_every_position(made, name, digits):
    name = made.get(name, name)
    language = LanguageModel(name, digits)
    found = language.next_values(SERIES)
    for rows in (3, len(SERIES)):  # Both have the whole range, and so the same bins.
        expected = untouched_distribution(name, language, SERIES[:rows])
        np.testing.assert_allclose(found.probabilities[rows - 1], expected, atol=2e-4)
    assert found.values[0] < 0 < 3 < found.values[-1]
    assert found.mean()[-1] == pytest.approx(expected @ found.values, abs=1e-3)
    assert found.mode()[-1] == found.values[expected.argmax()]
    assert jax.jit(lambda: language.next_values(SERIES).mode())()[-1] == pytest.approx(
        found.mode()[-1]
    )
    assert found.sample(KEY, 4000)[:, -1].mean() == pytest.approx(float(found.mean()[-1]), abs=0.1)


@pytest.mark.parametrize(("name", "digits"), CASES)
def test_cached_paths_are_quantiles_of_reading_the_whole_prompt_again(made, name, digits):
    language = LanguageModel(made.get(name, name), digits)
    host, series = language._host(), np.stack([SERIES, SERIES[::-1]], axis=1)
    paths = np.asarray(language.continue_series(KEY, series, horizon=3, num_samples=3).samples)
    draws = jax.random.uniform(jax.random.split(KEY)[0], (2, 3, 3))
    for column, path in ((0, 0), (1, 2)):
        ruler = language_model.Ruler.fit(series[:, column], host.numerals.bins)
        bins = ruler.nearest(np.concatenate([series[:, column], paths[path, :, column]]))
        with host.in_use():
            decoder = causal_model.CopiedCache(host.model, host.numerals.spell(bins[None]))
            chances = language_model.next_distributions(decoder, host.numerals, len(bins))[0]
        edges = ruler.value(np.arange(host.numerals.bins + 1) - 0.5)
        for step, row in enumerate(chances[-4:-1]):
            level = np.interp(paths[path, step, column], edges, np.cumsum([0, *row]))
            assert level == pytest.approx(float(draws[column, path, step]), abs=2e-3)


@pytest.mark.long
def test_which_architectures_share_their_cache(made):
    sharing = {name: LanguageModel(made.get(name, name))._host()._sharing(99) for name, _ in MODELS}
    assert [name for name, shares in sharing.items() if not shares] == ["sliding", "mamba"]


@pytest.mark.parametrize("name", [GPT2, pytest.param(SMOL, marks=pytest.mark.long)])
@pytest.mark.parametrize("transform", [pytest.param("none", marks=pytest.mark.long), "pca"])
def test_a_periodic_signal_is_continued_on_any_level_and_scale(name, transform):
    wave = np.sin(2 * np.pi * np.arange(72) / 8 + 0.3)
    rows = np.stack([wave, 1e6 + wave, 1e-9 * wave, np.full(72, 7.0)], axis=1)
    model = DICL(LanguageModel(name), **({"transform": None} if transform == "none" else {}))
    found = model.forecast(KEY, rows[:64], horizon=8, num_samples=4)
    errors = (found.mean - rows[64:])[:, :3] / rows[:, :3].std(axis=0)
    assert (errors**2).mean(axis=0).max() < 0.1
    assert (found.samples[..., 3] == 7).all()


@pytest.mark.parametrize("sign", [1, pytest.param(-1, marks=pytest.mark.long)])
def test_a_trend_stalls_at_the_end_of_the_scale_and_does_not_start_over(sign):
    model = DICL(LanguageModel(GPT2), transform=None)
    found = model.forecast(KEY, sign * np.arange(40.0)[:, None], horizon=24, num_samples=8)
    assert (sign * found.mean > 38).all()
    assert (sign * found.mean).max() > 45


@pytest.mark.parametrize("rollout", ["mean", "mode"])
@pytest.mark.parametrize("name", [pytest.param("llama3", marks=pytest.mark.long), "qwen"])
def test_a_single_path_starts_at_the_next_value_s_mean_or_mode(made, name, rollout):
    language = LanguageModel(made[name], rollout=rollout)
    found = language.continue_series(KEY, SERIES[:, None], horizon=3, num_samples=500)
    binned = language.next_values(SERIES)
    assert found.mean[0, 0] == pytest.approx(float(getattr(binned, rollout)()[-1]), abs=1e-4)
    assert stats.ks_2samp(found.samples[:, 0, 0], binned.sample(KEY, 500)[:, -1]).pvalue > 0.01


@pytest.mark.long
def test_neither_a_vmap_nor_chunks_change_a_forecast(made, monkeypatch):
    language = LanguageModel(made["qwen"])
    model, keys = DICL(language, use_actions=True), jax.random.split(KEY, 3)
    rows = np.random.default_rng(0).normal(size=(3, 20, 4)).astype(np.float32)

    def forecast(key, rows):
        return model.forecast(key, rows[:17, :3], rows[:19, 3:], horizon=3, num_samples=5).samples

    alone = forecast(keys[1], rows[1])
    monkeypatch.setattr(language._host(), "_budget", 1)
    jax.clear_caches()
    np.testing.assert_allclose(jax.jit(jax.vmap(forecast))(keys, rows)[1], alone, atol=2e-3)


def test_a_context_that_the_model_cannot_hold_is_refused_with_the_figure():
    language = LanguageModel(GPT2)
    language.check(1005, 20)
    with pytest.raises(InputError, match=r"1,025 tokens.*holds 1,024.*1,025 or less"):
        DICL(language).forecast(KEY, np.ones((1006, 2)), horizon=20)
    with pytest.raises(InputError, match="Use 2 digits"):
        LanguageModel(GPT2, digits=3).check(10)
    with pytest.raises(InputError, match="Row 1 of series"):
        language.next_values(np.array([0, np.nan]))


def test_pickled_weights_and_remote_code_are_refused(made, tmp_path):
    pickled, remote = (shutil.copytree(made["qwen"], tmp_path / name) for name in "ab")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    classes = '{"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}'
    (remote / "config.json").write_text(f'{{"model_type": "own", "auto_map": {classes}}}')
    (remote / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for folder in (pickled, remote):
        with pytest.raises(InputError, match="could not be loaded"):
            LanguageModel(folder).check(10)
    assert not (tmp_path / "ran").exists()


# The trial at loading has fewer than 30 tokens.
@pytest.mark.parametrize("first_broken", [0, pytest.param(30, marks=pytest.mark.long)])
def test_a_model_whose_logits_are_not_finite_diverges_alone(made, tmp_path, first_broken):
    folder = shutil.copytree(made["qwen"], tmp_path / "broken")
    (folder / "model.safetensors").unlink()
    vocabulary = transformers.AutoConfig.from_pretrained(folder).vocab_size
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=vocabulary, **sizes))
    model.transformer.wpe.weight.data[first_broken:] = torch.inf
    model.save_pretrained(folder)
    table = {"x": np.sin(np.arange(60)), "reward": np.cos(np.arange(60))}
    sizes = {"context": 20, "horizon": 2, "samples": 4}
    broken, sound = f"vicl:{folder}", f"vicl:{made['qwen']}"

    def compare(out, *models):
        config = jobs.CompareConfig(models=models, windows=2, out=tmp_path / out, **sizes)
        return jobs.compare(config, table)["runs"]

    binned = LanguageModel(folder).next_values(table["x"][:20])
    assert np.isnan([binned.mean(), binned.mode(), binned.sample(KEY, 1)[0]]).all()
    lost, other = compare("both", broken, sound)
    assert (lost["status"], lost["metrics"]) == ("diverged", {})
    assert other["metrics"]["mse"] == compare("alone", sound)[0]["metrics"]["mse"]
    config = jobs.EvaluateConfig(model=broken, rewards="reward", out=tmp_path / "run", **sizes)
    if first_broken:
        assert jobs.evaluate(config, table)["runs"][0]["status"] == "diverged"
    else:
        with pytest.raises(InputError, match="logits that are not finite"):
            jobs.evaluate(config, table)


def test_without_the_extra_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install ".\[pretrained\]"'):
        LanguageModel("any").check(10)


@pytest.mark.long
def test_a_folder_that_has_changed_is_read_again_and_resumes_no_run(made, tmp_path):
    folder = shutil.copytree(made["qwen"], tmp_path / "model")
    table = {"x": np.sin(np.arange(60)), "reward": np.cos(np.arange(60))}
    sizes = {"context": 20, "horizon": 2, "samples": 4}
    config = jobs.EvaluateConfig(model=f"vicl:{folder}", rewards="reward", **sizes)

    def estimate(out):
        result = jobs.evaluate(replace(config, out=tmp_path / out), table)
        return result["runs"][0]["metrics"]["estimated_return"]

    first = estimate("first")
    model = transformers.AutoModelForCausalLM.from_pretrained(made["qwen"])
    model.lm_head.weight.data *= -1
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder)
    with pytest.raises(InputError, match="another model in"):
        estimate("first")
    assert estimate("second") != pytest.approx(first)
