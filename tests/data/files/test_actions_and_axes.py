import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax.data import load_trajectories
from fmrl_jax.data.files.saving import with_schema
from fmrl_jax.data.queries import read_query
from fmrl_jax.errors import InputError

SWITCHES = np.array([[0, 1], [2, 0], [1, 1], [0, 0]])


def arrays(actions, **more):
    return {"observations": np.arange(len(actions), dtype=float), "actions": actions, **more}


def test_several_integer_columns_are_amounts_until_they_are_called_choices():
    amounts = load_trajectories(arrays(SWITCHES))
    assert amounts.schema.num_actions is None
    assert "3 by 2 choices, add `discrete=True`" in amounts.notes[0]
    choices = load_trajectories(arrays(SWITCHES), discrete=True)
    assert (choices.schema.num_actions, choices.notes) == ((3, 2), ())
    assert load_trajectories(with_schema(arrays(SWITCHES), choices.schema)).schema == choices.schema


def test_stated_choices_follow_their_columns():
    stated = arrays(SWITCHES, num_actions=[5, 2])
    assert load_trajectories(stated, actions=["act_1", "act_0"]).schema.num_actions == (2, 5)
    assert load_trajectories(stated, actions=["act_1"]).schema.num_actions == 2
    first = {"x": [1, 2, 3], "action_a": [0, 3, 0], "action_b": [1, 0, 0]}
    second = {"x": [1, 2, 3], "action_b": [2, 0, 0], "action_a": [0, 1, 0]}
    both = load_trajectories([first, second], discrete=True)
    assert (both.schema.num_actions, both.actions[3].tolist()) == ((4, 3), [0, 2])
    with pytest.raises(InputError, match=r"index 1, column 'action_b': 3 is not a discrete"):
        read_query(first | {"action_b": [0, 3, 0]}, both.schema)


def test_one_integer_column_is_choices_until_it_is_called_an_amount():
    duty = arrays(np.array([0, 255, 17, 80]))
    choices = load_trajectories(duty)
    assert choices.schema.num_actions == 256
    assert "256 unrelated choices" in choices.notes[0]
    assert "`continuous=True`" in choices.notes[0]
    amounts = load_trajectories(duty, continuous=True)
    assert (amounts.schema.num_actions, amounts.notes) == (None, ())
    assert amounts.actions[:, 0].tolist() == [0, 255, 17, 0]
    with pytest.raises(InputError, match="contradict"):
        load_trajectories(duty, continuous=True, discrete=True)


@pytest.mark.parametrize(("values", "noted"), [([0, 2, 1], 1), ([0, 0.5, 1], 0), ([0, 90, 1], 0)])
def test_a_table_s_few_whole_numbers_get_a_note(values, noted):
    data = load_trajectories({"x": [1, 2, 3], "u": values}, observations="x", actions="u")
    assert data.schema.num_actions is None
    assert sum("`discrete=True`" in note for note in data.notes) == noted


def simulated(episodes, steps, seed, pole=0.9):
    """[episodes, steps + 1, 2] rows of a driven lag, and its [episodes, steps, 1] actions."""
    generator = np.random.default_rng(seed)
    actions = generator.normal(size=(episodes, steps, 1))
    rows = [generator.normal(size=(episodes, 2))]
    for step in range(steps):
        rows.append(pole * rows[-1] + [1, 100] * actions[:, step])
    return np.stack(rows, axis=1), actions


@given(
    st.sampled_from([1, 2, 4, 16, 300]),
    st.sampled_from([120, 200]),
    st.sampled_from([0.6, 0.9, 1.0]),
    st.sampled_from(["plain", "one more", "next"]),
    st.integers(0, 99),
)
def test_either_order_of_the_axes_gives_the_same_episodes(episodes, steps, pole, form, seed):
    observations, actions = simulated(episodes, steps, seed, pole)
    stacked = {"observations": observations[:, :-1], "actions": actions}
    if form != "plain":
        stacked |= {"observations": observations}
    if form == "next":
        stacked |= {"observations": observations[:, :-1], "next_observations": observations[:, 1:]}
    expected = observations[:, :-1] if form == "plain" else observations
    swapped = {key: values.swapaxes(0, 1) for key, values in stacked.items()}
    for source, noted in (stacked, False), (swapped, True):
        data = load_trajectories(source)
        np.testing.assert_array_equal(data.observations, expected.reshape(-1, 2))
        assert data.num_episodes == episodes
        assert any("[steps, envs, dim]" in note for note in data.notes) == noted


def test_many_short_episodes_stay_episodes_with_a_note():
    observations, _ = simulated(200, 3, 0)
    data = load_trajectories({"observations": observations})
    assert data.num_episodes == 200
    assert '`first_axis="steps"`' in data.notes[0]


def test_a_smooth_sweep_of_episodes_stays_episodes():
    waves = np.sin(np.linspace(1, 1.1, 60)[:, None] * np.arange(0, 9, 0.3))[..., None]
    assert load_trajectories({"observations": waves}).num_episodes == 60


def test_the_flag_decides():
    observations, _ = simulated(4, 99, 0)
    swapped = {"observations": observations.swapaxes(0, 1)}
    told = load_trajectories(swapped, first_axis="episodes")
    assert (told.num_episodes, told.notes) == (100, ())
    told = load_trajectories({"observations": observations}, first_axis="steps")
    assert (told.num_episodes, told.notes) == (100, ())
    with pytest.raises(InputError, match="`first_axis` is 'envs'"):
        load_trajectories(swapped, first_axis="envs")


@pytest.mark.parametrize("marks", ["dones", "episode_starts"])
def test_no_transition_crosses_the_reset_of_one_environment(marks):
    """The first of two environments starts anew in row 2."""
    buffer = {"observations": np.array([[0, 10], [1, 11], [5, 12], [6, 13], [7, 14.0]])[..., None]}
    flags, roles = np.zeros((5, 2)), {}
    if marks == "dones":
        flags[1, 0], buffer["actions"] = 1, np.ones((4, 2))
        buffer["dones"] = flags[:4]
    else:
        flags[2, 0], roles = 1, {"episode_start": marks}
        buffer = {"observations": buffer["observations"][:4], marks: flags[:4]}
    data = load_trajectories(
        buffer | {"t": np.arange(4) / 2}, first_axis="steps", time="t", **roles
    )
    assert data.observations[:, 0].tolist() == [0, 1, 5, 6, 10, 11, 12, 13]
    assert (data.bounds.tolist(), data.schema.dt) == ([0, 2, 4, 8], 0.5)
