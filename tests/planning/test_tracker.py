from dataclasses import replace
from functools import cache
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, minimize

import fmrl_jax
from fmrl_jax import InputError, Policy
from fmrl_jax.commands.control.report import control_verdict
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import MLP
from fmrl_jax.planning import Tracker, gauss_newton, tracking, tracking_controller, try_controller
from fmrl_jax.planning.settings import TrackingSettings
from fmrl_jax.planning.tracking import _horizon, design
from tests.systems import GAINS, LAGS, lags_ensemble, lags_log, lags_model, untrained

KEY = jax.random.key(0)
RATE = 0.1


@cache
def controller(level=0.0, **settings):
    bounds = level - 0.9, level + 0.7
    return tracking_controller(
        lags_ensemble(level), "Y", action_bounds=bounds, rate_limits=RATE, horizon=15, **settings
    )


def loop(
    policy, steps, *, gain=1.0, load=0.0, level=0.0, weather=lambda t: 0.0, sensor=None, **told
):
    """The true observations, the actions and the memories. Keywords are functions of the step."""
    memory, state, rows = policy.reset(KEY), np.zeros(2), []
    for t in range(steps):
        keywords = {name: function(t) for name, function in told.items()}
        keywords.setdefault("applied", None if t else [level])
        reading = level + state if sensor is None else sensor(t, state.copy())
        memory, action = policy.act(KEY, memory, reading, **keywords)
        action = np.asarray(action, float) - level
        state = LAGS * state + GAINS @ [gain * action[0] + load, weather(t)]
        rows.append((state, action[0], memory))
    states, actions, memories = zip(*rows, strict=True)
    return np.array(states), np.array(actions), memories


@pytest.mark.parametrize("seed", range(3))
def test_gauss_newton_solves_a_constrained_program_as_scipy_does(seed):
    random = np.random.default_rng(seed)
    slopes, target, sides = random.normal(size=(12, 8)), 3 * random.normal(size=12), np.eye(8)[:2]

    def cost(x):
        return np.sum((slopes @ x - target) ** 2) + np.sum(
            np.maximum(5 * (sides @ x - 0.1), 0) ** 2
        )

    def residuals(plan):
        return slopes @ plan.ravel() - target, 5 * (sides @ plan.ravel() - 0.1)

    rate = LinearConstraint(np.eye(8) - np.eye(8, k=-2), -0.4, 0.4)
    wanted = minimize(cost, np.zeros(8), bounds=[(-0.7, 1)] * 8, constraints=rate, tol=1e-12).x
    found = gauss_newton(residuals, jnp.zeros((4, 2)), -0.7, 1, rate=0.4, previous=[0, 0])
    np.testing.assert_allclose(found.ravel(), wanted, atol=5e-3)


def test_gauss_newton_goes_downhill_on_a_curved_cost_and_survives_nan():
    def residuals(plan):
        return jnp.arctan(3 * plan.ravel() - 3), jnp.zeros(0)

    found = gauss_newton(residuals, jnp.zeros((1, 1)), -9, 9, rounds=8)
    assert float(found[0, 0]) == pytest.approx(1, abs=1e-3)
    broken = gauss_newton(lambda plan: (jnp.nan * plan.ravel(), plan[0]), jnp.ones((3, 1)), 0, 2)
    assert broken.tolist() == [[1.0]] * 3


@pytest.mark.parametrize("wrong", [{}, {"load": 0.3}, {"gain": 1.2}, {"gain": 0.7}])
def test_it_reaches_the_set_point_without_offset_though_the_model_is_wrong(wrong):
    states, actions, _ = loop(controller(), 150, reference=lambda t: [0.5], **wrong)
    assert isinstance(controller(), Policy)
    assert states[-1, 0] == pytest.approx(0.5, abs=1e-3)
    assert actions[-1] * wrong.get("gain", 1) + wrong.get("load", 0) == pytest.approx(
        0.25, abs=5e-3
    )


def test_a_small_signal_on_a_large_level_survives():
    told = {"reference": lambda t: 1e6 + 0.51, "inputs": lambda t: 1e6}
    states, actions, _ = loop(controller(1e6), 80, level=1e6, **told)
    assert states[-1, 0] == pytest.approx(0.51, abs=1e-3)
    assert np.abs(np.diff(actions)).max() <= RATE


def test_nothing_winds_up_at_a_limit():
    def after(saturated):
        told = {"reference": lambda t: 9.0 if t < saturated else 0.0}
        states, actions, _ = loop(controller(), saturated + 30, gain=0.8, **told)
        assert actions[saturated - 1] == pytest.approx(0.7, abs=1e-4)
        return states[saturated:, 0]

    np.testing.assert_allclose(after(300), after(80), atol=0.01)


ODD = st.sampled_from([np.nan, np.inf, -np.inf, 1e30, -40.0, 0.0, 0.3, 2.0])


@given(st.lists(st.tuples(ODD, ODD, ODD, ODD), min_size=8, max_size=8), st.booleans())
def test_bounds_and_rates_hold_exactly_whatever_comes_in(rows, single):
    policy, kind = controller(), np.float32 if single else np.float64
    memory, last = policy.reset(KEY), None
    for *reading, reference, weather in rows:
        told = {"reference": reference, "inputs": weather}
        memory, action = policy.act(KEY, memory, np.array(reading, kind), **told)
        assert action.dtype == kind
        action = float(action[0])
        assert -0.9 <= action <= 0.7
        assert last is None or abs(action - last) <= RATE
        last = action
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(memory.replace(reference=None)))


def test_it_takes_over_from_manual_control_without_a_bump():
    policy = controller()
    memory, steady = policy.reset(KEY), GAINS[:, 0] * -0.6 / (1 - LAGS)
    for _ in range(20):
        memory, action = policy.act(KEY, memory, steady, reference=0.5, inputs=0, applied=-0.6)
        assert action[0] == pytest.approx(-0.6 + RATE, abs=1e-4)
    # With no set point it holds what it first reads, and finds the action that does so.
    _, action = policy.act(KEY, policy.reset(KEY), steady, inputs=0)
    assert action[0] == pytest.approx(-0.6, abs=0.01)


def test_a_path_ahead_and_a_forecast_of_the_inputs_help():
    def error(**told):
        states, *_ = loop(controller(), 60, weather=lambda t: float(t >= 40), **told)
        return np.abs(states[:, 0] - 0.4 * (np.arange(60) >= 15))

    def ahead(first, size):
        return lambda t: size * (np.arange(t, t + 30) >= first)[:, None]

    blind = error(reference=lambda t: 0.4 * (t >= 15))
    told = error(reference=ahead(15, 0.4), inputs=ahead(40, 1.0))
    assert told[:35].sum() < 0.6 * blind[:35].sum()
    assert told[35:].sum() < 0.5 * blind[35:].sum()


def test_what_is_left_out_keeps_its_last_value_and_nothing_compiles_again():
    always = loop(controller(), 30, reference=lambda t: 0.5, inputs=lambda t: 0.2)[1]
    programs = Tracker.act_in_standard_units._cache_size()
    once = {
        "reference": lambda t: None if t else [[0.5]] * 3,
        "inputs": lambda t: None if t else 0.2,
    }
    np.testing.assert_array_equal(loop(controller(), 30, **once)[1], always)
    assert Tracker.act_in_standard_units._cache_size() == programs


def test_without_readings_it_goes_by_its_model_then_holds_and_then_recovers():
    def sensor(t, state):
        return state + np.nan if 5 <= t < 60 else state

    told = {"reference": lambda t: 0.5 if t < 40 else -0.5, "inputs": lambda t: 0.0}
    states, actions, memories = loop(controller(), 120, sensor=sensor, **told)
    assert states[20, 0] == pytest.approx(0.5, abs=0.02)
    assert np.ptp(actions[20:60]) == 0
    assert memories[59].missing.tolist() == [55, 55]
    assert states[-1, 0] == pytest.approx(-0.5, abs=2e-3)


def test_the_memory_flags_a_wild_reading_which_moves_the_action_little():
    def sensor(t, state):
        return state + (t == 30) * np.array([40, 0])

    _, actions, memories = loop(controller(), 50, sensor=sensor, inputs=lambda t: 3.0 * (t == 49))
    assert [t for t, x in enumerate(memories) if x.unexpected.any()] == [30]
    assert memories[30].unexpected.tolist() == [True, False]
    flagged = {t: x.out_of_range.tolist() for t, x in enumerate(memories) if x.out_of_range.any()}
    assert flagged == {30: [True, False, False], 49: [False, False, True]}
    assert np.abs(actions[:49]).max() < 0.8 * RATE


def test_a_soft_limit_holds_with_the_margin_of_the_intervals():
    policy = controller(limits=("z=-0.1,",))
    states, *_ = loop(policy, 100, reference=lambda t: 1.0, inputs=lambda t: 0.0)
    margin = 1.645 * 0.02 * float(policy.model.coordinates.observations.scale[1])
    assert states[:, 1].min() > -0.1
    assert states[-1, 1] == pytest.approx(-0.1 + margin, abs=0.5 * margin)


def test_wide_bounds_leave_the_rate_alone_and_a_long_path_shows_only_its_start():
    policy = tracking_controller(
        lags_ensemble(), "y", action_bounds=(-1e6, 1e6), rate_limits=RATE, horizon=3, weights=[2]
    )
    memory = policy.reset(KEY)
    _, action = policy.act(KEY, memory, [0, None], reference=1, inputs=0, applied=0)
    assert action[0] == pytest.approx(RATE, rel=0.01)
    _, action = policy.act(KEY, memory, [0, 0], reference=[0, 0, 0, 9], inputs=0, applied=0)
    assert action[0] == pytest.approx(0, abs=1e-3)


@pytest.mark.long
def test_it_fills_an_empty_tank_and_turns_an_angle_the_short_way():
    model = lags_ensemble()
    floor = model.coordinates.observations.transform(np.zeros(2))
    tank = model.replace(coordinates=model.coordinates.replace(bounds=np.array([floor, floor + 9])))
    policy = tracking_controller(tank, "y")
    assert policy.act(KEY, policy.reset(KEY), np.zeros(2), reference=0.5, applied=-0.5)[1][0] > 0
    # The sine and the cosine of y take its place, and have no weight, so it integrates the action.
    head = model.params["transition"]["layers"]["head"]
    half = np.pad(head["kernel"][:, 2:4], [(0, 0), (3, 0), (0, 0)])
    head = {"kernel": np.hstack([half, 0 * half]) * [1, 0], "bias": 0 * head["bias"]}
    turning = model.replace(
        coordinates=model.coordinates.replace(schema=replace(model.schema, angles=("y",))),
        params={"transition": {"layers": {"head": jax.tree.map(np.float32, head)}}},
    )
    policy = tracking_controller(turning, "y")
    states, *_ = loop(policy, 200, reference=lambda t: 200 * np.pi - 0.2)
    assert states[-1, 0] == pytest.approx(-0.2, abs=0.01)


@pytest.mark.long
def test_an_input_that_shows_at_once_is_no_surprise():
    policy = tracking_controller(lags_ensemble(feedthrough=np.array([[0, 0.5], [0, 0]])), "y")
    memory, state = policy.reset(KEY), np.zeros(2)
    for weather in np.repeat([0, 0.8, 0.8], 3):
        state = state + np.array([0.5 * weather, 0])
        memory, action = policy.act(KEY, memory, state, inputs=weather, applied=0)
        assert not memory.unexpected.any()
        state = LAGS * state + GAINS @ [0 * action[0], weather]


def test_calm_trades_speed_for_smaller_moves():
    (quick, busy, _), (slow, calm, _) = (
        loop(controller(calm=calm), 40, reference=lambda t: 0.2) for calm in (1.0, 10.0)
    )
    assert np.abs(quick[:, 0] - 0.2).sum() < np.abs(slow[:, 0] - 0.2).sum()
    assert np.abs(np.diff(calm)).sum() < 0.7 * np.abs(np.diff(busy)).sum()


@pytest.mark.slow
def test_loops_run_side_by_side_in_a_model_of_ones_own():
    policy = tracking_controller(lags_model(), ["y"])
    # The slower lag is within 15% of its end after 18 steps.
    assert policy.horizon in (18, 19)
    assert policy.low + policy.high == pytest.approx((lags_log()["u"].min(), lags_log()["u"].max()))

    def final(reference):
        def advance(carry, _):
            memory, action = policy.act(KEY, *carry, reference=reference)
            return (memory, LAGS * carry[1] + GAINS[:, 0] * action), None

        return jax.lax.scan(advance, (policy.reset(KEY), jnp.zeros(2)), length=60)[0][1][0]

    references = jnp.linspace(-1, 1, 1000)
    np.testing.assert_allclose(jax.jit(jax.vmap(final))(references), references, atol=2e-3)


def test_it_is_stored_and_loaded(tmp_path):
    fmrl_jax.save(controller(limits=("z=-0.1,",)), tmp_path / "loop")
    policies = controller(limits=("z=-0.1,",)), fmrl_jax.load(tmp_path / "loop")
    np.testing.assert_array_equal(*(loop(x, 9, reference=lambda t: 1.0)[1] for x in policies))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"track": []}, "Name the columns"),
        ({"track": "u"}, "no observation"),
        ({"track": ["y", "Y"]}, "twice"),
        ({"rate_limits": [1, 2]}, "one for each of u"),
        ({"rate_limits": 0}, "above 0"),
        ({"action_bounds": (1, 0)}, "LOW before its HIGH"),
        ({"limits": {"z": (2, 1)}}, "LOW under HIGH"),
        ({"weights": [1, 2]}, "one number for each"),
        ({"members": 3}, "the model has 2"),
        ({"calm": 0}, "calm"),
        ({"horizon": 10**4}, "horizon"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        tracking_controller(lags_ensemble(), **{"track": "y"} | settings)


def test_models_and_rows_that_cannot_serve_are_refused():
    log = lags_log()
    for columns, message in (
        ({"inputs": ["u", "d"]}, "only measured inputs"),
        ({}, "a model with actions"),
        ({"actions": ["u", "c"]}, "c never varied"),
    ):
        data = load_trajectories(log | {"c": np.ones(600)}, observations=["y"], **columns)
        with pytest.raises(InputError, match=message):
            tracking_controller(untrained(MLP(), data), "y")
    memory = controller().reset(KEY)
    with pytest.raises(InputError, match="one row of y, z"):
        controller().act(KEY, memory, np.zeros(3))
    with pytest.raises(InputError, match=r"`reference` has shape \(4, 2\)"):
        controller().act(KEY, memory, np.zeros(2), reference=np.zeros((4, 2)))


@pytest.mark.long
def test_a_trial_meets_both_kinds_of_disturbance_beside_a_working_pi_loop():
    trial = try_controller(controller(), KEY, lags_ensemble())
    assert list(trial.events)[-2:] == ["unmeasured load", "measured inputs"]
    for name in ("controller", "pi"):
        errors = trial.observations[name][..., :1] - trial.reference
        assert np.abs(errors[:, -10:]).mean() < 0.05 * np.ptp(trial.reference)
        assert trial.metrics[name]["offset"] < 0.01
    with pytest.raises(InputError, match="other rows"):
        try_controller(
            controller(), KEY, untrained(MLP(), load_trajectories(lags_log(), actions="u"))
        )


def test_a_slowly_unstable_model_gets_no_dead_time_from_its_late_growth():
    growing = (1.02 ** np.arange(1, 401) - 1)[:, None, None]
    assert _horizon(growing, np.zeros(1)) < 80


def test_the_verdict_does_not_lean_on_pi_loops_that_have_not_settled():
    def verdict(offset):
        scores = {"runs": [{"metrics": {"iae": 0.1, "offset": 0.0}}], "tested_members": 2}
        scores |= {"baselines": {"pi": {"iae": 0.4, "offset": offset}}, "config": {"track": ["y"]}}
        return control_verdict(scores, held_out=True)

    assert "0.25 times the error of tuned PI loops." in verdict(0.001)
    assert "the ratio says little" in verdict(0.1)


def test_members_that_disagree_on_the_sign_of_a_gain_are_reported():
    model = lags_ensemble()
    assert design(model, TrackingSettings(track=("y",)))[1] == []
    params = jax.tree.map(np.array, model.params)
    params["transition"]["layers"]["head"]["kernel"][1, 2] *= -1  # The second member's, from u.
    with pytest.warns(UserWarning, match="whether u raises or lowers y") as caught:
        tracking_controller(model.replace(params=params), "y")
    assert caught[0].filename == __file__


def test_the_members_are_linearised_once_and_within_the_bounds():
    with patch.object(tracking, "linearise_members", wraps=tracking.linearise_members) as spy:
        tracking_controller(lags_ensemble(), "y", action_bounds=(0.25, 0.75))
    assert [(model.members, at) for (model, at), _ in spy.call_args_list] == [(2, {"u": 0.5})]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"action_bounds": (-9, 9)}, "training range"), ({"track": ["y", "z"]}, "more tracked")],
)
def test_doubtful_settings_are_warned_of(settings, message):
    with pytest.warns(UserWarning, match=message):
        tracking_controller(lags_ensemble(), **{"track": "y"} | settings)
