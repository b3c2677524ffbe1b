from dataclasses import replace

import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.data import load_trajectories
from fmrl_jax.incontext import ContextMean, estimate_return
from fmrl_jax.jobs import EvaluateConfig, evaluate
from fmrl_jax.terminal import print_result

pytestmark = pytest.mark.slow
QUICK = EvaluateConfig(context=40)


def cooling(lengths=(100, 100, 100)):
    """Rewards that fall towards 1, from a new start in each episode. A short one has ended."""
    heat = [(index + 1) * 0.97 ** np.arange(length + 1) for index, length in enumerate(lengths)]
    ends = np.concatenate([np.arange(length) == length - 1 for length in lengths])
    fallen = ends & (np.repeat(lengths, lengths) < max(lengths))
    following = np.concatenate([row[1:] for row in heat])
    return {
        "observations": np.concatenate([row[:-1] for row in heat])[:, None],
        "next_observations": following[:, None],
        "actions": np.random.default_rng(0).normal(size=(len(ends), 1)),
        "rewards": 1 + following,
        "terminals": fallen,
        "timeouts": ends & ~fallen,
    }


def test_a_linear_model_finds_the_return_that_the_mean_reward_misses(tmp_path, capsys):
    data = cooling()
    result = evaluate(replace(QUICK, out=tmp_path), data)
    rewards, ours = data["rewards"].reshape(3, 100), result["runs"][0]["metrics"]
    truth, repeated = rewards.sum(axis=1).mean(), 100 * rewards[:, :40].mean()
    assert ours["recorded_return"] == pytest.approx(truth)
    assert ours["estimated_return"] == pytest.approx(truth, rel=1e-3)
    assert ours["estimated_return_lower"] < truth < ours["estimated_return_upper"]
    baseline = result["baselines"]["mean-reward"]
    assert baseline["estimated_return"] == pytest.approx(repeated)
    assert baseline["relative_error"] == pytest.approx(repeated / truth - 1, rel=1e-5)
    assert "Repeating the mean reward does worse" in result["verdict"]
    assert (tmp_path / "report.html").read_text().count('src="data:image/png') == 2
    print_result(result)
    assert "mean-reward" in capsys.readouterr().out


def test_the_model_sees_no_future_action_and_no_later_row(tmp_path):
    requests, data = [], cooling()

    class Spy:
        def forecast(self, key, observations, actions=None, **sizes):
            requests.append((observations, actions))
            return ContextMean().forecast(key, observations, **sizes)

    evaluate(replace(QUICK, model="spy", out=tmp_path), data, model=Spy())
    rows, actions = requests[0]
    np.testing.assert_array_equal(rows[:, 1], data["rewards"][:40])
    np.testing.assert_array_equal(actions, data["actions"][1:40])


@pytest.mark.long
def test_past_the_recordings_there_is_an_estimate_and_no_error(tmp_path):
    result = evaluate(replace(QUICK, context=100, horizon=50, out=tmp_path), cooling())
    ours = result["runs"][0]["metrics"]
    assert ours["estimated_return"] == pytest.approx(
        cooling((150,) * 3)["rewards"].sum() / 3, rel=1e-3
    )
    assert "relative_error" not in ours


def test_an_episode_that_ended_in_the_context_counts_with_its_own_return(tmp_path):
    data = cooling((100, 10, 60))
    result = evaluate(replace(QUICK, out=tmp_path), data)
    assert result["runs"][0]["episodes"][1]["estimated_return"] == pytest.approx(
        data["rewards"][100:110].sum()
    )
    assert "1 of the 3 episodes terminate" in result["warnings"][0]


@pytest.mark.parametrize("model", ["ensemble", "dicl-sa:distilbert/distilgpt2"])
@pytest.mark.long
def test_other_models_follow_a_periodic_reward(tmp_path, model):
    phase = 2 * np.pi * np.arange(87) / 8
    table = {"x": np.sin(phase), "y": np.cos(phase), "u": np.sin(phase + 1), "r": 2 + np.sin(phase)}
    config = replace(
        QUICK, model=model, context=82, actions=("u",), rewards="r", samples=4, out=tmp_path
    )
    result = evaluate(config, table)
    assert (
        result["runs"][0]["metrics"]["relative_error"]
        < result["baselines"]["mean-reward"]["relative_error"] / 2
    )


def test_a_gap_leaves_the_rest_of_its_episode_unknown(tmp_path):
    table = {"x": np.sin(np.arange(201.0)), "reward": np.append(np.ones(200), 100)}
    table["x"][41] = np.nan
    masked = evaluate(EvaluateConfig(model="mean", out=tmp_path / "masked"), table)
    assert masked["runs"][0]["metrics"]["recorded_return"] == 200
    cut = load_trajectories(table, holes="cut")
    result = evaluate(EvaluateConfig(model="mean", out=tmp_path / "cut"), cut)
    ours = result["runs"][0]["metrics"]
    assert ours["estimated_return"] == pytest.approx(200)
    assert "recorded_return" not in ours
    assert "Rows are missing" in result["warnings"][0]
    assert any("(on average 100) counts in no return" in note for note in result["notes"])


def test_the_longest_episode_may_have_terminated_too(tmp_path):
    data = cooling((41, 15, 30))
    data |= {"terminals": data["terminals"] | data["timeouts"], "timeouts": 0 * data["timeouts"]}
    result = evaluate(EvaluateConfig(model="mean", context=20, horizon=80, out=tmp_path), data)
    ours = result["runs"][0]["metrics"]
    assert ours["recorded_return"] == pytest.approx(data["rewards"].sum() / 3)
    assert "2 of the 3 episodes terminate" in result["warnings"][0]


def test_the_recipe_gives_the_command_s_numbers(tmp_path):
    result = evaluate(replace(QUICK, seed=3, out=tmp_path), cooling())
    found = estimate_return(load_trajectories(cooling()), context=40, seed=3)
    (run,), untimed = result["runs"], {"seconds": 0}
    assert found["metrics"] | untimed == run["metrics"] | untimed
    assert found["episodes"] == run["episodes"]
    (ours,), (theirs,) = found["baselines"].values(), result["baselines"].values()
    assert ours | untimed == theirs | untimed
    own = estimate_return(load_trajectories(cooling()), ContextMean(), context=40, seed=3)
    assert own["metrics"] | untimed == ours | untimed


def test_a_network_is_refused_where_nothing_trains_one(tmp_path):
    with pytest.raises(InputError, match="--network applies to"):
        evaluate(replace(QUICK, network="gru", out=tmp_path), cooling())
