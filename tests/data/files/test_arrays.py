import json

import h5py
import numpy as np
import pytest

from fmrl_jax.data import Schema, load_trajectories
from fmrl_jax.data.files.saving import save_transitions, with_schema
from fmrl_jax.data.segments import digest
from fmrl_jax.errors import InputError

# Two episodes: the first ends in a terminal state after 2 steps, the second times out after 3.
OBSERVATIONS = np.arange(14.0).reshape(7, 2)
STEPS = np.array([0, 1, 3, 4, 5])
D4RL = {
    "observations": OBSERVATIONS[STEPS],
    "next_observations": OBSERVATIONS[STEPS + 1],
    "actions": np.array([[1.0], [2], [3], [4], [5]]),
    "rewards": np.array([10.0, 20, 30, 40, 50]),
    "terminals": np.array([0, 1, 0, 0, 0], bool),
    "timeouts": np.array([0, 0, 0, 0, 1], bool),
}
EPISODES = [(slice(0, 3), slice(0, 2)), (slice(3, 7), slice(2, 5))]


def without(*keys):
    return {key: value for key, value in D4RL.items() if key not in keys}


def save_hdf5(path, arrays):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def save_npz(path, arrays):
    np.savez(path, **arrays)
    return path


def minari(folder):
    arrays = {}
    for name, (rows, steps) in zip(("episode_2", "episode_10"), EPISODES, strict=True):
        arrays |= {
            f"{name}/observations/a": OBSERVATIONS[rows, 0],
            f"{name}/observations/b/c": OBSERVATIONS[rows, 1:],
            f"{name}/actions": D4RL["actions"][steps],
            f"{name}/rewards": D4RL["rewards"][steps],
            f"{name}/terminations": D4RL["terminals"][steps],
            f"{name}/truncations": D4RL["timeouts"][steps],
        }
    save_hdf5(folder / "data" / "main_data.hdf5", arrays)
    return folder


def imitation(folder):
    arrays = {"obs": OBSERVATIONS, "acts": D4RL["actions"], "rews": D4RL["rewards"]}
    return save_npz(folder / "a.npz", arrays | {"indices": [2], "terminal": [True, False]})


SOURCES = {
    "memory": lambda folder: D4RL,
    "npz": lambda folder: save_npz(folder / "a.npz", D4RL | {"infos": np.array([{}], object)}),
    "hdf5": lambda folder: save_hdf5(folder / "a.hdf5", D4RL | {"infos/qpos": np.zeros(5)}),
    "minari": minari,
    "imitation": imitation,
    "list": lambda folder: [
        {"observations": OBSERVATIONS[rows]}
        | {key: D4RL[key][steps] for key in ("actions", "rewards", "terminals")}
        for rows, steps in EPISODES
    ],
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_layout_gives_the_same_episodes(tmp_path, name):
    data = load_trajectories(SOURCES[name](tmp_path))
    np.testing.assert_array_equal(data.observations, OBSERVATIONS)
    assert data.actions[:, 0].tolist() == [1, 2, 0, 3, 4, 5, 0]
    assert data.rewards.tolist() == [10, 20, 0, 30, 40, 50, 0]
    assert (data.bounds.tolist(), data.terminated.tolist()) == ([0, 3, 7], [True, False])
    assert data.schema == Schema(
        observations=("obs_0", "obs_1"), actions=("act_0",), rewards="reward"
    )


def test_d3rlpy_has_one_transition_fewer_than_rows(tmp_path):
    first = without("next_observations", "timeouts") | {"episode_terminals": [0, 1, 0, 0, 1]}
    second = {"num_episodes": 2}
    for i, (_, steps) in enumerate(EPISODES):
        second |= {f"{key}_{i}": D4RL[key][steps] for key in ("observations", "actions", "rewards")}
        second[f"terminated_{i}"] = i == 0
    for arrays in (first, second):
        data = load_trajectories(save_hdf5(tmp_path / "a.h5", arrays))
        assert (data.num_transitions, data.terminated.tolist()) == (3, [True, False])
        assert data.actions[:, 0].tolist() == [1, 0, 3, 4, 0]


def test_a_jump_in_next_observations_cuts():
    unmarked = load_trajectories(without("terminals", "timeouts"))
    assert (unmarked.bounds.tolist(), unmarked.episodes.tolist()) == ([0, 3, 7], [0, 1])
    marked = load_trajectories(without("terminals"))
    assert (marked.bounds.tolist(), marked.episodes.tolist()) == ([0, 3, 7], [0, 0])


def test_a_terminal_flag_at_the_time_limit_is_a_timeout():
    data = load_trajectories({"observations": np.arange(8), "terminals": [0, 0, 1, 0, 1, 0, 0, 1]})
    assert data.terminated.tolist() == [False, True, False]


@pytest.mark.parametrize("steps", [3, 4])
def test_stacked_episodes_with_discrete_actions(steps):
    observations = np.arange(16.0).reshape(2, 4, 2)
    data = load_trajectories({"observations": observations, "actions": np.full((2, steps), 2)})
    assert (data.num_episodes, data.num_transitions, data.schema.num_actions) == (2, 6, 3)
    np.testing.assert_array_equal(data.observations, observations.reshape(8, 2))


def test_columns_and_a_clock_are_chosen_by_name():
    arrays = D4RL | {"clock": [0, 0.5, 0, 0.5, 1]}
    data = load_trajectories(arrays, observations=["OBS_1"], angles=["obs_1"], time="clock")
    np.testing.assert_array_equal(data.observations, OBSERVATIONS[:, 1:])
    assert (data.schema.angles, data.schema.dt) == (("obs_1",), 0.5)


def test_minari_knows_the_actions_that_were_never_taken(tmp_path):
    space = json.dumps({"type": "Discrete", "n": 9})
    (minari(tmp_path) / "data" / "metadata.json").write_text(json.dumps({"action_space": space}))
    assert load_trajectories(tmp_path).schema.num_actions == 9


def test_saved_transitions_keep_their_schema(tmp_path):
    schema = Schema(
        observations=("θ", "speed"),
        actions=("gear",),
        rewards="reward",
        angles=("θ",),
        num_actions=8,
        dt=0.05,
    )
    save_transitions(tmp_path / "new" / "a.npz", D4RL, schema)
    data = load_trajectories(tmp_path / "new" / "a.npz")
    assert data.schema == schema
    assert digest(data) == digest(load_trajectories(with_schema(D4RL, schema)))
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["a.npz"]
    assert load_trajectories(tmp_path / "new" / "a.npz", dt=0.025).num_transitions == 10


@pytest.mark.parametrize(("save", "name"), [(save_npz, "a.npz"), (save_hdf5, "a.h5")])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.95])
def test_cut_off_files_are_refused(tmp_path, save, name, share):
    path = save(tmp_path / name, D4RL)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}.*(cut off|empty)"):
        load_trajectories(path)


def test_pickles_are_refused(tmp_path):
    (tmp_path / "a.pkl").write_bytes(b"N.")
    for path in tmp_path / "a.pkl", save_npz(tmp_path / "a.npz", {"observations": [{}, {}]}):
        with pytest.raises(InputError, match="never loaded"):
            load_trajectories(path)
    with pytest.raises(InputError, match="Minari"):
        load_trajectories(tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (D4RL | {"actions": np.zeros((3, 1))}, "'actions' has shape"),
        (D4RL | {"actions": 1.0}, "'actions' has shape"),
        (D4RL | {"rewards": np.zeros((5, 2))}, "'rewards' has shape"),
        (D4RL | {"next_observations": np.zeros((5, 3))}, "'next_observations' has shape"),
        (D4RL | {"observation_names": ["x"]}, "has 1 names"),
        (D4RL | {"observation_names": ["x", "x"]}, "same name"),
        (D4RL | {"dt": -1}, "'dt' is not one positive number"),
        (D4RL | {"num_actions": 3}, "index 2.*3 is not a discrete action"),
        ({"observations": np.zeros((0, 3))}, "empty"),
        ({"observations": [[1, 2], [3]]}, "differ in length"),
        ({"observations": np.zeros((4, 8, 8, 3))}, "images"),
        ({"episode_0": {"observations": {"camera": np.zeros((4, 8, 8), np.uint8)}}}, "images"),
        ({"observations": np.broadcast_to(0.0, (10**9, 2))}, "limit is 100,000,000"),
        ({"observations": np.broadcast_to(0.0, (10**8, 4000))}, "GB of memory"),
    ],
)
def test_refusals(arrays, message):
    with pytest.raises(InputError, match=message):
        load_trajectories(arrays)
