import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from fmrl_jax import InputError
from fmrl_jax.backend.columns import COLUMNS, ROWS
from fmrl_jax.rewards import (
    Categorical,
    EmbeddingReward,
    Gaussian,
    OneHot,
    QuadraticReward,
    exact_loss,
    group_advantages,
    grpo_loss,
    heuristic_reward,
    optimal_reward,
    reinforce_loss,
    reparameterised_loss,
)
from fmrl_jax.rewards.policies import RowPolicy

KEY = jax.random.key(0)
SIGMA = np.array([[0.5, 0.3], [0.3, 0.4]])
REWARD = QuadraticReward.of(np.array([[2.0, -0.7], [-0.7, 1.0]]))
POLICY = Gaussian(jnp.array([0.3, -0.2]), jnp.array([-0.5, 0.1]), jnp.array([[0, 0], [0.6, 0]]))
TARGET = jnp.array([1.0, 0.5])


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@given(arrays(np.float32, (4, 3), elements=st.floats(-2, 2, width=32)))
def test_any_parameters_give_a_positive_definite_quadratic_form(values):
    reward = QuadraticReward(3, values[0] / 2, values[1:])
    matrix, error = np.asarray(reward.matrix, float), np.array([1.0, -2.0, 0.5])
    assert np.linalg.eigvalsh(matrix).min() > 0
    assert reward(error, 0 * error) == pytest.approx(-error @ matrix @ error, rel=1e-3, abs=1e-4)


def test_the_closed_forms_are_the_proposition_s_and_its_corollary_s():
    np.testing.assert_allclose(optimal_reward(SIGMA, 3.0).matrix, 1.5 * np.linalg.inv(SIGMA), 1e-5)
    diagonal, isotropic = (optimal_reward(SIGMA, 3.0, f).matrix for f in ("diagonal", "isotropic"))
    np.testing.assert_allclose(diagonal, np.diag(1.5 / np.diag(SIGMA)), 1e-5)
    np.testing.assert_allclose(isotropic, 3 * 2 / (2 * np.trace(SIGMA)) * np.eye(2), 1e-5)
    best = POLICY.replace(mean=TARGET)
    slope = jax.grad(exact_loss)(best, optimal_reward(best.covariance, 3.0), TARGET, 3.0)
    np.testing.assert_allclose(flat(slope), 0, atol=1e-4)
    with pytest.raises(InputError, match="square"):
        optimal_reward(np.ones((2, 3)))


def test_under_the_optimal_reward_the_objective_is_the_reverse_kl():
    def objective(policy):  # The targets' own noise adds a constant.
        return exact_loss(policy, optimal_reward(SIGMA, 2.0), TARGET, 2.0)

    ratio, error = np.linalg.solve(SIGMA, POLICY.covariance), np.asarray(POLICY.mean - TARGET)
    kl = np.trace(ratio) + error @ np.linalg.solve(SIGMA, error) - 2 - np.log(np.linalg.det(ratio))
    factor = np.linalg.cholesky(SIGMA)
    truth = Gaussian(TARGET, np.log(np.diag(factor)), factor / np.diag(factor)[:, None])
    assert objective(POLICY) - objective(truth) == pytest.approx(2.0 * kl / 2, rel=1e-4)


def test_the_heuristic_inverts_a_covariance_and_shrinks_a_singular_one():
    values = np.random.default_rng(0).multivariate_normal([5, 5], SIGMA, 500)
    expected = np.linalg.inv(np.cov(values.T, bias=True)) / 2
    np.testing.assert_allclose(heuristic_reward(values).matrix, expected, 1e-3)
    labels = np.eye(3)[[0, 0, 0, 1, 1, 2]]
    covariance = np.cov(labels.T, bias=True)
    shrunk = 0.9 * covariance + 0.1 * np.trace(covariance) / 3 * np.eye(3)
    found = heuristic_reward(labels, shrinkage=0.1).matrix
    np.testing.assert_allclose(found, np.linalg.inv(shrunk) / 2, 1e-3)


def test_a_gaussian_agrees_with_scipy():
    theirs = stats.multivariate_normal(POLICY.mean, POLICY.covariance)
    assert POLICY.log_prob(TARGET) == pytest.approx(theirs.logpdf(TARGET), rel=1e-5)
    assert POLICY.entropy() == pytest.approx(theirs.entropy(), rel=1e-5)
    np.testing.assert_allclose(POLICY.deviations**2, np.diag(theirs.cov), 1e-5)


@pytest.mark.parametrize(
    ("sampled", "policy", "reward", "target"),
    [
        (reparameterised_loss, POLICY, REWARD, TARGET),
        (reinforce_loss, POLICY, REWARD, TARGET),
        (reinforce_loss, POLICY.replace(lower=None), QuadraticReward(2, jnp.zeros(())), TARGET),
        (
            reinforce_loss,
            Categorical(jnp.array([0.5, -1.0, 0.0])),
            EmbeddingReward(QuadraticReward.of(np.diag([1.0, 2.0, 3.0])), OneHot(3)),
            1,
        ),
    ],
)
def test_sampled_gradients_average_to_the_exact_one(sampled, policy, reward, target):
    def mean(policy):
        losses = jax.vmap(lambda key: sampled(key, policy, reward, target, 0.7, num_samples=2))
        return losses(jax.random.split(KEY, 200_000)).mean()

    exact = jax.value_and_grad(exact_loss)(policy, reward, target, 0.7)
    np.testing.assert_allclose(
        flat(jax.jit(jax.value_and_grad(mean))(policy)), flat(exact), atol=0.05
    )


def test_the_best_categorical_policy_is_a_softmax_of_the_true_probabilities():
    truth, reward = (
        jnp.array([0.6, 0.3, 0.1]),
        EmbeddingReward(QuadraticReward.of(2 * np.eye(3)), OneHot(3)),
    )

    def loss(logits):
        return truth @ jax.vmap(lambda y: exact_loss(Categorical(logits), reward, y, 0.5))(
            jnp.arange(3)
        )

    np.testing.assert_allclose(jax.grad(loss)(2 * 2 * truth / 0.5), 0, atol=1e-5)
    assert optax.tree.norm(jax.grad(loss)(jnp.log(truth))) > 0.1


def test_grpo_standardises_clips_masks_and_stays_near_the_reference():
    rewards, logs = np.array([1.0, 0.0, 0.0, 3.0]), jnp.full((4, 2), -1.0)
    advantages = stats.zscore(rewards, ddof=1)
    np.testing.assert_allclose(group_advantages(50 * rewards + 7), advantages, atol=1e-6)
    assert not group_advantages(jnp.full(3, 0.1)).any()

    mask = np.array([[1, 1], [1, 0], [1, 1], [1, 1]], bool)
    slope = jax.grad(grpo_loss)(jnp.where(mask, logs, jnp.nan), rewards, mask=mask)
    np.testing.assert_allclose(
        slope, -advantages[:, None] * mask / mask.sum(1)[:, None] / 4, atol=1e-6
    )

    # Ratios of 1.5 are past the clip: a good completion gains no more, and a bad one still loses.
    slope = jax.grad(grpo_loss)(logs, rewards, old_log_probs=logs - np.log(1.5))
    np.testing.assert_allclose(slope[:, 0], -1.5 * np.minimum(advantages, 0) / 8, atol=1e-6)

    near = {"reference_log_probs": logs + 0.5, "kl_weight": 2.0}
    assert grpo_loss(logs, 0 * rewards, **near) == pytest.approx(2 * (np.exp(0.5) - 1.5), rel=1e-5)
    assert (jax.grad(grpo_loss)(logs, 0 * rewards, entropy=1.0) < 0).all()


@pytest.mark.parametrize("layout", [ROWS, COLUMNS])
def test_a_policy_s_batch_is_its_rows_in_either_layout(layout, monkeypatch):
    monkeypatch.setattr("fmrl_jax.rewards.policies.batch_layout", lambda: layout)
    random, shapes = np.random.default_rng(0), {"correlated": True, "varying_scale": True}
    blank = jax.eval_shape(lambda: RowPolicy.create(KEY, 3, 2, (4,), **shapes))
    policy = jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype(np.float32), blank)
    rows = random.normal(size=(5, 3)).astype(np.float32)
    found, expected = jax.jit(lambda: (policy.of_batch(rows), jax.vmap(policy)(rows)))()
    np.testing.assert_allclose(flat(found), flat(expected), atol=1e-5)
