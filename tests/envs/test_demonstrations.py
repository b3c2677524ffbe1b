from dataclasses import replace

import jax
import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.data.files.frames import images_at
from fmrl_jax.data.frame_replay import FrameReplay
from fmrl_jax.envs import collect_episodes
from fmrl_jax.imitation import load_demonstrations
from tests.probes import Lamp, Slider

KEY = jax.random.key(0)
SAMPLE = jax.jit(FrameReplay.sample, static_argnums=2)


def episodes(*lengths):
    """As the imitation library saves them: every episode is flagged terminal."""
    steps = sum(lengths)
    return {
        "obs": np.arange(steps + len(lengths), dtype=float)[:, None],
        "acts": np.linspace(-1, 1, steps)[:, None],
        "rews": np.ones(steps),
        "indices": np.cumsum(lengths)[:-1],
        "terminal": np.ones(len(lengths), bool),
    }


def test_an_episode_as_long_as_the_limit_timed_out_and_no_reward_is_kept():
    found = load_demonstrations(episodes(7, 20, 9), Slider.spec, episodes=2)
    rows = found.buffer.transitions
    assert (found.episodes, found.transitions, found.returns.tolist()) == (2, 27, [7, 20])
    assert (np.flatnonzero(rows.terminated), np.flatnonzero(rows.truncated)) == (6, 26)
    assert not rows.reward.any()


def logged(*lengths):
    """A row for each step and none for the last observation, as a loop would write it."""
    steps = sum(lengths)
    return {
        "episode": np.repeat(range(len(lengths)), lengths),
        "x": np.arange(steps, dtype=float),
        "action": np.zeros(steps),
        "reward": np.ones(steps),
        "done": np.isin(range(steps), np.cumsum(lengths) - 1),
    }


@pytest.mark.parametrize("hole", [None, "x", "action"])
def test_missing_rows_do_not_hide_the_time_limit(hole):
    table = logged(20, 19)
    if hole:
        table[hole][5] = np.nan
    rows = load_demonstrations(table, Slider.spec).buffer.transitions
    assert rows.next_observation[rows.terminated].tolist() == [[38]]


def test_missing_rewards_cost_no_step():
    sparse, bare = logged(9), logged(9)
    sparse["reward"][::2] = np.nan
    del bare["reward"]
    for parts in ([sparse], [logged(9), bare], [bare, logged(9)]):
        found = load_demonstrations(parts, Slider.spec)
        assert (found.transitions, found.returns) == (8 * len(parts), None)


def test_columns_with_the_task_s_names_take_its_order():
    spec = replace(Slider.spec, observation_names=("y", "X"), observation_range=None)
    rows = load_demonstrations(logged(3) | {"Y": [7, 8, 9]}, spec).buffer.transitions
    assert rows.observation[:, 0].tolist() == [[7, 0], [8, 1]]


def test_a_longer_episode_and_another_clock_get_notes():
    spec, table = replace(Slider.spec, dt=0.1), logged(30) | {"time": np.arange(30) / 2}
    *_, long, slow = load_demonstrations(table, spec).notes
    assert "has 29 steps, and the task's end after 20" in long
    assert "0.5 s, and the task 0.1 s" in slow


@pytest.mark.parametrize(
    ("changes", "spec", "phrase"),
    [
        ({"obs": np.zeros((11, 3))}, {}, r"shape \(3,\), and the task's have shape \(1,\)"),
        (
            {"obs": np.zeros((11, 1, 6, 6))},
            {},
            r"shape \(1, 6, 6\), and the task's have shape \(1,\)",
        ),
        ({}, {"image_shape": (1, 6, 6)}, r"shape \(1,\), and the task's have shape \(1, 6, 6\)"),
        (
            {"acts": np.zeros((10, 2))},
            {},
            r"shape \(2,\), from 0 to 0, and the task's have shape \(1,\)",
        ),
        ({"acts": np.full(10, 30.0)}, {}, r"from 30 to 30, and the task's .* from -1 to 1"),
        ({}, {"num_actions": 2}, "a whole number from 0 to 1"),
        ({"acts": np.arange(10)}, {"num_actions": 2}, "from 0 to 9"),
        ({"acts": np.ones(10, int), "num_actions": 3}, {"num_actions": 5}, "of 3 actions, .* of 5"),
        ({"obs": [[0], [0, 1]]}, {}, "differ in length"),
    ],
)
def test_what_does_not_fit_is_refused_with_both_shapes(changes, spec, phrase):
    with pytest.raises(InputError, match=phrase):
        load_demonstrations(episodes(10) | changes, replace(Slider.spec, **spec))


def test_actions_just_past_their_bounds_are_clipped_with_a_note():
    found = load_demonstrations(episodes(10) | {"acts": np.linspace(0, 1.1, 10)}, Slider.spec)
    assert found.buffer.transitions.action.max() == 1
    assert "Clipped 1 action" in found.notes[-1]
    with pytest.raises(InputError, match="`episodes` is 2, and The data has 1"):
        load_demonstrations(episodes(10), Slider.spec, episodes=2)
    with pytest.raises(InputError, match="`episodes` is 0"):
        load_demonstrations(episodes(10), Slider.spec, episodes=0)


@pytest.fixture(scope="module")
def lamp():
    env = Lamp(stack=2, length=2)
    return env, collect_episodes(env, KEY, episodes=12)


@pytest.mark.parametrize("form", ["indices", "channels first", "channels last", "floats"])
def test_images_load_alike_in_every_form(form, lamp, tmp_path):
    env, played = lamp
    images = {
        x: images_at(played["frames"], played[x]) for x in ("observations", "next_observations")
    }
    saved = played
    if form != "indices":
        saved = {key: x for key, x in played.items() if key != "frames"}
        for key, x in images.items():
            saved[key] = {"channels last": np.moveaxis(x, 1, -1), "floats": x / 255}.get(form, x)
    np.savez(tmp_path / "demos.npz", **saved)
    buffer = load_demonstrations(tmp_path / "demos.npz", env.spec).buffer
    assert len(buffer.frames) == len(played["frames"])
    drawn = jax.device_get(SAMPLE(buffer, KEY, 500))
    pairs = {(a.tobytes(), b.tobytes()) for a, b in zip(*images.values(), strict=True)}
    found = zip(drawn.observation, drawn.next_observation, strict=True)
    assert {(a.tobytes(), b.tobytes()) for a, b in found} == pairs
    assert drawn.truncated.any()
