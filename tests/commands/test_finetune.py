"""Real steps of TRL, on a small random model with a vocabulary of a few words."""

import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import peft
import pytest
import transformers
from safetensors.numpy import load_file, save_file

import fmrl_jax
from fmrl_jax import InputError
from fmrl_jax.data.countdown import countdown
from fmrl_jax.jobs import FinetuneConfig, finetune
from fmrl_jax.pretrained import TextEncoder
from fmrl_jax.pretrained.tuning_state import TuningState
from fmrl_jax.rewards import (
    EmbeddingReward,
    QuadraticReward,
    group_advantages,
    oracle_reward,
    text_reward,
)
from fmrl_jax.rewards.text import usual_encoder
from tests.tiny_language_model import RECORDS, chance_of_yes, save_model

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_model(folder)
    settings = {"max_tokens": 1, "steps": 30, "batch_size": 32, "group_size": 16, "rank": 4}
    settings["warm_start"] = 0
    return FinetuneConfig(model=str(folder), learning_rate=0.01, precision="float32", **settings)


@pytest.mark.parametrize("reward", ["oracle", pytest.param("identity", marks=pytest.mark.long)])
def test_grpo_moves_the_weights_toward_the_rewarded_completions(small, tmp_path, reward, capsys):
    result = finetune(replace(small, reward=reward, baseline=True, out=tmp_path), RECORDS)
    assert not capsys.readouterr().out
    before = transformers.AutoModelForCausalLM.from_pretrained(small.model)
    after = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")
    assert chance_of_yes(after) > chance_of_yes(before) + 0.3
    assert (
        result["runs"][0]["metrics"]["accuracy"] > result["baselines"]["before"]["accuracy"] + 0.5
    )
    assert result["baselines"]["sft"]["accuracy"] > 0.5
    suffixes = {path.suffix for path in tmp_path.rglob("*.*") if path.name != ".lock"}
    assert suffixes == {".csv", ".json", ".jsonl", ".html", ".safetensors"}
    with pytest.raises(InputError, match="peft"):
        fmrl_jax.load(tmp_path)


def test_a_stopped_run_resumes_on_the_same_numbers(small, tmp_path, monkeypatch):
    pulls = {"kl_weight": 0.5, "entropy_target": 9.0}
    config = replace(small, reward="oracle", steps=5, warm_start=2, checkpoint_every=0, **pulls)
    finetune(replace(config, out=tmp_path / "whole"), RECORDS)
    save = TuningState.save

    def stop(state):
        save(state)
        if len(state.logs) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(TuningState, "save", stop)
        finetune(replace(config, out=tmp_path / "broken"), RECORDS)
    result = finetune(replace(config, out=tmp_path / "broken"), RECORDS)
    assert result["timing"]["resumed_steps"] == 5
    folders = tmp_path / "whole", tmp_path / "broken"
    weights = (load_file(folder / "adapter/adapter_model.safetensors") for folder in folders)
    jax.tree.map(np.testing.assert_array_equal, *weights)
    assert len({(folder / "metrics.jsonl").read_text() for folder in folders}) == 1


def test_the_learned_reward_sees_training_answers_and_nothing_of_the_checker(
    small, tmp_path, monkeypatch
):
    seen = {}

    def spy(answers, **options):
        seen["answers"] = answers
        return lambda completions, **columns: seen.update(columns) or [0.0] * len(completions)

    monkeypatch.setattr("fmrl_jax.commands.finetune.job.text_reward", spy)
    records = [one | {"answer": one["prompt"], "nums": [1, 2], "target": 3} for one in RECORDS]
    finetune(replace(small, steps=1, out=tmp_path), records)
    held = map(json.loads, (tmp_path / "completions.jsonl").read_text().splitlines())
    assert "answer" in seen
    assert not {"numbers", "target"} & set(seen)
    assert not {row["answer"] for row in held} & set(seen["answers"])


def test_a_model_s_folder_that_has_changed_is_refused(small, tmp_path):
    model = shutil.copytree(small.model, tmp_path / "model")
    config = replace(small, model=str(model), reward="oracle", steps=1, out=tmp_path / "run")
    finetune(config, RECORDS)
    weights = load_file(path := model / "model.safetensors")
    save_file({name: x / 2 for name, x in weights.items()}, path, {"format": "pt"})
    with pytest.raises(InputError, match="another model"):
        finetune(config, RECORDS)


@pytest.mark.long
def test_an_entropy_of_0_turns_the_bonus_off(small, tmp_path):
    def weights(name, **settings):
        finetune(replace(small, reward="oracle", steps=3, out=tmp_path / name, **settings), RECORDS)
        return load_file(tmp_path / name / "adapter/adapter_model.safetensors")

    off, never = weights("off", entropy=0.0), weights("never", entropy_target=0.0)
    jax.tree.map(np.testing.assert_array_equal, off, never)


def test_a_run_that_diverges_says_so_and_saves_no_adapter(small, tmp_path):
    config = replace(small, reward="oracle", learning_rate=1e30, kl_weight=0.1, out=tmp_path)
    assert finetune(config, RECORDS)["runs"][0]["status"] == "diverged"
    assert not (tmp_path / "adapter").exists()


@pytest.mark.long
def test_a_real_chat_model_answers_countdown(tmp_path):
    config = FinetuneConfig(
        "countdown", steps=1, batch_size=2, group_size=2, test_examples=2, out=tmp_path
    )
    result = finetune(
        replace(config, model="HuggingFaceTB/SmolLM2-135M-Instruct", reward="oracle", warm_start=1)
    )
    for row in result["examples"]:
        first = row["prompt"][-1]["content"].split()[-2].strip(",")
        assert row["before"]["text"].startswith(first)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"batch_size": 20}, "multiple of --group-size"),
        ({"reward": "oracle", "reads": "completion"}, "--reads does not apply"),
        ({"difficulty": "hard"}, "--difficulty does not apply"),
        ({"max_tokens": 100}, "reads 64"),
        ({"steps": 10**9}, "the limit is"),
        ({"steps": 300_000, "warm_start": None}, "14,400,000 completions"),
        ({"data": "countdown"}, "one set of examples"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(small, tmp_path, settings, phrase):
    with pytest.raises(InputError, match=phrase):
        finetune(replace(small, out=tmp_path / "run", **settings), RECORDS)
    assert not (tmp_path / "run").exists()


@pytest.mark.long
def test_the_learned_reward_has_other_advantages_than_the_identity():
    answers = [one.answer for one in countdown("easy", 0)]
    completions = ["9 + 5", "5 + 9", "9 * 5", "9 - 5", "8 + 6", "I like cats"]

    def advantages(**options):
        rewards = text_reward(answers, TextEncoder.name, **options)(
            completions, answer=["9 + 5"] * 6
        )
        return np.asarray(group_advantages(np.array(rewards)))

    learned, identity = advantages(), advantages(learned=False)
    assert learned.argmax() == identity.argmax() == 0
    assert abs(learned - identity).max() > 0.1
    np.testing.assert_allclose(advantages(shrinkage=1.0), identity, atol=1e-3)


def test_counts_of_words_ignore_order_and_have_a_bounded_penalty():
    answers = [one.answer for one in countdown("easy", 0)]
    completions = ["9 + 5", "5+9", "9 * 5", "8 * 6", "I like cats " * 50, ""]
    plain = text_reward(answers, learned=False)(completions, answer=["9 + 5"] * 6)
    distances = np.array([0, 0, 2, 6, 3 + 150**2, 3])
    np.testing.assert_allclose(plain, -distances / (1 + distances), rtol=1e-5)
    learned = text_reward(answers)(completions[:5], answer=["9 + 5"] * 5)
    assert 0 == learned[0] == learned[1] > learned[2] > learned[3] > learned[4] >= -1


@pytest.mark.parametrize("learned", [False, True])
def test_an_unseen_word_matches_only_itself(learned):
    reward = text_reward(["Paris", "Rome", "Oslo"], "words", learned=learned)
    right, *wrong = reward(["lima", "Quito", "Rome", "Lima Quito"], answer=["Lima"] * 4)
    assert right == 0 > max(wrong)
    with pytest.raises(InputError, match="3 completions and 1 rows"):
        reward(["Rome"] * 3, answer=["Rome"])


def test_a_folder_named_words_is_no_encoder(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (notes := tmp_path / "words" / "notes.txt").parent.mkdir()
    for text, resumed in (("first", 0), ("second", 1)):
        notes.write_text(text)
        result = finetune(replace(small, steps=1, out=tmp_path / "run"), RECORDS)
        assert result["timing"]["resumed_steps"] == resumed


def test_the_first_release_s_defaults_are_never_idle(small, tmp_path):
    old = {"encoder": "sentence-transformers/all-MiniLM-L6-v2", "warm_start": 0}
    config = FinetuneConfig(model=small.model, method="sft", steps=1, out=tmp_path, **old)
    assert finetune(config, RECORDS)["runs"][0]["status"] == "finished"
    with pytest.raises(InputError, match="--warm-start does not apply"):
        finetune(replace(config, warm_start=1), RECORDS)


def test_long_answers_and_large_vocabularies_get_a_text_encoder():
    assert usual_encoder(["Think it over. " * 9 + "<answer>7</answer>"], "answer") == "words"
    assert usual_encoder(["Think it over. " * 9 + "<answer>7</answer>"], "completion") != "words"
    assert usual_encoder(list(map(str, range(2000))), "answer") == TextEncoder.name


def test_by_default_grpo_follows_a_warm_start_at_a_lower_rate(small, tmp_path):
    result = finetune(replace(small, warm_start=None, steps=4, out=tmp_path), RECORDS)
    chosen = [result["config"][x] for x in ("warm_start", "rate_after_warm_start", "encoder")]
    assert chosen == [2, small.learning_rate / 4, "words"]
    assert "The warm start alone reached" in result["verdict"]
    logs = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert [log["stage"] for log in logs] == ["sft"] * 2 + ["grpo"] * 4


def test_the_supervised_loss_is_that_of_the_answers_tokens(small, tmp_path):
    same = [{"prompt": one["prompt"], "answer": "yes"} for one in RECORDS]
    settings = {"model": small.model, "precision": "float32", "steps": 1, "batch_size": 8}
    config = FinetuneConfig(method="sft", **settings)
    losses = []
    for name in ("trimmed", "whole"):
        with pytest.MonkeyPatch.context() as patch:
            if name == "whole":
                patch.setattr(
                    "fmrl_jax.pretrained.tuning._scoring_last", lambda _, model, *__: model
                )
            finetune(replace(config, out=tmp_path / name), same)
        losses.append(json.loads((tmp_path / name / "metrics.jsonl").read_text())["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_a_reward_reads_the_final_answer_or_all_and_may_penalise_the_form():
    example = "Add them. <answer>9 + 5</answer>"
    chats = [[{"role": "assistant", "content": x}] for x in ("Hm. <answer>9 + 5</answer>", "9 + 5")]

    def rewards(**options):
        return text_reward([example], learned=False, column="gold", **options)(
            chats, gold=[example] * 2
        )

    assert rewards() == [0, 0]
    assert rewards(format_penalty=100) == [0, -100]
    assert max(rewards(reads="completion")) < -0.01
    assert oracle_reward(
        ["Paris.", "Lyon", "5 + 9"], ["paris"] * 3, numbers=[[], [], [9, 5]], target=[0, 0, 14]
    ) == [1, 0, 1]


def test_the_encoder_is_the_same_behind_the_bridge_and_with_padding():
    encoder, texts = TextEncoder(), ["a cat", "a kitten", "the price of steel fell sharply today"]
    reward = EmbeddingReward(QuadraticReward.of(np.eye(384), "isotropic"), encoder)
    tokens, alone = encoder.tokenize(texts), np.concatenate([encoder.encode([x]) for x in texts])
    found = jax.jit(jax.vmap(reward, (0, None)))(tokens, tokens[0])
    np.testing.assert_allclose(found, 2 * alone @ alone[0] - 2, atol=1e-4)
    assert found[1] > found[2] + 0.5
