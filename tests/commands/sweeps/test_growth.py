"""A folder that grows is compared with one that was asked for everything at once."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fmrl_jax
from fmrl_jax import InputError, cli, jobs
from fmrl_jax.commands.sweeps.growth import Extent, Growth, hand_down, open_sweep
from fmrl_jax.commands.sweeps.parts import added, divide, shard_of
from fmrl_jax.data import load_trajectories
from fmrl_jax.data.frame_replay import FrameReplay
from fmrl_jax.data.replay import Replay
from fmrl_jax.runs import Run, Trainer, checkpoints, train
from fmrl_jax.runs.folder import open_folder
from tests.stored_work import ARCHIVES, COMMANDS
from tests.systems import spring_table, write_csv

SAC = jobs.SacConfig("pendulum", steps=60, hidden=(4,), batch_size=8, test_episodes=1)


class Counter:
    def init(self, key, hparams, data):
        return hparams["start"]

    def step(self, state, hparams, data):
        return state + 1, {"count": state}

    def export(self, state):
        return state


def by_run(result, metric):
    return {
        (run["seed"], json.dumps(run["hparams"], sort_keys=True)): run["metrics"][metric]
        for run in result["runs"]
    }


def weights(folder, run):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(fmrl_jax.load(folder, run))])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def begin(config):
    settings = {name: getattr(config, name) for name in ("seed", "seeds", "sweep", "steps")}
    with open_sweep(config, "job", settings) as (folder, growth):
        folder.begin("")
        return growth.order


@pytest.fixture
def saves(monkeypatch):
    """The step and the number of runs of each checkpoint that is written."""
    found, save = [], checkpoints.save_checkpoint

    def note(folder, step, state, history, identity):
        save(folder, step, state, history, identity)
        found.append((step, history["step"].shape[1]))

    monkeypatch.setattr(checkpoints, "save_checkpoint", note)
    return found


@pytest.fixture
def rewarding(tmp_path):
    table = spring_table(1, 200)
    path = write_csv(tmp_path / "table.csv", {name: table[name] for name in ("x", "v")})
    sizes = {"method": "nll", "hidden": (2,), "steps": 20}
    return jobs.RewardConfig(path, target=("v",), out=tmp_path / "run", **sizes)


def test_new_runs_follow_the_old_wherever_their_values_stand(tmp_path):
    config = jobs.FitConfig(sweep=("beta=2",), out=tmp_path)
    assert begin(config) == [0]
    assert begin(replace(config, sweep=("beta=1,2",), seeds=2)) == [2, 0, 1, 3]
    assert begin(replace(config, sweep=("beta=2,1.0",), seeds=2)) == [0, 2, 3, 1]
    assert begin(replace(config, sweep=("beta=1,2,3",), seeds=2)) == [2, 0, 1, 3, 4, 5]


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (jobs.FitConfig, {"seeds": 1}),
        (jobs.FitConfig, {"seed": 1, "seeds": 3}),
        (jobs.FitConfig, {"sweep": ("learning_rate=1,3,4",)}),
        (jobs.FitConfig, {"sweep": ("learning_rate=1,2", "beta=1")}),
        (jobs.FitConfig, {"sweep": ()}),
        (jobs.FitConfig, {"steps": 20}),
        (jobs.SacConfig, {"steps": 9, "seeds": 3}),
        (jobs.SacConfig, {"steps": None}),
    ],
)
def test_what_is_not_growth_is_refused_and_left_alone(tmp_path, kind, change):
    config = kind("pendulum", seeds=2, steps=10, sweep=("learning_rate=1,2",), out=tmp_path)
    begin(config)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"another configuration: its {next(iter(change))} is"):
        begin(replace(config, **change))
    assert contents(tmp_path) == before


@given(st.permutations(range(6)), st.lists(st.integers(1, 6), min_size=4, max_size=4), st.data())
def test_the_parts_of_all_shards_hold_each_new_run_once(places, sizes, data):
    points = [{"beta": 1 + a, "members": 1 + b} for a in range(3) for b in range(2)]
    counts, seeds = sorted(sizes[:2]), sorted(sizes[2:])
    before, after = (Extent(places[:n], k, None) for n, k in zip(counts, seeds, strict=True))
    shards, ways = (data.draw(st.integers(1, 4)) for _ in range(2))
    found = [
        place
        for shard in range(shards)
        for part in divide(shard_of(added(points, ["beta"], before, after), shard, shards), ways)
        for place in part.places(after.seeds)
    ]
    assert sorted(found) == sorted(Growth([before, after]).order[counts[0] * seeds[0] :])


def test_a_new_part_keeps_the_defaults_of_its_twin_and_of_its_release(tmp_path):
    def resolved(name, default, twin=None):
        hand_down(tmp_path / "whole", part := tmp_path / name, {}, twin)
        with open_folder(part, "job", {"size": None}) as folder:
            value = folder.resolve("size", default, released=1)
            folder.begin("")
        assert {path.name for path in part.iterdir()} <= {".lock", "config.json"}
        return value

    begin(jobs.FitConfig(out=tmp_path / "whole"))
    assert [resolved("a", 2), resolved("b", 3, tmp_path / "a"), resolved("c", 3)] == [2, 2, 3]
    record = json.loads((path := tmp_path / "whole/config.json").read_text())
    path.write_text(json.dumps({name: record[name] for name in record.keys() - {"resolved"}}))
    assert [resolved("d", 3), resolved("d", 4)] == [1, 1]


def test_a_stage_of_added_runs_alone_does_not_resume_older_ones(tmp_path):
    def trained(*places):
        runs = {place: Run(0, {"start": 10.0 * place}) for place in places}
        with open_folder(tmp_path, "job", {}):
            found = Trainer(tmp_path).train(
                "stage", "", Counter(), None, runs, steps=2, log_every=1
            )
        return [float(x) for x in found.models], found.resumed_steps

    begin(config := jobs.FitConfig(sweep=("beta=1",), out=tmp_path))
    assert trained(0) == ([2], 0)
    begin(replace(config, sweep=("beta=1,2",)))
    assert [trained(1), trained(1), trained(0, 1)] == [([12], 0), ([12], 2), ([2, 12], 2)]


@pytest.mark.parametrize("stack", [None, 2])
def test_a_stored_buffer_is_lengthened_unless_its_ring_has_come_round(stack, tmp_path):
    def filled(rows, steps):
        def row(value):
            seen = np.full((1, 2, 3, 3) if stack else (1, 2), value, np.uint8)
            no, one = np.zeros(1, bool), np.ones(1, np.float32)
            return fmrl_jax.Transition(seen, one[None], one, seen + 1, no, no)

        buffer = FrameReplay.create(row(0), rows, stack) if stack else Replay.create(row(0), rows)
        for value in range(steps):
            buffer = add(buffer, row(value))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], buffer)

    add, history = jax.jit(lambda buffer, row: buffer.add(row)), {"step": np.ones((1, 1))}
    checkpoints.save_checkpoint(tmp_path, 1, filled(3, 3), history, {})
    _, restored, _ = checkpoints.restore_checkpoint(tmp_path, filled(5, 0), {})
    np.testing.assert_equal(jax.tree.leaves(restored), jax.tree.leaves(filled(5, 3)))
    checkpoints.save_checkpoint(tmp_path, 2, filled(3, 4), history, {})
    with pytest.raises(InputError, match="other sizes"):
        checkpoints.restore_checkpoint(tmp_path, filled(5, 0), {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("learning_rate=0.01", "learning_rate=0.1,0.01"),
        pytest.param("hidden=3", "hidden=2,3", marks=pytest.mark.long),
    ],
)
def test_more_seeds_and_values_train_only_what_is_new(rewarding, first, then, saves, tmp_path):
    old = jobs.reward(replace(rewarding, sweep=(first,)))
    kept, more = weights(rewarding.out, 0), replace(rewarding, sweep=(then,), seeds=2)
    saves.clear()
    grown = jobs.reward(more)
    assert sum(runs for step, runs in saves if step == 20) == 3
    assert (grown["runs"][0], grown["timing"]["resumed_steps"]) == (old["runs"][0], 20)
    assert [run["seed"] for run in grown["runs"]] == [0, 0, 1, 1]
    np.testing.assert_array_equal(weights(more.out, 0), kept)
    saves.clear()
    assert (jobs.reward(more)["runs"], saves) == (grown["runs"], [])
    lines = map(json.loads, (more.out / "metrics.jsonl").read_text().splitlines())
    assert sorted(line["run"] for line in lines if line["step"] == 20) == [0, 1, 2, 3]

    whole = jobs.reward(replace(more, out=tmp_path / "whole"))
    assert by_run(grown, "mse") == pytest.approx(by_run(whole, "mse"), rel=1e-3)
    assert weights(more.out, 2) == pytest.approx(weights(whole["out"], 1), abs=1e-3)
    before = contents(more.out)
    for shrunk in (replace(more, seeds=1), replace(more, sweep=(first,), seeds=3)):
        with pytest.raises(InputError, match="may only grow"):
            jobs.reward(shrunk)
    write_csv(rewarding.file, {name: spring_table(1, 200, seed=1)[name] for name in ("x", "v")})
    with pytest.raises(InputError, match="other data"):
        jobs.reward(replace(more, seeds=3))
    assert contents(more.out) == before


@pytest.mark.slow
@pytest.mark.parametrize("sweep", [(), pytest.param(("noise=0",), marks=pytest.mark.long)])
def test_an_agent_trains_on_with_a_larger_buffer_and_survives_a_kill(
    sweep, saves, tmp_path, monkeypatch
):
    config = replace(SAC, sweep=sweep, out=tmp_path / "run")
    jobs.train(config)
    more, save = replace(config, steps=150, seeds=2), checkpoints.save_checkpoint

    def save_and_die(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    kept = weights(config.out, 0)
    saves.clear()
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save_checkpoint", save_and_die)
        with pytest.raises(KeyboardInterrupt):
            jobs.train(replace(more, checkpoint_every=0))
    np.testing.assert_array_equal(weights(config.out, 0), kept)
    grown = jobs.train(more)
    assert (saves[0], grown["timing"]["resumed_steps"]) == ((63, 1), 63)
    assert (grown["config"]["random_steps"], grown["config"]["buffer_size"]) == (15, 150)
    for seed in range(2):
        alone = jobs.train(
            replace(SAC, steps=150, random_steps=15, seed=seed, out=tmp_path / str(seed))
        )
        np.testing.assert_array_equal(weights(config.out, seed), weights(alone["out"], 0))
    assert load_trajectories(next(config.out.rglob("replay-0.npz"))).num_transitions == 150


@pytest.mark.slow
@pytest.mark.long
def test_shards_that_grew_alike_merge_into_the_whole(rewarding, tmp_path):
    config, folders = replace(rewarding, sweep=("hidden=2,3",)), (tmp_path / "a", tmp_path / "b")
    for change in ({}, {"seeds": 2, "sweep": ("hidden=4,2,3",)}):
        for index, out in enumerate(folders):
            jobs.reward(replace(config, shard=f"{index}/2", out=out, **change))
    merged = jobs.report(jobs.ReportConfig(folders, out=tmp_path / "all.html"))
    runs = [(run["hparams"]["hidden"][0], run["seed"]) for run in merged["runs"]]
    assert (runs, merged["warnings"]) == ([(2, 0), (3, 0), (4, 0), (4, 1), (2, 1), (3, 1)], [])


@pytest.mark.slow
@pytest.mark.long
def test_added_runs_of_a_forecast_search_on_a_budget_of_their_own(rewarding):
    sizes = {"horizon": 2, "context": 8, "steps": 10, "budget": 1e-9}
    config = jobs.ForecastConfig(rewarding.file, model="linear", out=rewarding.out, **sizes)
    old, grown = jobs.forecast(config), jobs.forecast(replace(config, seeds=2))
    assert grown["runs"][0] == old["runs"][0]
    assert grown["selection"][:2] == old["selection"]
    assert [row["run"] for row in grown["selection"]] == [0, 0, 1, 1]
    lines = map(json.loads, (config.out / "metrics.jsonl").read_text().splitlines())
    assert {line["run"] for line in lines} == {0, 1}


@pytest.mark.slow
@pytest.mark.long
def test_a_schedule_keeps_its_first_length_and_default_steps_do_not_shrink(tmp_path, monkeypatch):
    monkeypatch.setattr("fmrl_jax.agents.dqn.IMAGE_STEPS", 40)
    sizes = {"num_envs": 2, "hidden": (4,), "batch_size": 4, "test_episodes": 1}
    config, lengths = jobs.DqnConfig("minatar:breakout", out=tmp_path, **sizes), []
    jobs.train(config)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="its steps is 40, not 30"):
        jobs.train(replace(config, steps=30))
    assert contents(tmp_path) == before

    def noting(learner, data, runs, **options):
        lengths.append((runs[0].hparams["decay_steps"], options["steps"], learner.buffer_size))
        return train(learner, data, runs, **options)

    monkeypatch.setattr("fmrl_jax.runs.trainer.train", noting)
    grown = jobs.train(replace(config, steps=100))
    assert (lengths, grown["timing"]["resumed_steps"]) == ([(20, 50, 100)], 40)
    assert "began with --steps 40" in grown["notes"][0]


def stored(name, more):
    marks = [pytest.mark.long] * (name != "sweep")
    return pytest.param(name, more, marks=marks, id=f"{name} {more}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "more"),
    [
        stored("sweep", "--sweep hidden=4,2,3"),
        *(stored(name, "--seeds 2") for name in ("fit", "forecast", "reward")),
        *(stored(name, "--seeds 2 --steps 130") for name in ("sac", "dqn", "offline", "imitate")),
        *(stored(name, "--steps 130") for name in ("pets", "mbpo", "mpc")),
    ],
)
def test_a_folder_of_the_first_release_grows(name, more, tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVES / "format-1.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    then = json.loads(Path(name, "result.json").read_text())
    job, config, _ = cli.parse([*COMMANDS[name].split(), *more.split(), "--out", name])
    now = getattr(jobs, job)(config)
    assert now["timing"]["resumed_steps"] >= then["config"]["steps"]
    assert {run["status"] for run in now["runs"]} == {"finished"}
    if "--steps" in more:
        decided = then["config"].keys() - {"steps", "buffer_size", "seeds"}
        assert [now["config"][x] for x in decided] == [then["config"][x] for x in decided]
        lines = map(json.loads, Path(name, "metrics.jsonl").read_text().splitlines())
        assert {line["run"] for line in lines if line["step"] == 130} == set(range(config.seeds))
        return
    assert len(now["runs"]) == len(then["runs"]) + 1
    for ours, theirs in zip(now["runs"], then["runs"], strict=False):
        assert ours["metrics"]["mse"] == pytest.approx(theirs["metrics"]["mse"], rel=0.01)
    assert weights(name, len(then["runs"])).size
