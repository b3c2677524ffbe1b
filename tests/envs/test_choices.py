"""Tasks with several discrete actions, and with choices that are not numbered from 0."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from fmrl_jax import jobs
from fmrl_jax.envs import GymnasiumEnv, collect_episodes, make_env
from fmrl_jax.errors import InputError
from fmrl_jax.imitation import load_demonstrations

KEY = jax.random.key(0)
SPACES = {
    "Signed-v0": Discrete(3, start=-1),
    "Gears-v0": Discrete(3, start=1),
    "Switches-v0": MultiDiscrete([3, 2], start=[-1, 4]),
    "Lamps-v0": MultiBinary(2),
}


class Echo(gymnasium.Env):
    """Observes the action that it got."""

    def __init__(self, space):
        self.action_space, self.observation_space = space, Box(-9, 9, space.shape or (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        return np.ravel(action).astype(np.float32), 1.0, False, False, {}


for name, space in SPACES.items():
    gymnasium.register(name, Echo, max_episode_steps=50, kwargs={"space": space})


@pytest.mark.parametrize(
    ("name", "counts", "first"), [("Switches-v0", (3, 2), [-1, 4]), ("Lamps-v0", (2, 2), [0, 0])]
)
def test_each_choice_has_a_column_of_indices(name, counts, first):
    env = make_env(f"gym:{name}")
    data = collect_episodes(env, KEY, episodes=2)
    assert env.spec.num_actions == counts
    assert len(np.unique(data["actions"], axis=0)) == np.prod(counts)
    np.testing.assert_array_equal(data["next_observations"], data["actions"] + first)
    assert GymnasiumEnv(env).action_space == MultiDiscrete(list(counts))


@pytest.mark.parametrize(
    ("name", "logged", "indices", "note"),
    [
        ("Signed-v0", [-1, 1, 0], [0, 2, 1], "are the task's own numbers, from -1"),
        ("Gears-v0", [1, 3, 2], [0, 2, 1], "are the task's own numbers, from 1"),
        ("Gears-v0", [1, 2, 2], [1, 2, 2], "taken as indices"),
        ("Signed-v0", [0, 2, 1], [0, 2, 1], None),
    ],
)
def test_demonstrations_may_hold_the_task_s_own_numbers(name, logged, indices, note):
    log = {"observations": np.arange(4.0), "actions": np.array(logged)}
    found = load_demonstrations(log, make_env(f"gym:{name}").spec)
    assert found.buffer.transitions.action.ravel().tolist() == indices
    assert [note in text for text in found.notes] == [True] * bool(note)


def test_demonstrations_in_neither_numbering_are_refused():
    log = {"observations": np.arange(4.0), "actions": np.array([-1, 2, 0])}
    with pytest.raises(InputError, match="a whole number from -1 to 1"):
        load_demonstrations(log, make_env("gym:Signed-v0").spec)


def test_collect_says_how_the_choices_are_numbered_and_agents_refuse_several(tmp_path):
    task, file = "gym:Switches-v0", tmp_path / "a.npz"
    assert "from -1, 4" in jobs.collect(jobs.CollectConfig(task, episodes=2, out=file))["notes"][0]
    with pytest.raises(InputError, match="dqn needs one discrete action, and this task has 2"):
        jobs.train(jobs.DqnConfig(task, out=tmp_path / "run"))
    with pytest.raises(InputError, match="Imitation needs one discrete action"):
        jobs.imitate(jobs.ImitateConfig(task, demos=(file,), out=tmp_path / "run"))
