"""The same two episodes, laid out as Minari, imitation, d3rlpy 2 and LeRobot write theirs."""

import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest

from fmrl_jax.data import load_trajectories
from fmrl_jax.data.files.numeric_clocks import AS_RELEASED
from fmrl_jax.data.queries import read_query
from fmrl_jax.errors import InputError

OBSERVATIONS = [np.arange(9.0).reshape(3, 3), 20 + np.arange(12.0).reshape(4, 3)]
ACTIONS = [np.array([[0.5], [1.5]]), np.array([[2.5], [3.5], [4.5]])]
REWARDS = [np.array([10.0, 20]), np.array([30.0, 40, 50])]
BOX = {"type": "Box", "shape": [1]}


def assert_both_episodes(data):
    np.testing.assert_array_equal(data.observations, np.concatenate(OBSERVATIONS))
    assert data.actions[:, 0].tolist() == [0.5, 1.5, 0, 2.5, 3.5, 4.5, 0]
    assert data.rewards.tolist() == [10, 20, 0, 30, 40, 50, 0]
    assert data.bounds.tolist() == [0, 3, 7]


def lists(values):
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)


def minari(folder, form, actions=ACTIONS, space=BOX):
    """Episodes 2 and 10, whose observations are a Dict. The first ends in a terminal state."""
    (data := folder / "data").mkdir()
    (data / "metadata.json").write_text(json.dumps({"action_space": json.dumps(space)}))
    for number, seen, done, earned in zip((2, 10), OBSERVATIONS, actions, REWARDS, strict=True):
        last = np.arange(len(earned)) == len(earned) - 1
        steps = {"actions": np.array(done), "rewards": earned}
        steps |= {"terminations": last & (number == 2), "truncations": last & (number != 2)}
        if form == "hdf5":
            with h5py.File(data / "main_data.hdf5", "a") as file:
                parts = steps | {"observations/b": seen[:, 1:], "observations/a": seen[:, 0]}
                file.update({f"episode_{number}/{key}": x for key, x in parts.items()})
            continue
        padded = {key: np.concatenate([x, np.zeros_like(x[:1])]) for key, x in steps.items()}
        columns = {key: lists(x) if x.ndim > 1 else x for key, x in padded.items()}
        fields = [lists(seen[:, 1:]), pa.array(seen[:, 0])]
        columns["observations"] = pa.StructArray.from_arrays(fields, ["b", "a"])
        table = pa.table(columns | {"episode_id": [number] * len(seen)})
        keep = {"existing_data_behavior": "overwrite_or_ignore"}
        pa.dataset.write_dataset(table, data, format=form, partitioning=["episode_id"], **keep)
        (data / str(number) / "metadata.json").write_text("{}")
    return folder


@pytest.mark.parametrize("form", ["hdf5", "arrow", "parquet"])
def test_minari(tmp_path, form):
    for path in minari(tmp_path, form), tmp_path / "data":
        assert_both_episodes(data := load_trajectories(path))
        assert (data.terminated.tolist(), data.notes) == ([True, False], ())


@pytest.mark.parametrize("form", ["hdf5", "arrow"])
@pytest.mark.parametrize(
    ("space", "actions", "num_actions", "indices"),
    [
        ({"type": "Discrete", "n": 3, "start": -1}, [[-1, 1], [0, 0, 1]], 3, [[0], [2]]),
        ({"type": "Discrete", "n": 4, "start": 1}, [[1, 3], [2, 2, 1]], 4, [[0], [2]]),
        (
            {"type": "MultiDiscrete", "nvec": [3, 5], "start": [0, 10]},
            [[[2, 10], [0, 13]], [[0, 10]] * 3],
            (3, 5),
            [[2, 0], [0, 3]],
        ),
        ({"type": "MultiBinary", "n": 2}, [[[1, 0]] * 2, [[0, 0]] * 3], (2, 2), [[1, 0]] * 2),
        (BOX, [[[200], [7]], [[0]] * 3], None, [[200], [7]]),
    ],
)
def test_minari_says_what_its_actions_are(tmp_path, form, space, actions, num_actions, indices):
    data = load_trajectories(minari(tmp_path, form, actions, space))
    assert (data.schema.num_actions, data.actions[:2].tolist()) == (num_actions, indices)
    assert any("indices from 0" in note for note in data.notes) == np.any(space.get("start", 0))


@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_a_refusal_in_minari_names_the_episode(tmp_path, form):
    minari(tmp_path, form, [[0, 1], [1, 1, 7]], {"type": "Discrete", "n": 2})
    with pytest.raises(InputError, match=r"episode_10, index 2.*7 is not a discrete action"):
        load_trajectories(tmp_path)


@pytest.mark.parametrize(
    ("actions", "message"),
    [(np.zeros((9, 1)), "'actions' has shape"), (np.zeros((3, 2)), "the episodes differ")],
)
def test_a_misshapen_episode_is_named(tmp_path, actions, message):
    with pytest.raises(InputError, match=f"episode_10: {message}"):
        load_trajectories(minari(tmp_path, "hdf5", [ACTIONS[0], actions]))


def test_a_cut_off_arrow_file_is_named(tmp_path):
    (path,) = minari(tmp_path, "arrow").glob("data/10/*.arrow")
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=r"10.part-0\.arrow.*cut off"):
        load_trajectories(tmp_path)


def test_imitation(tmp_path):
    columns = {"obs": OBSERVATIONS, "acts": ACTIONS, "rews": REWARDS}
    columns = {key: [x.tolist() for x in episodes] for key, episodes in columns.items()}
    table = pa.table(columns | {"infos": [["{}"] * 2, ["{}"] * 3], "terminal": [True, False]})
    names = ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow"]
    for row, name in enumerate(names):
        with pa.ipc.new_stream(tmp_path / name, table.schema) as writer:
            writer.write_table(table.slice(row, 1))
    state = {"_data_files": [{"filename": name} for name in names]}
    (tmp_path / "state.json").write_text(json.dumps(state))
    pa.parquet.write_table(table, tmp_path / "train.parquet")
    for source in tmp_path, tmp_path / "train.parquet", [tmp_path / name for name in names]:
        assert_both_episodes(data := load_trajectories(source))
        assert data.terminated.tolist() == [True, False]


def test_d3rlpy_2_keeps_its_terminal_flags_and_joins_a_tuple_in_order(tmp_path):
    """Episodes of one length would otherwise be taken to have timed out."""
    observations = np.arange(3 * 4 * 12.0).reshape(3, 4, 12)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["num_episodes"] = 3
        for i, episode in enumerate(observations):
            file.update({f"observations_{i}_{j}": episode[:, j : j + 1] for j in range(12)})
            file.update({f"{key}_{i}": np.ones((4, 1)) for key in ("actions", "rewards")})
            file[f"terminated_{i}"] = i != 1
    data = load_trajectories(tmp_path / "a.h5")
    np.testing.assert_array_equal(data.observations, observations.reshape(12, 12))
    assert data.terminated.tolist() == [True, False, True]


def frames(episode, first=0):
    seen = OBSERVATIONS[episode].astype(np.float32)
    numbers = first + np.arange(len(seen))
    return pa.table(
        {
            "observation.images.top": [{"bytes": b"\x89PNG", "path": "a.png"}] * len(seen),
            "observation.state": lists(seen[:, :2]),
            "observation.grip": seen[:, 2],
            "action": lists(np.append(ACTIONS[episode], 9)[:, None]),
            "next.reward": np.append(REWARDS[episode], 0),
            "next.done": numbers == numbers[-1],
            "timestamp": (numbers / 30).astype(np.float32),
            "frame_index": numbers,
            "episode_index": [episode] * len(seen),
            "index": 100 * episode + numbers,
            "task_index": 0 * numbers,
        }
    )


def lerobot(folder, version, names):
    files = {f"episode_00000{episode}": frames(episode) for episode in (0, 1)}
    if version == 3:
        files = {"file-000": pa.concat_tables(files.values())}
    (chunk := folder / "data" / "chunk-000").mkdir(parents=True)
    for name, table in files.items():
        pa.parquet.write_table(table, chunk / f"{name}.parquet")
    (folder / "meta").mkdir()
    features = {"observation.state": {"names": names}, "action": {"names": None}}
    info = {"fps": 30, "total_episodes": 2, "features": features}
    (folder / "meta" / "info.json").write_text(json.dumps(info))
    return sorted(chunk.iterdir())


@pytest.mark.parametrize(
    ("version", "names"),
    [(2, {"motors": ["hip", "knee"]}), (3, ["hip", "knee"]), (3, {"knee": 1, "hip": 0})],
)
def test_lerobot(tmp_path, version, names):
    files = lerobot(tmp_path, version, names)
    assert_both_episodes(data := load_trajectories(tmp_path))
    state = ("observation.state.hip", "observation.state.knee")
    assert data.schema.observations == (*state, "observation.grip")
    assert (data.schema.actions, data.schema.dt) == (("action_0",), pytest.approx(1 / 30, 1e-8))
    assert not data.terminated.any()
    assert "observation.images.top" in data.notes[0]
    chosen = load_trajectories(tmp_path, observations=["observation.state"])
    assert chosen.schema.observations == state
    np.testing.assert_array_equal(read_query(files[-1], data.schema).observations, OBSERVATIONS[1])


def test_a_lerobot_file_by_itself_has_an_even_clock_late_in_an_episode(tmp_path):
    pa.parquet.write_table(
        pa.concat_tables(frames(x, 9000) for x in (0, 1)), tmp_path / "a.parquet"
    )
    assert_both_episodes(data := load_trajectories(tmp_path / "a.parquet"))
    assert data.schema.dt == pytest.approx(1 / 30, 1e-8)


def test_a_partial_lerobot_folder_says_so(tmp_path):
    first, second = lerobot(tmp_path, 2, None)
    second.unlink()
    assert any("1 of the 2 episodes" in note for note in load_trajectories(tmp_path).notes)
    first.unlink()
    with pytest.raises(InputError, match="no Parquet file"):
        load_trajectories(tmp_path)


def test_a_table_s_lists_are_read_where_they_are_named(tmp_path):
    def read(poses, **roles):
        table = pa.table({"x": [1.0, 2, 3], "pose": poses, "action": [[4], [5], [6]]})
        pa.parquet.write_table(table, tmp_path / "a.parquet")
        return load_trajectories(tmp_path / "a.parquet", **roles)

    poses = [[[1, 2]], [[3, 4]], [[5, 6]]]
    assert read(poses).schema.observations == ("x",)
    data = read(poses, observations=["pose", "x"])
    assert data.observations.tolist() == [[1, 2, 1], [3, 4, 2], [5, 6, 3]]
    assert data.actions.tolist() == [[4], [5], [0]]
    assert read([None, [3, 4], [5, 6]], observations="pose_1").observations.tolist() == [[4], [6]]
    with pytest.raises(InputError, match="row 3, column 'pose': the list has 1 values"):
        read([[1, 2], [3, 4], [5]], observations=["pose"])


def test_a_run_of_the_first_release_gets_the_data_that_it_had(tmp_path):
    def as_then(source):
        return load_trajectories(source, time_unit=AS_RELEASED)

    minari(tmp_path, "hdf5", [[1, 3], [2, 2, 1]], {"type": "Discrete", "n": 4, "start": 1})
    assert as_then(tmp_path).actions[:2, 0].tolist() == [1, 3]
    stacked = np.arange(50.0).reshape(50, 1, 1) + np.array([[0], [99]])
    assert as_then({"observations": stacked}).num_episodes == 50
    d3rlpy = {"num_episodes": 1, "observations_0": np.arange(100.0), "terminated_0": True}
    assert [x(d3rlpy).terminated[0] for x in (as_then, load_trajectories)] == [False, True]
