import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax import Transition
from fmrl_jax.data import Steps, load_trajectories
from fmrl_jax.data.replay import Replay
from tests.systems import spring

KEY = jax.random.key(0)
WINDOW = jax.jit(Steps.window, static_argnums=(2, 3))
SAMPLE = jax.jit(Replay.sample, static_argnums=2)
SAMPLE_STARTS = jax.jit(Replay.sample_starts, static_argnums=(2, 3))


def row(step):
    """Two lanes that observe their number and the step. Episodes last 4 steps, and 7."""
    seen = jnp.stack([jnp.arange(2.0), jnp.full(2, step)], axis=1)
    ended = (step + 1) % jnp.array([4, 7]) == 0
    first = jnp.array([True, False])
    following = seen.at[:, 1].add(1)
    return Transition(seen, seen[:, 1:], seen[:, 1], following, ended & first, ended & ~first)


@jax.jit
def filled(steps):
    empty = Replay.create(row(0), 10)
    return jax.lax.fori_loop(0, steps, lambda step, replay: replay.add(row(step)), empty)


@pytest.mark.parametrize("steps", [3, 10, 27])
def test_samples_are_uniform_over_the_latest_steps(steps):
    seen = np.asarray(SAMPLE(filled(steps), KEY, 20_000).observation)
    rows, counts = np.unique(seen, axis=0, return_counts=True)
    assert rows.tolist() == [[lane, t] for lane in (0, 1) for t in range(max(steps - 10, 0), steps)]
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.15)


@pytest.mark.parametrize("steps", [3, 27])
def test_no_past_or_window_crosses_an_episode_or_the_ring_s_seam(steps):
    replay, oldest = filled(steps), max(steps - 10, 0)
    past, now = jax.device_get(SAMPLE_STARTS(replay, KEY, 200, 6))
    for mask, earlier, (lane, step) in zip(past.mask, past.observations, now, strict=True):
        start = max(step - step % (4, 7)[int(lane)], oldest, step - 5)
        assert earlier[mask].tolist() == [[lane, t] for t in range(int(start), int(step))]

    stored = jax.jit(Replay.steps)(replay)
    assert stored.count == 2 * (steps - oldest)
    windows = jax.device_get(WINDOW(stored, np.arange(stored.count), 1, 9))
    for (now,), targets, mask in zip(windows.context, windows.targets, windows.mask, strict=True):
        lane, step, length = now[0], int(now[1]), (4, 7)[int(now[0])]
        end = min(step - step % length + length, steps)
        assert targets[mask].tolist() == [[lane, t + 1] for t in range(step, end)]


def test_the_latest_steps_and_a_cut():
    latest = jax.jit(lambda replay: replay.cut().latest(3))(filled(27))
    assert latest.reward.tolist() == [[24, 25, 26]] * 2
    assert latest.truncated.tolist() == [[False, False, True]] * 2


def test_buffers_under_vmap_hold_their_own_rows():
    def fill(replay, shift):
        return replay.add(row(shift)).add(row(shift + 1)).latest(2).reward[0]

    empty = jax.vmap(lambda _: Replay.create(row(0), 4))(jnp.arange(2))
    assert jax.jit(jax.vmap(fill))(empty, jnp.array([10, 20])).tolist() == [[10, 11], [20, 21]]


def test_recordings_become_a_full_buffer():
    arrays = spring(3, 5)
    ordered, count = jax.jit(Replay.in_order)(Replay.from_trajectories(load_trajectories(arrays)))
    assert count == 15
    np.testing.assert_allclose(ordered.action, arrays["actions"].reshape(15, 1), rtol=1e-6)
    assert np.flatnonzero(ordered.truncated).tolist() == [4, 9, 14]
